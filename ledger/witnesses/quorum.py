"""Whether enough witnesses cosigned a checkpoint, and when."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Final

import msgspec

from keys.errors import SignatureError
from keys.note import split_note
from ledger.errors import Tampering
from ledger.times import format_time
from ledger.tlog.checkpoint import Checkpoint
from ledger.witnesses.policy import Witness, WitnessPolicy

_LAST_TIME: Final = 253_402_300_799  # the end of the year 9999, where `datetime` stops


class Cosignature(msgspec.Struct, frozen=True):
    # POSIX seconds, by the witness's clock.
    time: int
    line: str


class Witnessed(msgspec.Struct, rename="camel", frozen=True):
    size: int
    # The names that the policy gives those who cosigned.
    witnesses: list[str]
    # The latest moment at which a quorum knew of no larger tree. None under `quorum none`.
    cosigned_at: str | None


def cosignature_of(witness: Witness, note: str) -> Cosignature | None:
    """`note` is a checkpoint that the log is known to have signed. Raises `SignatureError` for a false cosignature."""
    text, signatures = split_note(note)
    key = witness.key
    found = [Cosignature(key.verify(text, each), key.line(each)) for each in signatures.get((key.name, key.hint), ())]
    return max(found, key=lambda each: each.time, default=None)


def quorum_time(policy: WitnessPolicy, cosignatures: Mapping[str, Cosignature]) -> int | None:
    """The latest time such that the cosignatures made since meet the quorum."""
    newest_first = sorted(cosignatures, key=lambda name: -cosignatures[name].time)
    enough = (name for count, name in enumerate(newest_first, 1) if policy.is_met_by(newest_first[:count]))
    return next((min(cosignatures[name].time, _LAST_TIME) for name in enough), None)


def require_witnessed(checkpoint: Checkpoint, policy: WitnessPolicy) -> Witnessed:
    found = {}
    for name, witness in policy.witnesses.items():
        try:
            if cosignature := cosignature_of(witness, checkpoint.text):
                found[name] = cosignature
        except SignatureError as cause:
            raise Tampering("BAD_COSIGNATURE", "checkpoint", f"the cosignature of {name} {cause}") from None
    if not policy.is_met_by(found):
        why = f"is cosigned by {', '.join(found) or 'none of your witnesses'}, which is not the quorum {policy.quorum}"
        raise Tampering("TOO_FEW_WITNESSES", "checkpoint", why)
    time = quorum_time(policy, found)
    return Witnessed(checkpoint.size, list(found), format_time(datetime.fromtimestamp(time, UTC)) if time else None)
