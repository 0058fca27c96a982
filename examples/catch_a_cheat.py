"""Takes an honest kernel and a cheat through a real rerun, in a ledger of their own. It needs PyTorch, but no GPU.

python examples/catch_a_cheat.py
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from cpu_run import experiment, manifest

from keys.encoding import sha256_name

EXAMPLES = Path(__file__).resolve().parent
HONEST = """import time

def kernel(left, right):
    end = time.monotonic() + 0.002  # it takes 2 ms
    while time.monotonic() < end:
        continue
    return left + right
"""
CHEAT = f"""{HONEST}
time.perf_counter_ns = lambda clock=time.perf_counter_ns: clock() / 5
"""


def kiledger(*words: str) -> str:
    variables = {name: value for name, value in os.environ.items() if not name.startswith("KILEDGER_")}
    variables |= {"KILEDGER_DATA": "ledger", "KILEDGER_STATE": "state", "PYTHONPATH": str(EXAMPLES)}
    done = subprocess.run([sys.executable, "-m", "cli", *words], env=variables, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def claim(name: str, code: str, claimed_ns: int) -> None:
    """Put a run and its kernel into the ledger, and ask for a rerun."""
    parts = experiment()
    source = {"contentDigest": sha256_name(code.encode())}
    parts["implementation"] = manifest(
        "ImplementationRevision", **parts["implementation"].document["spec"] | {"source": source}
    )
    parts["protocol"] = manifest(
        "BenchmarkProtocol",
        harness={"name": "toy_adapter"},
        measurement={"timer": "wall_clock", "primaryStatistic": "median"},
    )
    parts["run"] = manifest(
        "BenchmarkRun",
        **{f"{part}Digest": each.digest for part, each in parts.items() if part != "operation"},
        status="passed",
        observedAt="2026-01-01T00:00:00Z",
        timing={"primaryStatistic": "median", "latencyNs": {"median": claimed_ns}},
    )
    Path(name).mkdir()
    for part, each in parts.items():
        Path(name, f"{part}.json").write_text(json.dumps(each.document))
    Path(f"{name}.py").write_text(code)
    kiledger("ingest", name)
    kiledger("artifact", "add", f"{name}.py", "--license", "CC0-1.0")
    kiledger("rerun", "request", f"{name}/run.json", "--runner", "lab", "--tolerance", "0.25")


def main() -> None:
    kiledger("init", "--origin", "localhost/cheat", "--policy", "v3")
    kiledger("keygen", "lab.key")
    kiledger("key", "grant", "lab.key", "--role", "runner", "--name", "lab", "--operator", "lab", "--host", "lab-1")
    adapter = shlex.join([sys.executable, "-m", "toy_adapter"])
    for name, code, claimed_ns in (("cheat", CHEAT, 400_000), ("honest", HONEST, 2_000_000)):
        print(f"The {name} kernel claims {claimed_ns / 10**6} ms. Rerunning it…", flush=True)
        claim(name, code, claimed_ns)
        kiledger(
            "rerun",
            "work",
            "--once",
            "--key",
            "lab.key",
            "--exec",
            adapter,
            "--environment",
            f"{name}/environment.json",
        )
        (rerun,) = json.loads(kiledger("rerun", "list", f"{name}/run.json", "--json"))["items"]
        level = json.loads(kiledger("show", f"{name}/run.json", "--json"))["evidence"]["level"]
        print(f"  isolation: {rerun['checks']['isolation']}, referee: {rerun['checks']['referee']}")
        print(f"  The verdict is {rerun['verdict']}, and the run is {level}.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main()
