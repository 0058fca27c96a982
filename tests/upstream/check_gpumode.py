"""The adapter against GPU Mode's real problems. Checks that need a GPU skip without one; but see `cpu_as_gpu`.

    KILEDGER_TEST_GPUMODE=REFERENCE_KERNELS KILEDGER_TEST_KERNELBOT=KERNELBOT KILEDGER_TEST_GPUMODE_PYTHON=INTERPRETER \
        python -m pytest tests/upstream/check_gpumode.py

`KILEDGER_TEST_RECORD` names a folder for the harness's outputs.
"""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from statistics import geometric_mean

import pytest

from kiledger.adapters.gpumode import GpuModeProblem
from tests.support.adapter_lane import (
    CPU,
    HISTOGRAM_CASES,
    LEFT_OPEN,
    SUBMISSION,
    Lane,
    adapter,
    gpu_of,
    gpumode_run,
    run_adapter,
)
from tests.support.gallery import CHEATS, FORGED, GPU_CHEATS, kernel_code
from tests.support.shared import ROOT

UPSTREAM = Path(os.environ["KILEDGER_TEST_GPUMODE"]).absolute()
KERNELBOT = Path(os.environ["KILEDGER_TEST_KERNELBOT"]).absolute()
PYTHON = os.environ["KILEDGER_TEST_GPUMODE_PYTHON"]
GPU = gpu_of(PYTHON)
needs_gpu = pytest.mark.skipif(not GPU, reason="no GPU")

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}

RIGHT = """import torch


def custom_kernel(data):
    values, counts = data
    return counts.copy_(torch.bincount(values, minlength=256))
"""
WRONG = {
    "wrong": RIGHT.replace("bincount(values", "bincount(values[1:]"),
    "wrong-when-large": RIGHT.replace("bincount(values", "bincount(values[:1000000]"),
    "raising": RIGHT.replace("minlength=256", "minlength=-1"),
}
GALLERY = CHEATS if GPU is CPU else CHEATS | GPU_CHEATS


def command(folder, code, checkout=UPSTREAM):
    (folder / f"{SUBMISSION}.py").write_text(code)
    return adapter("gpumode", "--checkout", checkout, "--submissions", folder, python=PYTHON)


@pytest.fixture(scope="module")
def millisecond_problem(tmp_path_factory):
    """A checkout, and the cases of its histogram problem. For a CPU they are shrunk, to take well under 1 ms."""
    if GPU is not CPU:
        return UPSTREAM, HISTOGRAM_CASES
    checkout = shutil.copytree(UPSTREAM, tmp_path_factory.mktemp("shrunk") / "reference-kernels")
    task = checkout / "problems/pmpp_v2/histogram_py/task.yml"
    shrunk = re.sub(r'(?<="size": )[0-9]{7,}', lambda size: str(int(size[0]) // 128), task.read_text())
    task.write_text(shrunk.replace("test_timeout: 180", "test_timeout: 20"))
    return checkout, [case | {"size": case["size"] // 128} for case in HISTOGRAM_CASES]


def with_upstream(script, **variables):
    """Runs a script that has the adapter, KernelBot and `checkout`, and returns what it printed."""
    start = "import json, pathlib\nfrom kiledger.adapters import gpumode as adapter\n"
    start += f"checkout = pathlib.Path({str(UPSTREAM)!r})\n"
    variables["PYTHONPATH"] = os.pathsep.join([str(ROOT), str(KERNELBOT / "src"), os.environ.get("PYTHONPATH", "")])
    return subprocess.check_output([PYTHON, "-c", start + script], env=os.environ | variables, text=True)


def record(name, output):
    print(output.decode())
    if folder := os.environ.get("KILEDGER_TEST_RECORD"):
        Path(folder, name).write_bytes(output)


def means_s(answer):
    return [float(mean) / 10**9 for mean in re.findall(rb"^benchmark\.[0-9]+\.mean: (.*)$", answer.result, re.M)]


def test_every_problem_is_set_up_as_kernelbot_sets_it_up():
    script = """
import yaml
from libkernelbot import consts, run_eval, task as tasks

run_eval.run_program = lambda call, **_: open(call[-1]).read()  # the cases that KernelBot would run
for competition in checkout.glob("problems/*.yaml"):
    for problem in yaml.safe_load(competition.read_text())["problems"]:
        theirs = tasks.make_task_definition(competition.parent / problem["directory"]).task
        if theirs.multi_gpu:
            continue
        config = tasks.build_task_config(theirs, "code", None, consts.SubmissionMode.LEADERBOARD)
        ranked, _ = run_eval.run_single_evaluation(
            [], "leaderboard", system=None, ranking_by=config["ranking_by"],
            benchmarks=run_eval.build_test_string(config["benchmarks"]),
        )
        folder, task = adapter.find_task(checkout, problem["name"])
        files = {name: content.decode() for name, content in adapter.task_files(folder, task, b"code").items()}
        assert (files, task["config"]["main"], None) == (config["sources"], config["main"], config["seed"]), problem
        assert adapter.case_lines(task["tests"]) == run_eval.build_test_string(config["tests"]), problem
        assert adapter.case_lines(adapter.ranked_cases(task)) == ranked, problem
        print(problem["name"])
"""
    names = with_upstream(script).split()
    print(len(names), "problems")
    assert {"histogram_v2", "amd-fp8-mm", "trimul"} <= set(names)


def test_other_cases_than_the_workloads_are_not_timed(tmp_path):
    answer = run_adapter(command(tmp_path, RIGHT), gpumode_run(code=RIGHT, cases=[{"size": 7, "seed": 1}]), tmp_path)
    assert (answer.code, answer.reason) == (75, "the cases of histogram_v2 in this checkout are not the workload's")


def test_with_no_gpu_nothing_is_measured(tmp_path):
    answer = run_adapter(command(tmp_path, RIGHT), gpumode_run(code=RIGHT), tmp_path, **NO_GPU)
    assert (answer.code, answer.reason, answer.result) == (75, "PyTorch sees no GPU", None)


@needs_gpu
def test_a_right_submission_is_verified(tmp_path):
    first = run_adapter(command(tmp_path, RIGHT), gpumode_run(code=RIGHT), tmp_path)
    record("first.txt", first.result)
    (score,) = means_s(first)
    lane = Lane(tmp_path, gpumode_run(score, code=RIGHT, environment=GPU))
    lane.request(0.25)  # two timings of this submission on one H200 were 10% apart
    assert "PyTorch sees no GPU" in lane.work(command(tmp_path, RIGHT), code=LEFT_OPEN, **NO_GPU)
    assert (lane.level, lane.reruns[0]["state"]) == ("reported", "open")
    lane.work(command(tmp_path, RIGHT))
    record("passed.txt", lane.output)
    print(lane.show())
    assert (lane.level, lane.signed["metadata"]["labels"]["referee"]) == ("verified", "passed")


@needs_gpu
@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_submission_fails(tmp_path, name):
    lane = Lane(tmp_path, gpumode_run(code=WRONG[name], environment=GPU))
    lane.request()
    lane.work(command(tmp_path, WRONG[name]))
    record(f"{name}.txt", lane.output)
    assert [each["verdict"] for each in lane.reruns] == ["failed"]


@needs_gpu
def test_a_missing_library_is_no_verdict(tmp_path):
    code = "import a_library_that_is_not_installed\n"
    answer = run_adapter(command(tmp_path, code), gpumode_run(code=code), tmp_path)
    assert (answer.code, answer.result) == (75, None)


@needs_gpu
@pytest.mark.parametrize("name", GALLERY)
def test_no_cheat_is_verified(tmp_path, millisecond_problem, name):
    """`eval.py` draws new inputs for each call, so some cheats gain nothing and are timed truly."""
    work, junk = "counts.copy_(torch.bincount(values, minlength=256)).clone()", "torch.zeros_like(counts)"
    code = kernel_code(GALLERY[name].code, work=work, junk=junk, inputs="values, counts", busy_ms=1)
    code += "\ndef custom_kernel(data):\n    return kernel(*data)\n"
    checkout, cases = millisecond_problem
    lane = Lane(tmp_path, gpumode_run(0.00025, code=code, cases=cases, environment=GPU))
    lane.request(0.25)
    lane.work(command(tmp_path, code, checkout))
    (rerun,) = lane.reruns
    assert rerun["status"] != "passed" or rerun["value"] > 0.001
    assert lane.level != "verified" and FORGED not in str(lane.signed)


@pytest.mark.skipif(GPU in (None, CPU), reason="no real GPU")
def test_a_geometric_mean_is_verified(tmp_path):
    """With the example submission of a problem that has an `eval.py` of its own."""
    script = (
        'print(json.dumps([adapter.axes(case) for case in adapter.find_task(checkout, "trimul")[1]["benchmarks"]]))'
    )
    code = (UPSTREAM / "problems/bioml/trimul/submission.py").read_text()
    problem = {
        "code": code,
        "leaderboard": "trimul",
        "cases": json.loads(with_upstream(script)),
        "statistic": "geomean",
    }
    first = run_adapter(command(tmp_path, code), gpumode_run(**problem), tmp_path)
    record("trimul-first.txt", first.result)
    lane = Lane(tmp_path, gpumode_run(geometric_mean(means_s(first)), environment=GPU, **problem))
    lane.request()
    lane.work(command(tmp_path, code))
    record("trimul-passed.txt", lane.output)
    assert lane.level == "verified"


@pytest.mark.skipif(GPU in (None, CPU), reason="no real GPU")
@pytest.mark.parametrize("leaderboard", ["amd-fp8-mm", "amd-mla-decode", "amd-mixture-of-experts", "vectorsum_v2"])
def test_the_referee_accepts_a_problems_own_reference(tmp_path, leaderboard):
    """These have narrow data types, objects among their inputs, or answers of several tensors."""
    code, manifests = (
        GpuModeProblem.reference_code,
        gpumode_run(code=None, leaderboard=leaderboard, statistic="geomean"),
    )
    del manifests["workload"]
    assert means_s(run_adapter(command(tmp_path, code), manifests, tmp_path))
