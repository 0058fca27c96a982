"""A small problem of our own for SOL-ExecBench and FlashInfer-Bench, and runs of it as KernelIndex would state them."""

import json
import os
import subprocess

from keys.encoding import sha256_name
from tests.support import manifests as m

SOL, FLASHINFER = "sol-execbench", "flashinfer-bench"

PROBLEM, SOLUTION = "scaled_add_w4096", "scaled_add_triton"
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
    for uuid, rows in (("aaaa0001-0", 4), ("aaaa0002-0", 16), ("aaaa0003-0", 16))
]

RIGHT, WRONG = DEFINITION["reference"], "def run(x, y):\n    return x + 3 * y\n"


def digest(text):
    return sha256_name(text.encode())


def write(file, *documents):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(f"{json.dumps(each)}\n" for each in documents))
    return file


def git(folder, *arguments, **variables):
    command = ["git", "-C", folder, "-c", "user.name=Test", "-c", "user.email=test@example.invalid", *arguments]
    return subprocess.run(
        command, env=os.environ | variables, check=True, capture_output=True, text=True
    ).stdout.strip()


def commit_all(folder, day="2025-01-01"):
    git(folder, "init")
    git(folder, "add", ".")
    git(folder, "commit", "--no-gpg-sign", "--message", "Change files", GIT_COMMITTER_DATE=f"{day}T12:00:00Z")
    return git(folder, "rev-parse", "HEAD")


def solution(source, code, *, name=SOLUTION, file="main.py", **spec):
    language = {"languages": ["triton"]} if source == SOL else {"language": "triton" if "triton" in code else "python"}
    usual = {"target_hardware": ["LOCAL"], "entry_point": f"{file}::run", "destination_passing_style": False}
    sources = [{"path": file, "content": code}]
    return {"name": name, "definition": PROBLEM, "author": "test", "spec": usual | language | spec, "sources": sources}


def write_sol_problem(folder, workloads=WORKLOADS):
    write(folder / "definition.json", DEFINITION)
    write(folder / "workload.jsonl", *workloads)
    return folder


def write_sol_solution(folder, manifests, document):
    return write(folder / f"{manifests['implementation'].digest.removeprefix('sha256:')}.json", document)


def write_flashinfer_dataset(folder, *solutions, workloads=WORKLOADS, definition=DEFINITION):
    """Returns the data set's commit."""
    write(folder / f"definitions/elementwise/{PROBLEM}.json", definition)
    for each in solutions:
        write(folder / f"solutions/test/elementwise/{PROBLEM}/{each['name']}.json", each)
    traces = [{"definition": PROBLEM, "workload": each} for each in workloads]
    write(folder / f"workloads/elementwise/{PROBLEM}.jsonl", *traces)
    return commit_all(folder)


def sol_run(workloads=WORKLOADS, *, problem=PROBLEM, **terms):
    """The manifests of a leaderboard submission, by their names in a job."""
    cases = [{"externalId": each["uuid"], "axes": _axes_of(each) | {"width": 4096}} for each in workloads]
    native = {"source": SOL, "benchmark": problem, "externalId": "1", "metrics": {"fast_1_total": len(workloads)}}
    usual = {
        "workload": {"cases": cases, "aggregation": {"metric": "latency", "statistic": "mean"}},
        "implementation": {"projectRevision": {"version": "submission-1"}},
    }
    return _run(native, {"name": "sol-submission-1", "title": f"test · {problem} · H100"}, **usual | terms)


def trace_run(workload=WORKLOADS[-1], *, source=FLASHINFER, problem=PROBLEM, solution_name=SOLUTION, **terms):
    """The same for a run of one workload, as FlashInfer-Bench's are, and those of SOL-ExecBench's examples."""
    metadata = {"name": f"sol-trace-{workload['uuid'][:8]}", "title": f"{solution_name} · {problem}"}
    native = {"source": source, "benchmark": problem}
    return _run(native, metadata, workload={"axes": _axes_of(workload), "tensors": {}}, **terms)


def code_at(commit, code):
    """How an implementation states its code."""
    return {"projectRevision": {"commit": commit}, "source": {"contentDigest": digest(code)}}


def _axes_of(workload):
    return {name.lower(): size for name, size in workload["axes"].items()}


def _run(native, metadata, *, workload, implementation=None, mean_ns=5000, environment=m.ENVIRONMENT, day="2026-01-01"):
    measurement = {"timer": "harness_reported", "primaryStatistic": "mean"}
    workload |= {"operationSpecDigest": m.fake_digest("op"), "correctness": {"comparator": "close"}}
    parts = {
        "protocol": m.manifest(
            "BenchmarkProtocol", {"harness": {"name": native["source"]}, "measurement": measurement}
        ),
        "environment": environment,
        "workload": m.manifest("WorkloadSuite" if "cases" in workload else "WorkloadCase", workload),
        "implementation": m.implementation(**implementation or {}),
    }
    spec = {f"{name}Digest": each.digest for name, each in parts.items()}
    spec |= {"status": "passed", "observedAt": f"{day}T00:00:00Z", "sourceNative": native}
    spec["timing"] = {"primaryStatistic": "mean", "latencyNs": {"mean": mean_ns}}
    return {"run": m.manifest("BenchmarkRun", spec, **metadata), **parts}
