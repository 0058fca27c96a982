"""Fictional harness output, and runs that it belongs to."""

import json

from tests.support import manifests as m

PROBLEM = "12_Matmul.py"


def trace(tokens, latency_ms=0.004, *, status="PASSED", hardware="NVIDIA_B200"):
    evaluation = {
        "status": status,
        "environment": {"hardware": hardware, "libs": {"torch": "2.9.0"}},
        "timestamp": "2026-01-01T00:00:00.123456",
        "performance": {"latency_ms": latency_ms} if status == "PASSED" else None,
    }
    workload = {"axes": {"TOKENS": tokens}}
    return {"definition": "softmax", "workload": workload, "solution": "fast", "evaluation": evaluation}


def suite_traces(slowdown=1, **members):
    """Their geometric mean is 4,000 ns, and their arithmetic mean is not."""
    return [trace(tokens, ms * slowdown, **members) for tokens, ms in ((1, 0.002), (2, 0.004), (2, 0.008))]


def suite_run():
    """A run of 4,000 ns and its suite, which repeats a case and states a constant axis."""
    cases = [{"externalId": str(place), "axes": {"tokens": size, "width": 64}} for place, size in enumerate((1, 2, 2))]
    rules = {"correctness": {"comparator": "close"}, "aggregation": {"metric": "latency", "statistic": "mean"}}
    suite = m.manifest("WorkloadSuite", {"operationSpecDigest": m.fake_digest("op"), "cases": cases, **rules})
    native = {"source": "sol-execbench", "benchmark": "softmax", "externalId": "1", "metrics": {"fast_1_total": 3}}
    timing = {"primaryStatistic": "mean", "latencyNs": {"mean": 4000}}
    return m.run(timing=timing, sourceNative=native, workloadDigest=suite.digest), suite


def timings(mean_ms):
    return {"mean": mean_ms, "std": 0.013, "num_trials": 100, "hardware": "NVIDIA B200"}


def kernelbench_run():
    native = {
        "source": "kernelbench",
        "benchmark": "host/baseline_time_torch.json",
        "externalId": f"host/torch/level1/{PROBLEM}",
    }
    return m.run(timing={"primaryStatistic": "mean", "latencyNs": {"mean": 3_700_000}}, sourceNative=native)


def lines(documents):
    return "".join(json.dumps(each) + "\n" for each in documents)


def eval_lines(*cases, check="pass", count=None):
    """What GPU Mode's eval.py writes. A case is its spec and its mean, or its spec and the error it failed with."""
    written = [f"benchmark-count: {len(cases) if count is None else count}"]
    for place, (spec, outcome) in enumerate(cases):
        members = {"status": "fail", "error": outcome} if isinstance(outcome, str) else {"runs": 9, "mean": outcome}
        written += [f"benchmark.{place}.{name}: {value}" for name, value in {"spec": spec, **members}.items()]
    return "\n".join([*written, *[f"check: {check}"] * bool(check)]) + "\n"
