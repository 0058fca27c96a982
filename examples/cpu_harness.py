"""A harness for `kiledger rerun work` that needs no GPU: it times a dot product in plain Python.

    kiledger rerun work --exec "python examples/cpu_harness.py" --environment environment.json

It uses only the standard library. `cpu_run.py` makes a run for it to repeat.
"""

import json
import operator
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

SYMBOL = "dot_product"
NOT_MEASURED = 75  # the request stays open


def dot_product(left: Sequence[float], right: Sequence[float]) -> float:
    return float(sum(map(operator.mul, left, right)))


def measure(length: int, *, warmups: int, samples: int) -> dict[str, Any]:
    """The result as plain samples. Thread time leaves out the moments in which other programs had the core."""
    left, right = [float(place) for place in range(length)], [2.0] * length
    if dot_product(left, right) != length * (length - 1):
        return {"status": "incorrect_numerical"}
    timings = []
    for _ in range(warmups + samples):
        start = time.thread_time_ns()
        dot_product(left, right)
        timings.append(time.thread_time_ns() - start)
    return {"status": "passed", "samplesNs": timings[warmups:]}


def main(job_file: str) -> None:
    job = json.loads(Path(job_file).read_bytes())
    implementation, workload = job["implementation"], job["workload"]
    # A harness must never answer for a kernel that it did not run.
    if not implementation or not workload or implementation["spec"]["callable"].get("symbol") != SYMBOL:
        print(f"this harness can only time {SYMBOL}", file=sys.stderr)
        sys.exit(NOT_MEASURED)
    method = job["protocol"]["spec"]["measurement"]
    result = measure(workload["spec"]["axes"]["length"], warmups=method["warmupIterations"], samples=method["samples"])
    Path(job["resultPath"]).write_text(json.dumps(result), encoding="utf-8")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: cpu_harness.py JOB_FILE")
    main(sys.argv[1])
