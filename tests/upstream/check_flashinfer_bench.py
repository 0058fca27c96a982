"""The adapter against the real FlashInfer-Bench. Checks that need a GPU skip without one; but see `traces_on_cpu`.

    KILEDGER_TEST_FLASHINFER_BENCH=CHECKOUT KILEDGER_TEST_FLASHINFER_BENCH_PYTHON=INTERPRETER \
        python -m pytest tests/upstream/check_flashinfer_bench.py

The checkout is left as it is.
"""

import os
import subprocess
from pathlib import Path

import pytest

from tests.support import trace_jobs as t
from tests.support.adapter_lane import adapter, gpu_of, run_adapter
from tests.upstream.trace_checks import NO_GPU, TraceChecks

UPSTREAM = Path(os.environ["KILEDGER_TEST_FLASHINFER_BENCH"]).absolute()
PYTHON = os.environ["KILEDGER_TEST_FLASHINFER_BENCH_PYTHON"]

CUDA = """#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/function.h>

__global__ void add(const float* x, const float* y, float* total) {
    int at = blockIdx.x * 256 + threadIdx.x;
    total[at] = x[at] + 2 * y[at];
}
void launch(tvm::ffi::TensorView x, tvm::ffi::TensorView y, tvm::ffi::TensorView total) {
    add<<<x.numel() / 256, 256>>>((float*)x.data_ptr(), (float*)y.data_ptr(), (float*)total.data_ptr());
}
TVM_FFI_DLL_EXPORT_TYPED_FUNC(run, launch);
"""


class TestFlashInferBench(TraceChecks):
    source, gpu = t.FLASHINFER, gpu_of(PYTHON)

    @pytest.fixture(autouse=True)
    def _dataset(self, tmp_path, monkeypatch):
        self.dataset = tmp_path / "flashinfer-trace"
        monkeypatch.setenv("FIB_CACHE_PATH", str(tmp_path / "builds"))
        monkeypatch.setenv("PYTHONPATH", str(UPSTREAM), prepend=os.pathsep)
        yield
        assert not (self.dataset.exists() and t.git(self.dataset, "status", "--porcelain"))

    def stage(self, solution, workload=t.WORKLOADS[-1], **terms):
        commit = t.write_flashinfer_dataset(self.dataset, solution, workloads=[*t.WORKLOADS[:-1], workload])
        return t.trace_run(workload, implementation=t.code_at(commit, solution["sources"][0]["content"]), **terms)

    def command(self):
        return adapter("flashinfer_bench", "--dataset", self.dataset, python=PYTHON)

    def harness_alone(self, solution):
        t.write_flashinfer_dataset(self.folder / "alone", solution, workloads=t.WORKLOADS[-1:])
        command = [PYTHON, "-m", "flashinfer_bench", "run", "--local", self.folder / "alone"]
        subprocess.run(command, check=True)
        (traces,) = self.folder.glob("alone/traces/**/*.jsonl")
        return traces.read_text()

    def test_a_kernel_builds_with_nvcc_in_its_scratch_folder(self):
        self.need_gpu(real=True)
        self.assert_passes(self.solution(CUDA, file="main.cu", language="cuda", destination_passing_style=True))

    def test_an_input_from_a_file_reaches_the_kernel_and_is_named(self):
        self.need_gpu()
        self.dataset.mkdir()
        save = "import safetensors.torch as st, torch; st.save_file({'x': torch.randn(16, 4096)}, 'x.safetensors')"
        subprocess.run([PYTHON, "-c", save], cwd=self.dataset, check=True)
        stored = {"x": {"type": "safetensors", "path": "./x.safetensors", "tensor_key": "x"}, "y": {"type": "random"}}
        lane = self.assert_passes(self.solution(t.RIGHT), workload=t.WORKLOADS[-1] | {"inputs": stored})
        assert "do not vary with the referee's seed: x" in lane.signed["metadata"]["description"]

    def test_a_run_from_before_cupti_is_told_of_the_change(self):
        manifests = self.stage(self.solution(t.RIGHT), day="2026-02-01")
        notes = run_adapter(self.command(), manifests, self.folder, **NO_GPU).notes
        assert any(note.startswith("the run predates commit 0cd5b6e1") for note in notes)
