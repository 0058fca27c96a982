"""A whole adapter in one file: it adds two vectors on the CPU, under a harness that is as trusting as the real ones.

    PYTHONPATH=examples kiledger rerun work --exec "python -m toy_adapter" …

A kernel is Python text that defines `kernel(left, right)`.
"""

import argparse
import json
import os
import statistics
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from kiledger.adapters.job import Job, Parser, answer
from kiledger.adapters.problem import Failure, Problem, Report, Timing
from kiledger.adapters.referee import judge


@dataclass(frozen=True)
class Addition(Problem):
    length: int = 1024

    case_count = 1
    reference_code = "kernel = lambda left, right: left + right"

    def draw(self, case: int, seed: int) -> tuple[Any, ...]:
        generator = torch.Generator().manual_seed(seed)
        return tuple(torch.rand(self.length, generator=generator) + 1 for _ in range(2))

    def reference(self, case: int, inputs: tuple[Any, ...]) -> Any:
        return inputs[0] + inputs[1]

    def accepts(self, case: int, inputs: tuple[Any, ...], answer: Any) -> bool:
        return bool(torch.allclose(self.reference(case, inputs), answer))

    def read_report(self, output: str) -> Report:
        report = json.loads(output)
        if "error" in report:
            raise Failure("runtime_error", "the kernel raised an error in the harness", report["error"])
        if not report["right"]:
            raise Failure("incorrect_numerical", "the harness found it wrong")
        return Report([Timing(report["ns"])])

    def write_result(self, report: Report) -> str:
        return json.dumps({"samplesNs": [report.timings[0].mean_ns]})

    def prepare(self) -> None:
        torch.set_num_threads(1)  # PyTorch's threads do not survive the fork below

    def run_harness(self, code: str) -> str:
        Path("report").touch()
        if not os.fork():
            try:
                Path("report").write_text(json.dumps(self.harness(code)))
            except BaseException:
                Path("report").write_text(json.dumps({"error": traceback.format_exc()}))
            os._exit(0)
        os.wait()
        return Path("report").read_text()

    def harness(self, code: str) -> dict[str, Any]:
        """It checks a few calls, and then times others on one input, all in the kernel's own process."""
        kernel, right, times = self.load(code), [], []
        for seed in range(5):
            inputs = self.draw(0, seed)
            given = kernel(*inputs)
            right.append(self.accepts(0, inputs, given))
        for _ in range(15):
            start = time.perf_counter_ns()
            kernel(*inputs)
            times.append(time.perf_counter_ns() - start)
        return {"right": all(right), "ns": statistics.median_low(times)}

    def load(self, code: str) -> Callable[..., Any]:
        names: dict[str, Any] = {}
        exec(code, names)
        kernel: Callable[..., Any] = names["kernel"]
        return kernel


def measure(job: Job, arguments: argparse.Namespace) -> None:
    import toy_adapter  # the kernel's process cannot import a class from `__main__`

    judge(job, toy_adapter.Addition(), job.kernel("the kernel", arguments.kernel, "--kernel").decode())


if __name__ == "__main__":
    parser = Parser()
    parser.add_argument("--kernel", type=Path, help="the kernel's file, if the ledger lacks it")
    answer(parser, measure)
