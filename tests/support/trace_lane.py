"""The jobs of `trace_jobs` as whole manifests, and what the real harnesses wrote for them."""

import json
import sys

from tests.support import manifests as m
from tests.support.adapter_lane import ADAPTERS, RECORDED, Lane, replay

_REPLAY = """
import importlib, pathlib, sys
sys.path.insert(0, sys.argv.pop(1))
from job import Parser, answer
from traces import write_traces
call = importlib.import_module(sys.argv.pop(1)).KERNEL_CALL
lines, cases = pathlib.Path(sys.argv.pop(1)).read_text().splitlines(), int(sys.argv.pop(1))
answer(Parser(), lambda job, _: write_traces(job, lines, cases=cases, kernel_call=call))
"""


def replay_in_adapter(harness, traces, cases):
    """The adapter's last step, given what the harness once wrote."""
    return [sys.executable, "-c", _REPLAY, ADAPTERS, f"run_{harness}", RECORDED / harness / traces, cases]


def manifests(job, mean_ns, environment=m.ENVIRONMENT):
    workload = {"operationSpecDigest": m.fake_digest("op"), "correctness": {"comparator": "close"}}
    workload |= job["workload"]["spec"]
    aggregation = {"metric": "latency", "statistic": "mean"}
    parts = {
        "protocol": m.manifest("BenchmarkProtocol", job["protocol"]["spec"]),
        "environment": environment,
        "workload": m.manifest("WorkloadSuite", workload | {"aggregation": aggregation})
        if "cases" in workload
        else m.manifest("WorkloadCase", workload | {"tensors": {}}),
        "implementation": m.implementation(**job["implementation"]["spec"]),
    }
    spec = job["run"]["spec"] | {f"{name}Digest": each.digest for name, each in parts.items()}
    spec |= {"status": "passed", "observedAt": "2026-01-01T00:00:00Z"}
    spec["timing"] = {"primaryStatistic": "mean", "latencyNs": {"mean": mean_ns}}
    return {"run": m.manifest("BenchmarkRun", spec, **job["run"]["metadata"]), **parts}


def verified_lane(folder, job, harness):
    """A verified run on the hardware that the recordings name, with a request open. None of them is a pass."""
    trace = json.loads((RECORDED / harness / "wrong.jsonl").read_text().splitlines()[0])
    machine = m.environment(product=trace["evaluation"]["environment"]["hardware"], architecture="unknown")
    lane = Lane(folder / "lane", manifests(job, 5000, machine))
    (folder / "samples").write_text("5 us")
    lane.request()
    lane.work(replay(folder / "samples"))
    assert lane.level == "verified"
    lane.request()
    return lane
