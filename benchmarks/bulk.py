"""Each command that acts in bulk, against the same command for one item. The times include starting it."""

import itertools
import json
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any, Final

from benchmarks.measuring import EXAMPLES, KILEDGER_SCRIPT, Bench, flags
from keys.ed25519 import PrivateKey
from kiledger.client.client import LedgerClient
from ledger.events.predicates import AttestationFiled
from ledger.events.statement import sign_event
from ledger.times import now
from testbed.ledgers import ORIGIN, Workshop
from testbed.serving import Server

_ITEMS: Final = 250
_BASELINES: Final = "H100_PCIe_LambdaLabs/torch/"


def bulk(bench: Bench) -> None:
    ledger, runner, items = Workshop(*bench.place("sqlite")), bench.folder / "runner.key", bench.scaled(_ITEMS)
    runs, here = ledger.add_runs(items), flags(ledger.home.folder, None)
    bench.run(KILEDGER_SCRIPT, "ingest", bench.source, EXAMPLES / "kernelbench-matmul-diagonal.json", *here)
    bench.run(KILEDGER_SCRIPT, "keygen", runner)
    place = ("--operator", "lab", "--host", "one")
    bench.run(KILEDGER_SCRIPT, "key", "grant", runner, "--role", "runner", "--name", "lab", *place, *here)

    with Server(ledger.home.folder, None, "--rate-limits", "off") as server, LedgerClient(server.url) as client:
        as_admin = ("--url", server.url, "--key", ledger.home.admin_key_file)

        def request(count: int) -> float:
            return bench.timer("rerun", "request", *runs[:count], "--runner", "lab", "--again", *as_admin)()

        def redact(count: int) -> float:
            spammer, spam = PrivateKey.generate(), AttestationFiled(kind="environment_note", body="Spam")
            ledger.append(
                sign_event(spam, subject=run, origin=ORIGIN, key=spammer, issued_at=now()) for run in runs[:count]
            )
            return bench.timer("redact", "--by-key", spammer.id, "--reason", "Spam", "--yes", *as_admin)()

        def attest(problems: list[str]) -> float:
            """With a new key, since one that has attested already would be skipped."""
            folder = Path(tempfile.mkdtemp(dir=bench.folder))
            key, timings = folder / "key", folder / "baseline_time_torch.json"
            bench.run(KILEDGER_SCRIPT, "keygen", key)
            timings.write_text(json.dumps(_baseline_timings(problems)))
            return bench.timer("attest", "--from", timings, "--all", "--url", server.url, "--key", key)()

        names = (run.source.external_id or "" for run in client.runs() if run.source)
        problems = list(itertools.islice((name for name in names if name.startswith(_BASELINES)), items))
        bench.compare(f"Requesting {items} reruns", lambda: request(items), "ms", one=lambda: request(1))
        bench.compare(f"Erasing {items} notes", lambda: redact(items), "ms", one=lambda: redact(1))
        bench.compare(
            f"Attesting to {len(problems)} runs", lambda: attest(problems), "ms", one=lambda: attest(problems[:1])
        )


def _baseline_timings(external_ids: list[str]) -> dict[str, Any]:
    """In the form that KernelBench writes."""
    timing = {"mean": 3.7, "std": 0.1, "min": 3.6, "max": 3.8, "num_trials": 100, "hardware": "NVIDIA H100 PCIe"}
    levels: dict[str, Any] = defaultdict(dict)
    for external_id in external_ids:
        level, problem = external_id.removeprefix(_BASELINES).split("/")
        levels[level][problem] = timing
    return levels
