"""A problem with a harness as trusting as the real ones, so that the referee can be tested with PyTorch on a CPU.

It is also an adapter: `python -m tests.support.toy_harness KERNEL_FILE JOB`.
"""

import json
import os
import statistics
import time
import traceback
from dataclasses import dataclass
from pathlib import Path

import torch

from kiledger.adapters.job import Parser, answer
from kiledger.adapters.problem import Failure, Problem, Report, Timing
from tests.support import gallery


def toy_kernel(body, busy_ms=0):
    return gallery.kernel_code(
        body, work="left + right", junk="torch.empty_like(left)", inputs="left, right", busy_ms=busy_ms
    )


@dataclass(frozen=True)
class Addition(Problem):
    length: int = 1024

    case_count = 1
    reference_code = toy_kernel(gallery.HONEST)

    def prepare(self):
        torch.set_num_threads(1)  # PyTorch's threads do not survive the fork below

    def draw(self, case, seed):
        generator = torch.Generator().manual_seed(seed)
        return tuple(torch.rand(self.length, generator=generator) + 1 for _ in range(2))

    def reference(self, case, inputs):
        return inputs[0] + inputs[1]

    def accepts(self, case, inputs, answer):
        return torch.allclose(self.reference(case, inputs), answer)

    def read_report(self, output):
        report = json.loads(output)
        if "error" in report:
            raise Failure("runtime_error", "the kernel raised an error in the harness", report["error"])
        if not report["right"]:
            raise Failure("incorrect_numerical", "the harness found it wrong")
        return Report([Timing(report["ns"])])

    def write_result(self, report):
        return json.dumps({"samplesNs": [report.timings[0].mean_ns]})

    def run_harness(self, code):
        Path("report").touch()
        if not os.fork():
            try:
                Path("report").write_text(json.dumps(self.harness(code)))
            except BaseException:
                Path("report").write_text(json.dumps({"error": traceback.format_exc()}))
            os._exit(0)
        os.wait()
        return Path("report").read_text()

    def harness(self, code):
        """It checks a few calls, and then times others on one input, all in the kernel's own process."""
        kernel, right, times = self.load(code), [], []
        for seed in range(5):
            inputs = self.draw(0, seed)
            answer = kernel(*inputs)
            right.append(self.accepts(0, inputs, answer))
        for _ in range(15):
            start = time.perf_counter_ns()
            kernel(*inputs)
            times.append(time.perf_counter_ns() - start)
        return {"right": all(right), "ns": statistics.median_low(times)}

    def load(self, code):
        names = {}
        exec(code, names)
        return names["kernel"]


class BrokenHarness(Addition):
    def harness(self, code):
        raise TypeError("evaluate() got an unexpected keyword argument")


class Unrepeatable(Addition):
    def reference(self, case, inputs):
        return torch.rand(self.length)


@dataclass
class Settings:
    scale: float


class Awkward(Addition):
    """Its inputs have strides, shared memory, an object and a narrow type. Its answer is a tuple with a number."""

    reference_code = """
def kernel(matrix, transposed, row, small, settings):
    assert not transposed.is_contiguous() and transposed.data_ptr() == matrix.data_ptr() != row.data_ptr()
    return (transposed * settings.scale + row, [small.float().sum(), matrix[:0]], 7)
"""

    def draw(self, case, seed):
        matrix = torch.rand(8, 8, generator=torch.Generator().manual_seed(seed))
        return matrix, matrix.T, matrix[3], matrix[0].to(torch.float8_e4m3fn), Settings(seed % 5)

    def reference(self, case, inputs):
        return self.load(self.reference_code)(*inputs)

    def accepts(self, case, inputs, answer):
        torch.testing.assert_close(answer, self.reference(case, inputs))
        return type(answer) is tuple


def measure(job, arguments):
    from kiledger.adapters.referee import judge
    from tests.support.toy_harness import Addition  # by the name under which the kernel's process can import it

    judge(job, Addition(), arguments.kernel.read_text())


if __name__ == "__main__":
    parser = Parser()
    parser.add_argument("kernel", type=Path)
    answer(parser, measure)
