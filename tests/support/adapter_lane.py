"""The rerun lane as an operator types it, and runs of KernelBench and GPU Mode to take through it."""

import base64
import json
import os
import shlex
import subprocess
import sys
from dataclasses import dataclass

from keys.encoding import sha256_name
from ledger.manifests.manifest import parse_manifest
from tests.support import manifests as m
from tests.support.commands import kiledger
from tests.support.shared import EXAMPLES, ROOT

ADAPTERS, RECORDED = ROOT / "examples" / "harnesses", ROOT / "tests" / "recorded"
LEFT_OPEN = 3  # how `rerun work --once` exits when it could not answer a request
H100_SXM = m.environment(product="NVIDIA H100", formFactor="SXM", architecture="sm_90")
H200 = m.environment(product="NVIDIA H200", architecture="sm_90")
CPU = m.environment(vendor="generic", product="CPU", architecture="cpu")

PROBLEM = "level1/12_Matmul_with_diagonal_matrices_.py"
PUBLISHED = {
    name: parse_manifest(document)
    for name, document in json.loads((EXAMPLES / "kernelbench-matmul-diagonal.json").read_bytes()).items()
}

SUBMISSION = "1"
_HISTOGRAM = ((1, 6252, 10), (2, 8841, 10), (2, 3411, 40), (2, 8753, 90), (4, 6252, 10), (8, 8841, 10))
HISTOGRAM_CASES = [{"size": 1310720 * times, "seed": seed, "contention": share} for times, seed, share in _HISTOGRAM]


def kernelbench_run(
    mean_ms=1, *, code=None, variant="torch", environment=H100_SXM, protocol=PUBLISHED["protocol"], **implementation
):
    """The manifests of a run of problem 12, by their names in a job."""
    native = {"source": "kernelbench", "externalId": f"host/{variant}/{PROBLEM}"}
    timing = {"primaryStatistic": "mean", "latencyNs": {"mean": round(mean_ms * 10**6)}}
    parts = {
        "protocol": protocol,
        "environment": environment,
        "workload": m.WORKLOAD,
        "implementation": _implementation(code, **implementation),
    }
    return _with_run(parts, timing=timing, sourceNative=native)


def kernelbench_protocol(samples):
    published = PUBLISHED["protocol"].document["spec"]
    method = published["measurement"] | {"samples": samples}
    return m.manifest("BenchmarkProtocol", {"harness": published["harness"], "measurement": method})


def gpumode_run(
    score_s=1, *, code, leaderboard="histogram_v2", cases=HISTOGRAM_CASES, statistic="unspecified", environment=H100_SXM
):
    """The manifests of a leaderboard score, as KernelIndex states them."""
    suite = {
        "operationSpecDigest": m.fake_digest("op"),
        "cases": [{"externalId": str(place), "axes": axes} for place, axes in enumerate(cases)],
        "correctness": {"comparator": "kernelbot_eval"},
        "aggregation": {"metric": "score", "statistic": statistic},
    }
    method = {"harness": {"name": "eval.py"}, "measurement": {"timer": "wall_clock", "primaryStatistic": statistic}}
    parts = {
        "protocol": m.manifest("BenchmarkProtocol", method),
        "environment": environment,
        "workload": m.manifest("WorkloadSuite", suite),
        "implementation": _implementation(code),
    }
    native = {"source": "gpumode-kernelbot", "benchmark": leaderboard, "externalId": f"submission/{SUBMISSION}"}
    return _with_run(parts, measurements=m.measured(score_s, statistic=statistic), sourceNative=native)


def _implementation(code, **spec):
    source = {} if code is None else {"source": {"contentDigest": sha256_name(code.encode())}}
    return m.implementation(support={"hardwareArchitectures": ["sm_90"], "dtypes": ["fp32"]}, **source, **spec)


def _with_run(parts, **spec):
    return {"run": m.run(None, **{f"{name}Digest": each.digest for name, each in parts.items()}, **spec), **parts}


def gpu_of(python):
    """The environment of the GPU that this interpreter's PyTorch sees, or None."""
    script = "from torch import cuda; print(cuda.get_device_name(), 'sm_%d%d' % cuda.get_device_capability())"
    name, _, architecture = subprocess.run([python, "-c", script], capture_output=True, text=True).stdout.rpartition(
        " "
    )
    if known := {"NVIDIA H100 80GB HBM3": H100_SXM, "CPU": CPU}.get(name):
        return known
    return m.environment(product=name, architecture=architecture.strip()) if name else None


def replay(recording, code=0):
    """A harness that writes what a real one once wrote."""
    return ["sh", "-c", f'cp "$0" "$KILEDGER_RESULT"; exit {code}', recording]


@dataclass
class Answer:
    code: int
    reason: str
    notes: list[str]
    result: bytes | None


def run_adapter(command, manifests, folder, *, source=None, **variables):
    """An adapter on its own, with no ledger."""
    job, result, notes = folder / "job.json", folder / "result", folder / "notes"
    result.unlink(missing_ok=True)
    notes.write_text("")
    paths = {"format": "kiledger-job/v1", "resultPath": str(result), "notesPath": str(notes)}
    paths["sourcePath"] = source and str(source)
    paths["isolate"] = [sys.executable, "-P", "-m", "cli", "isolate"]
    job.write_text(json.dumps(paths | {name: each.document for name, each in manifests.items()}))
    done = subprocess.run([*command, job], env=os.environ | variables, capture_output=True, text=True)
    print(done.stdout, done.stderr, notes.read_text(), sep="\n")
    reason = done.stderr.rstrip().rpartition("\n")[2]
    written = result.read_bytes() if result.exists() else None
    return Answer(done.returncode, reason, notes.read_text().splitlines(), written)


def adapter(name, *flags, python=sys.executable):
    return [python, ADAPTERS / f"run_{name}.py", *flags]


class Lane:
    """A new ledger with one run and one runner."""

    def __init__(self, folder, manifests, machine=None):
        self.folder, self.run = folder, manifests["run"].digest
        self._data, self._key = ["--data", folder / "ledger"], folder / "runner.key"
        (folder / "manifests").mkdir(parents=True)
        for name, each in manifests.items():
            (folder / "manifests" / f"{name}.json").write_text(json.dumps(each.document))
        (folder / "machine.json").write_text(json.dumps((machine or manifests["environment"]).document))
        kiledger("init", "--origin", "localhost/lane", *self._data)
        kiledger("ingest", folder / "manifests", *self._data)
        kiledger("keygen", self._key)
        runner = ["--role", "runner", "--name", "north", "--operator", "north", "--host", "n1"]
        kiledger("key", "grant", self._key, *runner, *self._data)

    def derive(self, output, protocol):
        """Turns to a new run, which is this machine's measurement of the same problem."""
        (self.folder / "first").write_bytes(output)
        (self.folder / "protocol.json").write_text(json.dumps(protocol.document))
        terms = ["--protocol", self.folder / "protocol.json", "--environment", self.folder / "machine.json"]
        derived = self.folder / "derived.json"
        kiledger("derive", self.run, *terms, "--from", self.folder / "first", "-o", derived, *self._data)
        kiledger("ingest", derived, *self._data)
        self.run = parse_manifest(json.loads(derived.read_bytes())["run"]).digest

    def request(self, tolerance=0.05):
        kiledger("rerun", "request", self.run, "--runner", "north", "--tolerance", tolerance, *self._data)

    def work(self, command, *, code=0, **variables):
        """One pass of the runner. Returns all that it printed."""
        flags = ["--once", "--exec", shlex.join(map(str, command)), "--environment", self.folder / "machine.json"]
        flags += ["--spool", self.folder / "spool", "--key", self._key, *self._data]
        done = kiledger("rerun", "work", *flags, code=code, env=variables)
        print(done.out, done.err, sep="")
        return done.out + done.err

    def show(self):
        return kiledger("show", self.run, *self._data).out

    @property
    def level(self):
        return kiledger("show", self.run, "--json", *self._data).json["evidence"]["level"]

    @property
    def reruns(self):
        listed = kiledger("rerun", "list", "--json", *self._data).json["items"]
        return sorted((each for each in listed if each["run"] == self.run), key=lambda each: each["index"])

    @property
    def signed(self):
        """The run that the runner last signed."""
        sent = max(self.folder.glob("spool/**/sent.json"), key=lambda file: file.stat().st_mtime_ns)
        return json.loads(base64.b64decode(json.loads(sent.read_bytes())["payload"]))["predicate"]["run"]

    @property
    def output(self):
        """What the harness last wrote."""
        return max(self.folder.glob("spool/**/result"), key=lambda file: file.stat().st_mtime_ns).read_bytes()
