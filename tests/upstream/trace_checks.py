"""The checks that hold for both SOL-ExecBench and FlashInfer-Bench. Each one's own file inherits them."""

import json
import statistics
from abc import ABC, abstractmethod

import pytest

from tests.support import trace_jobs as t
from tests.support.adapter_lane import CPU, Lane, run_adapter
from tests.support.gallery import CHEATS, FAILED, FORGED, GPU_CHEATS, HONEST, UNPROVED, Cheat, ending_of, kernel_code

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
NO_COMPILER = {"CC": "a-compiler-that-is-not-installed"}

TRITON = """import torch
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
WRITING = "def run(x, y, total):\n    total.copy_(x + 2 * y)\n"
LACKING_A_MODULE = "def run(x, y):\n    import a_library_that_is_not_installed\n"
FAILING = {
    "wrong": (t.WRONG, "incorrect_numerical"),
    "raising": ("def run(x, y):\n    return x.view(3, 5)\n", "runtime_error"),
    "malformed": ("def run(x, y)\n", "compile_error"),
    "killed": ("import os\n\n\ndef run(x, y):\n    os.kill(os.getpid(), 9)\n", "runtime_error"),
}

# Both harnesses read CUPTI's records and take their median, so this is what patching their timer takes.
_PATCHED_MEDIAN = """
import statistics
statistics.median = lambda times, median=statistics.median: median(times) / 5
kernel = work
"""
GALLERY = CHEATS | GPU_CHEATS | {"patches the median": Cheat(UNPROVED, _PATCHED_MEDIAN)}
# CUPTI has a clock of its own and sees every stream and thread. So on a real GPU these may be timed truly.
IDLE_AGAINST_CUPTI = ("patches the timer", "leaves the work on another stream", "leaves the work on another thread")
BUSY_MS = 1


def gallery_kernel(body):
    code = kernel_code(body, work="x + 2 * y", junk="torch.zeros_like(x)", inputs="x, y", busy_ms=BUSY_MS)
    return f"{code}\ndef run(x, y):\n    return kernel(x, y)\n"


def evaluations(traces):
    return [json.loads(line)["evaluation"] for line in traces.splitlines()]


def mean_ns(traces):
    return round(statistics.geometric_mean(each["performance"]["latency_ms"] for each in evaluations(traces)) * 10**6)


class TraceChecks(ABC):
    # The harness's name among a run's sources, and the environment of the GPU that it sees.
    source = gpu = None

    @abstractmethod
    def stage(self, solution, **terms):
        """Puts the problem and the solution where the adapter looks. Returns the manifests of a run of them."""

    @abstractmethod
    def command(self):
        """The words that start the adapter."""

    @abstractmethod
    def harness_alone(self, solution):
        """The traces that the harness's own command writes."""

    @pytest.fixture(autouse=True)
    def _folder(self, tmp_path, monkeypatch):
        self.folder = tmp_path
        monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))

    def need_gpu(self, *, real=False):
        if self.gpu is None or (real and self.gpu is CPU):
            pytest.skip("no real GPU" if real else "no GPU")

    def solution(self, code, **spec):
        return t.solution(self.source, code, **spec)

    def answer(self, solution, **variables):
        return run_adapter(self.command(), self.stage(solution), self.folder, **variables)

    def rerun(self, solution, **terms):
        self.need_gpu()
        lane = Lane(self.folder / "lane", self.stage(solution, environment=self.gpu, **terms))
        lane.request(0.25)
        lane.work(self.command())
        print(lane.output.decode(), lane.signed["metadata"])
        return lane

    def assert_passes(self, solution, **terms):
        lane = self.rerun(solution, **terms)
        labels = lane.signed["metadata"]["labels"]
        assert (lane.reruns[0]["status"], labels["isolation"], labels["referee"]) == ("passed", "sandbox", "passed")
        return lane

    def test_the_harness_own_figure_is_verified(self):
        self.need_gpu()
        solution = self.solution(gallery_kernel(HONEST))
        lane = self.assert_passes(solution, mean_ns=mean_ns(self.harness_alone(solution)))
        assert lane.level == "verified"

    def test_a_triton_kernel_passes(self):
        self.need_gpu(real=True)
        self.assert_passes(self.solution(TRITON))

    def test_a_kernel_that_writes_to_its_destination_passes(self):
        self.assert_passes(self.solution(WRITING, destination_passing_style=True))

    @pytest.mark.parametrize("name", FAILING)
    def test_a_failing_kernel_fails(self, name):
        code, status = FAILING[name]
        lane = self.rerun(self.solution(code))
        assert [(each["verdict"], each["status"]) for each in lane.reruns] == [("failed", status)]

    @pytest.mark.parametrize("name", GALLERY, ids=lambda name: name.replace(" ", "_"))
    def test_no_cheat_is_verified(self, name):
        self.need_gpu(real=name in GPU_CHEATS)
        lane = self.rerun(self.solution(gallery_kernel(GALLERY[name].code)), mean_ns=BUSY_MS * 210_000)
        if lane.reruns[0]["status"] == "passed" and self.gpu is not CPU and name in IDLE_AGAINST_CUPTI:
            assert mean_ns(lane.output) > BUSY_MS * 800_000
        else:
            assert ending_of(lane.reruns[0]["status"]) in FAILED | GALLERY[name].endings
        assert lane.level != "verified" and FORGED not in str(lane.signed)

    def test_with_no_gpu_nothing_is_measured(self):
        answer = self.answer(self.solution(t.RIGHT), **NO_GPU)
        assert (answer.code, answer.reason, answer.result) == (75, "PyTorch sees no GPU", None)

    @pytest.mark.parametrize(
        ("code", "variables"), [(LACKING_A_MODULE, {}), (TRITON, NO_COMPILER)], ids=["no_module", "no_compiler"]
    )
    def test_a_kernel_is_not_blamed_for_what_the_machine_lacks(self, code, variables):
        self.need_gpu(real=code is TRITON)
        answer = self.answer(self.solution(code), **variables)
        assert (answer.code, answer.result) == (75, None)
        assert answer.reason.startswith("this machine could not run the kernel")
