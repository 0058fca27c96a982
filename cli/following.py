"""What `monitor` and `mirror` share: going on through outages, and keeping the evidence of a fault."""

import time
from collections.abc import Callable
from datetime import datetime, timedelta
from pathlib import Path

from cli import output
from kiledger.client.trust import file_name
from ledger.clocks import describe_span
from ledger.errors import Tampering, Unavailable
from ledger.files.atomic import write_atomically
from ledger.times import now
from ledger.witnesses.quorum import Witnessed


def keep_following(one_pass: Callable[[], None], *, once: bool, interval_s: float, evidence: Path) -> None:
    while True:
        try:
            one_pass()
        except Tampering as fault:
            _save_evidence(fault, evidence)
            raise
        except Unavailable as outage:
            if once:
                raise
            output.note(f"warning: {outage}")
        if once:
            return
        time.sleep(interval_s)


def describe_witnessed(witnessed: Witnessed | None) -> str:
    if witnessed is None:
        return "warning: the log shows no witnessed checkpoint, so nothing says that others see this history"
    if witnessed.cosigned_at is None:
        return "The witness policy asks for no cosignature."
    age = describe_span(max(now() - datetime.fromisoformat(witnessed.cosigned_at), timedelta()))
    return f"Witnessed at size {witnessed.size:,} by {', '.join(witnessed.witnesses)}, {age} ago."


def _save_evidence(fault: Tampering, folder: Path) -> None:
    for name, text in fault.evidence.items():
        is_seal = name == "seal"
        file = (
            folder
            / f"{file_name(''.join(fault.evidence.values()))[:8]}-{'false.seal' if is_seal else name + '.checkpoint'}"
        )
        folder.mkdir(parents=True, exist_ok=True)
        write_atomically(file, text.encode())
        output.note(f"Saved the {'false seal' if is_seal else f'{name} signed checkpoint'} to {file}")
