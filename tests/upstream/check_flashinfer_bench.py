"""The adapter against the real FlashInfer-Bench. Checks that need a GPU skip without one.

KILEDGER_TEST_FLASHINFER_BENCH=CHECKOUT KILEDGER_TEST_FLASHINFER_BENCH_PYTHON=INTERPRETER \
    python -m pytest --noconftest tests/upstream/check_flashinfer_bench.py
"""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.support import trace_jobs as t

UPSTREAM = Path(os.environ["KILEDGER_TEST_FLASHINFER_BENCH"]).absolute()
PYTHON = os.environ["KILEDGER_TEST_FLASHINFER_BENCH_PYTHON"]
needs_gpu = pytest.mark.skipif(not t.has_gpu(PYTHON), reason="no GPU")

ON_CPU = Path(__file__).with_name("on_cpu.py")

# Each outage's kernel, its environment, and the adapter's reason.
OUTAGES = {
    "no_compiler": ("right", {"CC": "a-compiler-that-is-not-installed"}, "a-compiler-that-is-not-installed"),
    "no_module": ("lacking_a_module", {}, "ModuleNotFoundError"),
    "dead_worker": ("killed", {}, "Connection error during evaluation"),
}


@pytest.fixture(autouse=True)
def _own_caches(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    monkeypatch.setenv("FIB_CACHE_PATH", str(tmp_path / "builds"))
    monkeypatch.setenv("PYTHONPATH", str(UPSTREAM), prepend=os.pathsep)


def adapter(folder, kernel, **environment):
    job = t.flashinfer_job(kernel, t.write_flashinfer_dataset(folder / "flashinfer-trace", kernel))
    answer = t.run_adapter("run_flashinfer_bench.py", job, folder, python=PYTHON, **environment)
    assert not t.git(folder / "flashinfer-trace", "status", "--porcelain")
    return answer


def harness_alone(folder, kernel, **environment):
    t.write_flashinfer_dataset(folder / "alone", kernel, t.WORKLOADS[-1:])
    command = [PYTHON, "-m", "flashinfer_bench", "run", "--local", folder / "alone"]
    subprocess.run(command, env=os.environ | environment, check=True)
    (traces,) = folder.glob("alone/traces/**/*.jsonl")
    return traces.read_text()


def latency(text):
    return json.loads(text)["evaluation"]["performance"]["latency_ms"]


@needs_gpu
def test_timing_is_the_harness_own(tmp_path):
    original, answer = harness_alone(tmp_path, "right"), adapter(tmp_path, "right")
    t.record("flashinfer_bench/original.jsonl", original)
    t.record("flashinfer_bench/pass.jsonl", answer.result)
    print(answer.notes)
    assert answer.statuses == ["PASSED"]
    assert answer.traces[0]["workload"]["uuid"] == t.WORKLOADS[-1]["uuid"]
    assert latency(answer.result) == pytest.approx(latency(original), rel=0.1)
    assert f" at {t.git(UPSTREAM, 'rev-parse', '--short=12', 'HEAD')}" in answer.notes


@needs_gpu
@pytest.mark.parametrize(("kernel", "status"), [("wrong", "INCORRECT_NUMERICAL"), ("raising", "RUNTIME_ERROR")])
def test_a_kernel_that_fails(tmp_path, kernel, status):
    answer = adapter(tmp_path, kernel)
    assert answer.statuses == [status]


@pytest.mark.parametrize(
    ("name", "kernel", "outcome"),
    [
        ("wrong", "wrong", "INCORRECT_NUMERICAL"),
        ("raising", "raising", "RUNTIME_ERROR"),
        ("no_gpu", "right", "0 active drivers"),
        ("no_gpu_to_time", "plain", "no evidence against the kernel"),
        ("no_module", "lacking_a_module", "ModuleNotFoundError"),
        ("dead_worker", "killed", "Connection error during evaluation"),
    ],
)
def test_the_harness_worker_on_the_cpu(tmp_path, name, kernel, outcome):
    job = t.flashinfer_job(kernel, t.write_flashinfer_dataset(tmp_path / "flashinfer-trace", kernel))
    answer = t.run_adapter(ON_CPU, job, tmp_path, "run_flashinfer_bench.py", python=PYTHON, CUDA_VISIBLE_DEVICES="")
    t.record(f"flashinfer_bench/{name}.jsonl", (tmp_path / "unfiltered.jsonl").read_text())
    assert outcome in (answer.statuses if name == kernel else answer.reason)


def test_a_hidden_gpu(tmp_path):
    assert adapter(tmp_path, "right", CUDA_VISIBLE_DEVICES="").reason == "PyTorch finds no GPU"


@needs_gpu
@pytest.mark.parametrize("outage", OUTAGES)
def test_a_fault_of_the_machine(tmp_path, outage):
    kernel, environment, reason = OUTAGES[outage]
    assert reason in adapter(tmp_path, kernel, **environment).reason


@needs_gpu
@pytest.mark.parametrize("outage", OUTAGES)
def test_the_harness_alone_reports_an_outage_as_a_runtime_error(tmp_path, outage):
    kernel, environment, _ = OUTAGES[outage]
    trace = harness_alone(tmp_path, kernel, **environment)
    assert json.loads(trace)["evaluation"]["status"] == "RUNTIME_ERROR"
