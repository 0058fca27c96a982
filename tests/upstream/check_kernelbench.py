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
FAILING = {
    "wrong": (RIGHT.replace("[:, None]", "[None, :]"), "incorrect_numerical"),
    "raising": (RIGHT.replace("[:, None]", "[:7, None]"), "runtime_error"),
    "malformed": (RIGHT.replace("class ModelNew", "class"), "compile_error"),
}
UNRUNNABLE = {
    "no_memory": (TRITON.replace("empty_like(matrix)", "empty(2**40, device=matrix.device)"), {}),
    "no_module": ("import a_library_that_is_not_installed\n" + RIGHT, {}),
    "no_compiler": (TRITON, {"CC": "a-compiler-that-is-not-installed"}),
}


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    return Path(shutil.copytree(UPSTREAM, tmp_path / "KernelBench"))


def command(checkout):
    return adapter("kernelbench", "--checkout", checkout, "--kernels", checkout.parent, python=PYTHON)


def restore_problem(checkout):
    subprocess.run(["git", "-C", checkout, "checkout", TIMED_AT, "--", FILE], check=True)
    return (checkout / FILE).read_text()


def kernel_run(checkout, kernel, mean_ms=1):
    manifests = kernelbench_run(mean_ms, code=kernel, variant="generated", environment=GPU)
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


def test_with_no_gpu_the_harness_itself_gives_null(checkout):
    """This also reaches the real function, with the adapter's arguments, on a machine that has no GPU at all."""
    script = f"""
import json, sys
sys.path[:0] = [{str(command(checkout)[1].parent)!r}, "src"]
import job, run_kernelbench
from kernelbench.timing import measure_ref_program_time
problem = open({FILE!r}).read()
try:
    run_kernelbench.time_model(job.Job(job.Path("../job.json")), "12", problem, "torch", 100)
except job.NotMeasured:
    level, name = {PROBLEM!r}.split("/")
    json.dump({{level: {{name: measure_ref_program_time(name, problem)}}}}, open("outage", "w"), indent=2)
"""
    run_adapter(command(checkout), PUBLISHED, checkout.parent)
    subprocess.run([PYTHON, "-c", script], cwd=checkout, env=os.environ | NO_GPU, check=True)
    record("baseline-outage.json", (checkout / "outage").read_bytes() + b"\n")
    assert list(json.loads((checkout / "outage").read_bytes())["level1"].values()) == [None]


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


@needs_gpu
def test_a_right_kernel_is_verified(checkout):
    kernel = RIGHT if GPU is CPU else TRITON
    first = run_adapter(command(checkout), kernel_run(checkout, kernel), checkout.parent)
    record("kernel-first.json", first.result)
    lane = Lane(checkout.parent, kernel_run(checkout, kernel, json.loads(first.result)["12"][0]["runtime"]))
    lane.request(0.25)
    lane.work(command(checkout))
    record("kernel-passed.json", lane.output)
    assert lane.level == "verified"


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
