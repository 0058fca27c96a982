"""Each command that acts in bulk, against the same command for one item. The times include starting it."""

import json
import tempfile
from pathlib import Path
from typing import Final

from benchmarks.measuring import EXAMPLES, KILEDGER_SCRIPT, Bench, flags
from keys.ed25519 import PrivateKey
from ledger.events.predicates import AttestationFiled
from ledger.events.statement import sign_event
from ledger.times import now
from testbed.ledgers import ORIGIN, Workshop
from testbed.serving import Server

_ITEMS: Final = 250
_TIMING: Final = {"mean": 3.7, "std": 0.1, "min": 3.6, "max": 3.8, "num_trials": 100, "hardware": "NVIDIA H100 PCIe"}


def bulk(bench: Bench) -> None:
    ledger, runner, items = Workshop(*bench.place("sqlite")), bench.folder / "runner.key", bench.scaled(_ITEMS)
    runs, here = ledger.add_runs(items), flags(ledger.home.folder, None)
    problems = [f"{number}_Problem.py" for number in range(1, items + 1)]
    bench.run(KILEDGER_SCRIPT, "ingest", _write_baseline_runs(bench.folder / "baselines", problems), *here)
    bench.run(KILEDGER_SCRIPT, "keygen", runner)
    place = ("--operator", "lab", "--host", "one")
    bench.run(KILEDGER_SCRIPT, "key", "grant", runner, "--role", "runner", "--name", "lab", *place, *here)

    with Server(ledger.home.folder, None, "--rate-limits", "off") as server:
        as_admin = ("--url", server.url, "--key", ledger.home.admin_key_file)

        def request(count: int) -> float:
            return bench.timer("rerun", "request", *runs[:count], "--runner", "lab", "--again", *as_admin)()

        def redact(count: int) -> float:
            spammer, spam = PrivateKey.generate(), AttestationFiled(kind="environment_note", body="Spam")
            ledger.append(
                sign_event(spam, subject=run, origin=ORIGIN, key=spammer, issued_at=now()) for run in runs[:count]
            )
            return bench.timer("redact", "--by-key", spammer.id, "--reason", "Spam", "--yes", *as_admin)()

        def attest(count: int) -> float:
            """With a new key, since one that has attested already would be skipped."""
            folder = Path(tempfile.mkdtemp(dir=bench.folder))
            key, timings = folder / "key", folder / "baseline_time_torch.json"
            bench.run(KILEDGER_SCRIPT, "keygen", key)
            timings.write_text(json.dumps({"level1": dict.fromkeys(problems[:count], _TIMING)}))
            return bench.timer("attest", "--from", timings, "--all", "--url", server.url, "--key", key)()

        bench.compare(f"Requesting {items} reruns", lambda: request(items), "ms", one=lambda: request(1))
        bench.compare(f"Erasing {items} notes", lambda: redact(items), "ms", one=lambda: redact(1))
        bench.compare(f"Attesting to {items} runs", lambda: attest(items), "ms", one=lambda: attest(1))


def _write_baseline_runs(folder: Path, problems: list[str]) -> Path:
    """The example of a KernelBench run, once for each problem."""
    folder.mkdir()
    example = json.loads((EXAMPLES / "kernelbench-matmul-diagonal.json").read_bytes())
    for problem in problems:
        example["run"]["spec"]["sourceNative"]["externalId"] = f"H100_PCIe_LambdaLabs/torch/level1/{problem}"
        (folder / f"{problem}.json").write_text(json.dumps(example))
    return folder
