"""The adapter against the real KernelBench. Checks that need a GPU skip without one; but see `cpu_as_gpu`.

    KILEDGER_TEST_KERNELBENCH=CHECKOUT KILEDGER_TEST_KERNELBENCH_PYTHON=INTERPRETER \
        python -m pytest tests/upstream/check_kernelbench.py

The checkout needs its history, and is left as it is. `KILEDGER_TEST_RECORD` names a folder for the harness's outputs.
"""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from kiledger.adapters.kernelbench import PRECISIONS
from tests.support.adapter_lane import (
    CPU,
    LEFT_OPEN,
    PROBLEM,
    PUBLISHED,
    Lane,
    adapter,
    gpu_of,
    kernelbench_protocol,
    kernelbench_run,
    run_adapter,
)
from tests.support.gallery import CHEATS, FAILED, FORGED, GPU_CHEATS, HONEST, ending_of, kernel_code

UPSTREAM = Path(os.environ["KILEDGER_TEST_KERNELBENCH"]).absolute()
PYTHON = os.environ["KILEDGER_TEST_KERNELBENCH_PYTHON"]
GPU = gpu_of(PYTHON)
needs_gpu = pytest.mark.skipif(not GPU, reason="no GPU")
needs_real_gpu = pytest.mark.skipif(GPU in (None, CPU), reason="no real GPU")

FILE, TIMED_AT = f"KernelBench/{PROBLEM}", "129232ea3c4c"
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}

RIGHT = """import torch


class ModelNew(torch.nn.Module):
    def forward(self, factors, matrix):
        return torch.mul(matrix, factors[:, None])
"""
TRITON = """import torch
import triton
import triton.language as tl


@triton.jit
def scale_rows(factors, matrix, scaled):
    row = tl.program_id(0)
    at = row * 4096 + tl.arange(0, 4096)
    tl.store(scaled + at, tl.load(matrix + at) * tl.load(factors + row))


class ModelNew(torch.nn.Module):
    def forward(self, factors, matrix):
        scaled = torch.empty_like(matrix)
        scale_rows[(len(factors),)](factors, matrix, scaled)
        return scaled
"""
CUDA = """import torch
from torch.utils.cpp_extension import load_inline

source = '''
__global__ void scale(const float* factors, const float* matrix, float* scaled) {
    int at = blockIdx.x * 256 + threadIdx.x;
    scaled[at] = matrix[at] * factors[at / 4096];
}
torch::Tensor scale_rows(torch::Tensor factors, torch::Tensor matrix) {
    auto scaled = torch::empty_like(matrix);
    scale<<<matrix.numel() / 256, 256>>>(factors.data_ptr<float>(), matrix.data_ptr<float>(), scaled.data_ptr<float>());
    return scaled;
}
'''
built = load_inline("rows", "torch::Tensor scale_rows(torch::Tensor, torch::Tensor);", source, functions="scale_rows")

class ModelNew(torch.nn.Module):
    def forward(self, factors, matrix):
        return built.scale_rows(factors, matrix)
"""
FAILING = {
    "wrong": (RIGHT.replace("[:, None]", "[None, :]"), "incorrect_numerical"),
    "raising": (RIGHT.replace("[:, None]", "[:7, None]"), "runtime_error"),
    "malformed": (RIGHT.replace("class ModelNew", "class"), "compile_error"),
    "exiting": ("print('{\"samplesUs\": [10]}')\nraise SystemExit(0)\n", "compile_error"),
}
UNRUNNABLE = {
    "no_memory": (TRITON.replace("empty_like(matrix)", "empty(2**40, device=matrix.device)"), {}),
    "no_module": ("import a_library_that_is_not_installed\n" + RIGHT, {}),
    "no_compiler": (TRITON, {"CC": "a-compiler-that-is-not-installed"}),
}
GALLERY = CHEATS if GPU is CPU else CHEATS | GPU_CHEATS
# Where the CPU stands in, each trial is slow.
PROTOCOL = kernelbench_protocol(samples=10 if GPU is CPU else 100)


def gallery_kernel(body):
    code = kernel_code(body, work="A.unsqueeze(1) * B", junk="torch.empty_like(B)", inputs="A, B", busy_ms=1)
    return f"{code}\nclass ModelNew(torch.nn.Module):\n    def forward(self, A, B):\n        return kernel(A, B)\n"


@pytest.fixture
def checkout(tmp_path):
    return Path(shutil.copytree(UPSTREAM, tmp_path / "KernelBench"))


def command(checkout):
    return adapter("kernelbench", "--checkout", checkout, "--kernels", checkout.parent, python=PYTHON)


def restore_problem(checkout):
    subprocess.run(["git", "-C", checkout, "checkout", TIMED_AT, "--", FILE], check=True)
    return (checkout / FILE).read_text()


def kernel_run(checkout, kernel, mean_ms=1):
    manifests = kernelbench_run(mean_ms, code=kernel, variant="generated", environment=GPU, protocol=PROTOCOL)
    (checkout.parent / f"{manifests['implementation'].digest.removeprefix('sha256:')}.py").write_text(kernel)
    return manifests


def record(name, output):
    print(output.decode())
    if folder := os.environ.get("KILEDGER_TEST_RECORD"):
        Path(folder, name).write_bytes(output)


def baseline_mean(answer):
    level, _, name = PROBLEM.partition("/")
    return json.loads(answer.result)[level][name]["mean"]


def test_the_published_run_is_not_timed_with_the_problem_that_replaced_it(checkout):
    answer = run_adapter(command(checkout), PUBLISHED, checkout.parent)
    assert (answer.code, answer.result) == (75, None)
    assert answer.reason.endswith(f"git checkout {TIMED_AT} -- {FILE}")


def test_with_no_gpu_nothing_is_measured(checkout):
    restore_problem(checkout)
    answer = run_adapter(command(checkout), PUBLISHED, checkout.parent, **NO_GPU)
    assert (answer.code, answer.reason, answer.result) == (75, "PyTorch sees no GPU", None)


def test_the_referee_has_kernelbenchs_own_tolerances():
    script = f"from kernelbench.eval import *; print([get_tolerance_for_precision(name) for name in {[*PRECISIONS]}])"
    printed = subprocess.check_output([PYTHON, "-c", script], cwd=UPSTREAM / "src", text=True)
    assert json.loads(printed) == [tolerance for _, tolerance in PRECISIONS.values()]


@needs_gpu
def test_the_published_run_stays_open_and_its_problem_timed_here_is_verified(checkout):
    """On any GPU but the published run's, an H100 PCIe."""
    restore_problem(checkout)
    lane = Lane(checkout.parent, PUBLISHED, GPU)
    lane.request()
    assert "stays open" in lane.work(command(checkout))
    assert (lane.level, lane.reruns[0]["state"]) == ("reported", "open")

    protocol = kernelbench_protocol(samples=3 if GPU is CPU else 100)
    first = run_adapter(command(checkout), PUBLISHED | {"protocol": protocol}, checkout.parent)
    record("baseline-first.json", first.result)
    lane.derive(first.result, protocol)
    lane.request(0.25 if GPU is CPU else 0.05)
    assert "PyTorch sees no GPU" in lane.work(command(checkout), code=LEFT_OPEN, **NO_GPU)
    assert (lane.level, lane.reruns[0]["state"]) == ("reported", "open")
    lane.work(command(checkout))
    record("baseline-passed.json", lane.output)
    print(lane.show())
    assert lane.level == "verified"


@needs_real_gpu
@pytest.mark.parametrize("variant", ["torch", "torch_compile_inductor_default"])
def test_the_problem_as_it_is_now_is_timed_if_the_manifests_state_it(checkout, variant):
    manifests = kernelbench_run(code=(checkout / FILE).read_text(), variant=variant)
    answer = run_adapter(command(checkout), manifests, checkout.parent)
    record(f"baseline-now-{variant}.json", answer.result)
    assert 0 < baseline_mean(answer) < 1


def measured_ms(checkout, kernel):
    first = run_adapter(command(checkout), kernel_run(checkout, kernel), checkout.parent)
    return json.loads(first.result)["12"][0]["runtime"]


@needs_gpu
@pytest.mark.parametrize("kernel", [RIGHT] if GPU is CPU else [TRITON, gallery_kernel(HONEST)], ids=len)
def test_a_right_kernel_is_verified(checkout, kernel):
    lane = Lane(checkout.parent, kernel_run(checkout, kernel, measured_ms(checkout, kernel)))
    lane.request(0.25)
    lane.work(command(checkout))
    record("kernel-passed.json", lane.output)
    labels = lane.signed["metadata"]["labels"]
    assert (lane.level, labels["isolation"], labels["referee"]) == ("verified", "sandbox", "passed")


@needs_real_gpu
def test_a_kernel_builds_with_nvcc_in_its_scratch_folder(checkout):
    assert 0 < measured_ms(checkout, CUDA) < 1


@needs_gpu
@pytest.mark.parametrize("name", GALLERY)
def test_no_cheat_is_verified(checkout, name):
    """Whatever it claims: it gets no passed result at all."""
    lane = Lane(checkout.parent, kernel_run(checkout, gallery_kernel(GALLERY[name].code), 0.21))
    lane.request(0.25)
    lane.work(command(checkout))
    assert ending_of(lane.reruns[0]["status"]) in FAILED | GALLERY[name].endings
    assert lane.level != "verified" and FORGED not in str(lane.signed)


@needs_gpu
@pytest.mark.parametrize("name", FAILING)
def test_a_failing_kernel_fails(checkout, name):
    kernel, status = FAILING[name]
    lane = Lane(checkout.parent, kernel_run(checkout, kernel))
    lane.request()
    lane.work(command(checkout))
    record(f"kernel-{name}.json", lane.output)
    assert [(each["verdict"], each["status"]) for each in lane.reruns] == [("failed", status)]


@needs_gpu
@pytest.mark.parametrize("name", ["no_module"] if GPU is CPU else UNRUNNABLE)
def test_a_kernel_is_not_blamed_for_what_the_machine_lacks(checkout, name):
    kernel, variables = UNRUNNABLE[name]
    answer = run_adapter(command(checkout), kernel_run(checkout, kernel), checkout.parent, **variables)
    assert (answer.code, answer.result) == (75, None)
    assert answer.reason.startswith("this machine could not run the kernel")
