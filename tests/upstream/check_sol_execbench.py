"""The adapter against the real SOL-ExecBench. Checks that need a GPU skip without one. No clock is ever locked.

KILEDGER_TEST_SOL_EXECBENCH=CHECKOUT KILEDGER_TEST_SOL_EXECBENCH_PYTHON=INTERPRETER \
    python -m pytest --noconftest tests/upstream/check_sol_execbench.py
"""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.support import trace_jobs as t

UPSTREAM = Path(os.environ["KILEDGER_TEST_SOL_EXECBENCH"]).absolute()
PYTHON = os.environ["KILEDGER_TEST_SOL_EXECBENCH_PYTHON"]
needs_gpu = pytest.mark.skipif(not t.has_gpu(PYTHON), reason="no GPU")

ON_CPU = Path(__file__).with_name("on_cpu.py")
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
NO_COMPILER = {"CC": "a-compiler-that-is-not-installed"}


@pytest.fixture(autouse=True)
def checkout(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    monkeypatch.delenv("SOL_EXECBENCH_CLOCKS_LOCKED", raising=False)
    t.git(tmp_path, "clone", UPSTREAM, "checkout")
    t.write_sol_problem(tmp_path / "checkout/data/benchmark/L1" / t.PROBLEM)
    return tmp_path / "checkout"


def adapter(checkout, kernel, job=None, **environment):
    t.write(checkout.parent / "solutions/kernel.json", t.solution(t.SOL, kernel))
    flags = ["--checkout", checkout, "--unlocked-clocks"]
    return t.run_adapter(
        "run_sol_execbench.py", job or t.sol_job(), checkout.parent, *flags, python=PYTHON, **environment
    )


def harness_alone(checkout, kernel, *flags, **environment):
    solution, output = t.write(checkout / "solution.json", t.solution(t.SOL, kernel)), checkout / "traces.jsonl"
    environment["PATH"] = os.pathsep.join([str(Path(PYTHON).parent), os.environ["PATH"]])
    environment["PYTHONPATH"] = os.pathsep.join([str(checkout / "src"), os.environ.get("PYTHONPATH", "")])
    command = [PYTHON, "-m", "sol_execbench.cli.main", f"data/benchmark/L1/{t.PROBLEM}", "--solution", solution]
    subprocess.run([*command, "--output", output, *flags], cwd=checkout, env=os.environ | environment)
    return output.read_text()


def latencies(text):
    return [json.loads(line)["evaluation"]["performance"]["latency_ms"] for line in text.splitlines()]


@needs_gpu
def test_timing_is_the_harness_own(checkout):
    original, answer = harness_alone(checkout, "right"), adapter(checkout, "right")
    t.record("sol_execbench/original.jsonl", original)
    t.record("sol_execbench/pass.jsonl", answer.result)
    print(answer.notes)
    assert answer.statuses == ["PASSED"] * 3
    assert latencies(answer.result) == pytest.approx(latencies(original), rel=0.1)
    assert f"SOL-ExecBench at {t.git(UPSTREAM, 'rev-parse', '--short=12', 'HEAD')}," in answer.notes


@needs_gpu
@pytest.mark.parametrize(("kernel", "status"), [("wrong", "INCORRECT_NUMERICAL"), ("raising", "RUNTIME_ERROR")])
def test_a_kernel_that_fails(checkout, kernel, status):
    answer = adapter(checkout, kernel)
    assert answer.statuses == [status] * 3


@pytest.mark.parametrize(("kernel", "status"), [("wrong", "INCORRECT_NUMERICAL"), ("raising", "RUNTIME_ERROR")])
def test_a_kernel_that_fails_on_the_cpu(checkout, kernel, status):
    """The harness falls back to the CPU, so only the adapter's own check for a GPU is left out."""
    t.write(checkout.parent / "solutions/kernel.json", t.solution(t.SOL, kernel))
    flags = ["--checkout", checkout, "--unlocked-clocks"]
    answer = t.run_adapter(
        ON_CPU, t.sol_job(), checkout.parent, "run_sol_execbench.py", *flags, python=PYTHON, **NO_GPU
    )
    t.record(f"sol_execbench/{kernel}.jsonl", answer.result)
    assert answer.statuses == [status] * 3


@needs_gpu
@pytest.mark.parametrize("example", ["triton/rmsnorm", "pytorch/linear_backward"])
def test_an_example_of_the_repository(checkout, example):
    folder, commit = checkout / "examples" / example, t.git(checkout, "rev-parse", "HEAD")
    workload = json.loads((folder / "workload.jsonl").read_text().splitlines()[1])
    job = t.sol_job()
    job["run"]["metadata"]["name"] = f"sol-trace-example-{workload['uuid'][:8]}"
    name = json.loads((folder / "definition.json").read_text())["name"]
    job["run"]["spec"]["sourceNative"] = {"source": t.SOL, "benchmark": name}
    job["workload"]["spec"] = {"axes": {axis.lower(): size for axis, size in workload["axes"].items()}}
    job["implementation"]["spec"] = {"projectRevision": {"commit": commit}, "callable": {"path": f"examples/{example}"}}
    answer = adapter(checkout, "right", job)
    print(answer.notes, answer.result)
    assert answer.statuses == ["PASSED"]
    assert f"as at commit {commit}" in answer.notes


def test_a_hidden_gpu(checkout):
    assert adapter(checkout, "right", **NO_GPU).reason == "PyTorch finds no GPU"


@needs_gpu
@pytest.mark.parametrize(
    ("kernel", "environment", "reason"),
    [
        ("right", NO_COMPILER, "a-compiler-that-is-not-installed"),
        ("lacking_a_module", {}, "ModuleNotFoundError"),
        ("killed", {}, "wrote no trace"),
    ],
)
def test_a_fault_of_the_machine(checkout, kernel, environment, reason):
    assert reason in adapter(checkout, kernel, **environment).reason


@pytest.mark.parametrize(
    ("outage", "kernel", "flags", "environment"),
    [
        ("no_gpu", "right", [], NO_GPU),
        ("no_module", "lacking_a_module", [], {}),
        ("unlocked_clocks", "right", ["--lock-clocks"], {}),  # the flag asks whether they are locked; it locks nothing
        pytest.param("no_compiler", "right", [], NO_COMPILER, marks=needs_gpu),
    ],
)
def test_the_harness_alone_reports_an_outage_as_a_runtime_error(checkout, outage, kernel, flags, environment):
    traces = harness_alone(checkout, kernel, *flags, **environment)
    t.record(f"sol_execbench/{outage}.jsonl", traces)
    assert [json.loads(line)["evaluation"]["status"] for line in traces.splitlines()] == ["RUNTIME_ERROR"] * 3
