"""The adapter against the real SOL-ExecBench. Checks that need a GPU skip without one; but see `traces_on_cpu`.

    KILEDGER_TEST_SOL_EXECBENCH=CHECKOUT KILEDGER_TEST_SOL_EXECBENCH_PYTHON=INTERPRETER \
        python -m pytest tests/upstream/check_sol_execbench.py

The checkout needs its history, and is left as it is. No clock is ever locked.
"""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.support import trace_jobs as t
from tests.support.adapter_lane import adapter, gpu_of, run_adapter
from tests.upstream.trace_checks import NO_GPU, TraceChecks, evaluations

UPSTREAM = Path(os.environ["KILEDGER_TEST_SOL_EXECBENCH"]).absolute()
PYTHON = os.environ["KILEDGER_TEST_SOL_EXECBENCH_PYTHON"]
PROBLEM = f"data/benchmark/L1/{t.PROBLEM}"


class TestSolExecBench(TraceChecks):
    source, gpu = t.SOL, gpu_of(PYTHON)

    @pytest.fixture(autouse=True)
    def _checkout(self, tmp_path, monkeypatch):
        monkeypatch.delenv("SOL_EXECBENCH_CLOCKS_LOCKED", raising=False)
        self.checkout = tmp_path / "checkout"
        t.git(tmp_path, "clone", UPSTREAM, self.checkout)
        t.write_sol_problem(self.checkout / PROBLEM)

    def stage(self, solution, **terms):
        manifests = t.sol_run(**terms)
        t.write_sol_solution(self.folder / "solutions", manifests, solution)
        return manifests

    def command(self):
        flags = ["--checkout", self.checkout, "--solutions", self.folder / "solutions", "--unlocked-clocks"]
        return adapter("sol_execbench", *flags, python=PYTHON)

    def harness_alone(self, solution):
        file, output = t.write(self.folder / "solution.json", solution), self.folder / "traces.jsonl"
        variables = {"PATH": os.pathsep.join([str(Path(PYTHON).parent), os.environ["PATH"]])}
        variables["PYTHONPATH"] = os.pathsep.join([str(self.checkout / "src"), os.environ.get("PYTHONPATH", "")])
        command = [PYTHON, "-m", "sol_execbench.cli.main", PROBLEM, "--solution", file, "--output", output]
        subprocess.run(command, cwd=self.checkout, env=os.environ | variables)
        return output.read_text()

    @pytest.mark.parametrize("example", ["pytorch/linear_backward", "triton/rmsnorm", "cuda_cpp/rmsnorm"])
    def test_an_example_of_the_repository_passes(self, example):
        self.need_gpu(real=not example.startswith("pytorch"))
        folder, commit = self.checkout / "examples" / example, t.git(self.checkout, "rev-parse", "HEAD")
        manifests = t.trace_run(
            json.loads((folder / "workload.jsonl").read_text().splitlines()[1]),
            source=t.SOL,
            problem=json.loads((folder / "definition.json").read_text())["name"],
            implementation={
                "projectRevision": {"commit": commit},
                "callable": {"language": "python", "path": f"examples/{example}"},
            },
        )
        answer = run_adapter(self.command(), manifests, self.folder)
        print(answer.result)
        assert [each["status"] for each in evaluations(answer.result)] == ["PASSED"]
        assert f"the problem and the solution are as at commit {commit}" in answer.notes

    def test_a_run_from_before_cupti_is_told_of_the_change(self):
        manifests = self.stage(self.solution(t.RIGHT), day="2026-04-01")
        notes = run_adapter(self.command(), manifests, self.folder, **NO_GPU).notes
        assert any("timer has changed" in note and "the revision before that is 8d2237d" in note for note in notes)
