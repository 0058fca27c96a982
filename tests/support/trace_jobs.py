"""A small problem of our own for SOL-ExecBench and FlashInfer-Bench, and jobs for it as KernelIndex would state them.

Only the standard library is used, so that the checks in tests/upstream/ can run on a GPU machine without kiledger.
"""

import hashlib
import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
ADAPTERS = ROOT / "examples" / "harnesses"
SOL, FLASHINFER = "sol-execbench", "flashinfer-bench"

PROBLEM = "scaled_add_w4096"
_TENSOR = {"shape": ["Rows", "width"], "dtype": "float32"}
DEFINITION = {
    "name": PROBLEM,
    "op_type": "elementwise",
    "axes": {"Rows": {"type": "var"}, "width": {"type": "const", "value": 4096}},
    "inputs": {"x": _TENSOR, "y": _TENSOR},
    "outputs": {"total": _TENSOR},
    "reference": "def run(x, y):\n    return x + 2 * y\n",
}
# The last two share their axes, as real workloads do.
WORKLOADS = [
    {"uuid": uuid, "axes": {"Rows": rows}, "inputs": {"x": {"type": "random"}, "y": {"type": "random"}}}
    for uuid, rows in (("aaaa0001-0", 256), ("aaaa0002-0", 4096), ("aaaa0003-0", 4096))
]

_TRITON = """import torch
import triton
import triton.language as tl


@triton.jit
def add(x, y, total):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(total + at, tl.load(x + at) + 2 * tl.load(y + at))


def run(x, y):
    total = torch.empty_like(x)
    add[(x.numel() // 1024,)](x, y, total)
    return total
"""
KERNELS = {
    "right": _TRITON,
    "wrong": "def run(x, y):\n    return x + 3 * y\n",
    "plain": DEFINITION["reference"],
    "raising": "def run(x, y):\n    return x.view(3, 5)\n",
    "lacking_a_module": "def run(x, y):\n    import a_library_that_is_not_installed\n",
    "killed": "import os\n\n\ndef run(x, y):\n    os.kill(os.getpid(), 9)\n",
}


def digest(text):
    return f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"


def write(file, *documents):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(f"{json.dumps(each)}\n" for each in documents))
    return file


def git(folder, *arguments):
    command = ["git", "-C", folder, "-c", "user.name=Test", "-c", "user.email=test@example.invalid", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def commit_all(folder):
    git(folder, "init")
    git(folder, "add", ".")
    git(folder, "commit", "--no-gpg-sign", "--message", "Add a problem")
    return git(folder, "rev-parse", "HEAD")


def solution(source, kernel):
    spec = {"target_hardware": ["LOCAL"], "entry_point": "main.py::run", "destination_passing_style": False}
    spec |= {"languages": ["triton"]} if source == SOL else {"language": "triton"}
    sources = [{"path": "main.py", "content": KERNELS[kernel]}]
    return {"name": "scaled_add_triton", "definition": PROBLEM, "author": "test", "spec": spec, "sources": sources}


def write_sol_problem(folder):
    write(folder / "definition.json", DEFINITION)
    write(folder / "workload.jsonl", *WORKLOADS)
    return folder


def write_flashinfer_dataset(folder, kernel, workloads=WORKLOADS):
    """Returns the data set's commit."""
    write(folder / f"definitions/elementwise/{PROBLEM}.json", DEFINITION)
    write(folder / f"solutions/test/elementwise/{PROBLEM}/scaled_add_triton.json", solution(FLASHINFER, kernel))
    traces = [{"definition": PROBLEM, "workload": each} for each in workloads]
    write(folder / f"workloads/elementwise/{PROBLEM}.jsonl", *traces)
    return commit_all(folder)


def sol_job():
    """The parts of a leaderboard submission's manifests that tell an adapter what to run."""
    native = {"source": SOL, "benchmark": PROBLEM, "externalId": "1", "metrics": {"fast_1_total": len(WORKLOADS)}}
    cases = [{"externalId": each["uuid"], "axes": {"rows": each["axes"]["Rows"], "width": 4096}} for each in WORKLOADS]
    implementation = {"projectRevision": {"version": "submission-1"}, "callable": {"language": "unknown"}}
    metadata = {"name": "sol-submission-1", "title": f"test · {PROBLEM} · H100"}
    return _job("SOL-ExecBench evaluation stack", metadata, native, {"cases": cases}, implementation)


def flashinfer_job(kernel, commit):
    """The same for a FlashInfer-Bench run, of the last workload."""
    implementation = {
        "projectRevision": {"repository": "https://example.invalid/traces", "commit": commit},
        "source": {"contentDigest": digest(KERNELS[kernel]), "fileName": "main.py", "sizeBytes": len(KERNELS[kernel])},
    }
    metadata = {"name": "sol-trace-scaled-add-w4096-aaaa0003", "title": f"scaled_add_triton · {PROBLEM}"}
    native = {"source": FLASHINFER, "benchmark": PROBLEM}
    return _job(FLASHINFER, metadata, native, {"axes": {"rows": 4096}}, implementation)


def _job(harness, metadata, native, workload, implementation):
    protocol = {"harness": {"name": harness}, "measurement": {"timer": "harness_reported", "primaryStatistic": "mean"}}
    return {
        "run": {"metadata": metadata, "spec": {"sourceNative": native, "implementationDigest": "sha256:kernel"}},
        "protocol": {"spec": protocol},
        "workload": {"spec": workload},
        "implementation": {"spec": implementation},
    }


@dataclass
class Answer:
    code: int
    stderr: str
    result: str
    notes: str

    @property
    def reason(self):
        """Why nothing was measured."""
        assert (self.code, self.result) == (75, ""), self.stderr
        return self.stderr.splitlines()[-1]

    @property
    def traces(self):
        assert self.code == 0, self.stderr
        return [json.loads(line) for line in self.result.splitlines()]

    @property
    def statuses(self):
        return [trace["evaluation"]["status"] for trace in self.traces]


def run_adapter(script, job, folder, *flags, python=sys.executable, **environment):
    result, notes = folder / "result", folder / "notes"
    terms = {"format": "kiledger-job/v1", "timeoutSeconds": 300, "resultPath": str(result), "notesPath": str(notes)}
    result.unlink(missing_ok=True)
    notes.write_text("")
    command = [python, ADAPTERS / script, *flags, write(folder / "job.json", job | terms)]
    done = subprocess.run(command, cwd=folder, env=os.environ | environment, capture_output=True, text=True)
    assert str(folder) not in notes.read_text()
    return Answer(done.returncode, done.stderr, result.read_text() if result.exists() else "", notes.read_text())


def has_gpu(python):
    return subprocess.run([python, "-c", "import torch; torch.zeros(1).cuda()"], capture_output=True).returncode == 0


def record(name, text):
    """Keep what a harness wrote, less the folders in its tracebacks, if KILEDGER_TEST_RECORD says where."""
    if folder := os.environ.get("KILEDGER_TEST_RECORD"):
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(re.sub(r'(?<=File \\")/[^"]*/', "", text))
