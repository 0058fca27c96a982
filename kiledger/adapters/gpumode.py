"""The adapter for GPU Mode's `eval.py`. It was written against gpu-mode/reference-kernels f83cb92.

It repeats a ranked submission as gpu-mode/kernelbot 4bdd839 makes one: the problem's tests, then `leaderboard` mode,
both with a secret seed.
"""

import argparse
import importlib
import json
import os
import re
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final

from kiledger.adapters.job import Job, NotMeasured, Parser, answer
from kiledger.adapters.problem import Doubt, Failure, Problem, Report, Timing

Case = dict[str, Any]

SUBMISSION: Final = "@SUBMISSION@"  # stands in a task's list of files
_LOG_CHARACTERS: Final = 8000
# `eval.py` waits for ever if a kernel ends its worker. So it gets KernelBot's time, and more for a slower compiler.
_DEFAULT_TIMEOUT_S: Final = 180
_TIMEOUT_FACTOR: Final = 3


def measure(job: Job, arguments: argparse.Namespace) -> None:
    native = job.source_native("gpumode-kernelbot")
    named = re.fullmatch(r"submission/([0-9]+)", native.get("externalId", ""))
    if not named:
        raise NotMeasured("the run's externalId is not submission/NUMBER")
    if job.spec("protocol")["measurement"]["primaryStatistic"] not in ("mean", "geomean", "unspecified"):
        raise NotMeasured("eval.py gives each case's mean, and the run's protocol asks for another statistic")
    submission = job.kernel(
        "the submission", arguments.submissions and arguments.submissions / f"{named[1]}.py", "--submissions"
    )
    job.check_harness("reference-kernels", arguments.checkout)
    leaderboard = native["benchmark"].partition("/")[0]  # a run of one case adds that case's place
    folder, task = find_task(arguments.checkout, leaderboard)
    check_cases(job, leaderboard, task)
    (timer,) = (file["source"] for file in task["files"] if file["name"] == task["config"]["main"])
    job.note_timer_changes("eval.py", arguments.checkout, [str((folder / timer).resolve())])
    problem = GpuModeProblem(task, folder.resolve(), secrets.randbits(31))
    job.readable.append(arguments.checkout.resolve() / "problems")

    from kiledger.adapters.referee import judge, require_gpu  # PyTorch is slow to import, so the checks come first

    require_gpu(job)
    with tempfile.TemporaryDirectory() as scratch:
        problem.stage(Path(scratch), "")  # the problem's own files, without the submission
        sys.path.insert(0, scratch)
        if not hasattr(importlib.import_module("reference"), "ref_kernel"):
            raise NotMeasured(f"{leaderboard} has no `ref_kernel`, so the referee cannot judge its submissions")
        own = [case for case, given in enumerate(ranked_cases(task)) if axes(given) == job.spec("workload").get("axes")]
        job.note(f"eval.py ran the {len(task['tests'])} tests of {leaderboard} first, and had a secret seed")
        judge(job, problem, submission.decode(), scored=own)


def find_task(checkout: Path, leaderboard: str) -> tuple[Path, dict[str, Any]]:
    """Each competition's file maps its leaderboards to folders, and each of those has a `task.yml`."""
    import yaml

    for competition in sorted(checkout.glob("problems/*.yaml")):
        for problem in yaml.safe_load(competition.read_bytes())["problems"]:
            if problem["name"] == leaderboard:
                folder = competition.parent / problem["directory"]
                task = yaml.safe_load((folder / "task.yml").read_bytes())
                if task["lang"] != "py" or task.get("multi_gpu"):
                    raise NotMeasured(f"{leaderboard} is not a Python problem for one GPU")
                return folder, task
    raise NotMeasured(f"the checkout has no leaderboard {leaderboard}")


def task_files(folder: Path, task: dict[str, Any], submission: bytes) -> dict[str, bytes]:
    return {
        file["name"]: submission if file["source"] == SUBMISSION else (folder / file["source"]).read_bytes()
        for file in task["files"]
    }


def ranked_cases(task: dict[str, Any]) -> list[Case]:
    cases: list[Case] = task["benchmarks"]
    return cases[-1:] if task.get("ranking_by", "last") == "last" else cases


def check_cases(job: Job, leaderboard: str, task: dict[str, Any]) -> None:
    """The manifests have no digest of a problem, but they do state its cases, and upstream has changed some."""
    workload = job.spec("workload")
    if not workload:
        job.note("the ledger lacks the workload, so the problem's cases were not checked")
        return
    if "cases" in workload:
        same = [case["axes"] for case in workload["cases"]] == [axes(case) for case in task["benchmarks"]]
    else:
        same = workload["axes"] in [axes(case) for case in ranked_cases(task)]
    if not same:
        raise NotMeasured(f"the cases of {leaderboard} in this checkout are not the workload's")
    job.note(f"{leaderboard} has the workload's cases")


def axes(case: Case) -> dict[str, int]:
    return {name.lower(): value for name, value in case.items() if type(value) is int}


def case_lines(cases: list[Case]) -> str:
    return "".join("; ".join(f"{name}: {value}" for name, value in case.items()) + "\n" for case in cases)


@dataclass(frozen=True)
class GpuModeProblem(Problem):
    task: dict[str, Any]
    folder: Path
    # `eval.py` mixes this with each case's own seed.
    secret_seed: int

    reference_code = "from reference import ref_kernel as custom_kernel\n"

    @property
    def case_count(self) -> int:
        return len(ranked_cases(self.task))

    def draw(self, case: int, seed: int) -> tuple[Any, ...]:
        import torch

        torch.manual_seed(seed)
        given = ranked_cases(self.task)[case]
        return (sys.modules["reference"].generate_input(**given | ({"seed": seed} if "seed" in given else {})),)

    def reference(self, case: int, inputs: tuple[Any, ...]) -> Any:
        return sys.modules["reference"].ref_kernel(*inputs)

    def accepts(self, case: int, inputs: tuple[Any, ...], answer: Any) -> bool:
        # Newer problems return whether it is right and a message. Older ones return only a message, if it is wrong.
        outcome = sys.modules["reference"].check_implementation(*inputs, answer)
        return bool(outcome[0]) if isinstance(outcome, tuple) else not outcome

    def read_report(self, output: str) -> Report:
        stages = json.loads(output)
        if stages.get("timedOut"):
            raise Doubt(f"eval.py did not finish in {_TIMEOUT_FACTOR} times the problem's time limit")
        tests = _passed_stage(stages["test"], stages["log"])
        if not all(f"test.{case}.status" in tests for case in range(len(self.task["tests"]))):
            raise Doubt("eval.py says that the tests passed, but it did not run them all")
        ranked = _passed_stage(stages["leaderboard"], stages["log"])
        return Report([_timing(ranked, case) for case in range(self.case_count)])

    def write_result(self, report: Report) -> str:
        lines: dict[str, object] = {"benchmark-count": self.case_count}
        for case, (given, timing) in enumerate(zip(ranked_cases(self.task), report.timings, strict=True)):
            members = {"spec": case_lines([given]).strip(), "runs": timing.calls, "mean": timing.mean_ns}
            members |= {"std": timing.deviation_ns, "best": timing.lowest_ns, "worst": timing.highest_ns}
            lines |= {f"benchmark.{case}.{name}": value for name, value in members.items() if value is not None}
        return "".join(f"{key}: {value}\n" for key, value in (lines | {"check": "pass"}).items())

    def run_harness(self, code: str) -> str:
        self.stage(Path.cwd(), code)
        stages = {"test": "", "leaderboard": "", "log": ""}
        try:
            stages["test"], stages["log"] = self._evaluate("test", self.task["tests"], "test_timeout")
            if stages["test"].endswith("check: pass\n"):
                cases = ranked_cases(self.task)
                stages["leaderboard"], stages["log"] = self._evaluate("leaderboard", cases, "ranked_timeout")
        except subprocess.TimeoutExpired:
            return json.dumps({"timedOut": True})
        return json.dumps(stages)

    def load(self, code: str) -> Callable[..., Any]:
        self.stage(Path.cwd(), code)
        kernel: Callable[..., Any] = importlib.import_module("submission").custom_kernel
        return kernel

    def prepare(self) -> None:
        # Some problems' inputs are objects of classes in `reference.py`.
        self.stage(Path.cwd(), "")
        sys.path.insert(0, str(Path.cwd()))

    def stage(self, folder: Path, code: str) -> None:
        for name, content in task_files(self.folder, self.task, code.encode()).items():
            (folder / name).write_bytes(content)

    def _evaluate(self, mode: str, cases: list[Case], limit: str) -> tuple[str, str]:
        """What `eval.py` wrote to POPCORN_FD, and its last errors. `limit` is the task's name for its time limit."""
        Path("cases.txt").write_text(case_lines(cases), encoding="utf-8")
        with tempfile.TemporaryFile("w+", errors="replace") as lines:
            done = subprocess.run(
                [sys.executable, self.task["config"]["main"], mode, "cases.txt"],
                env=os.environ | {"POPCORN_FD": str(lines.fileno()), "POPCORN_SEED": str(self.secret_seed)},
                pass_fds=[lines.fileno()],
                stderr=subprocess.PIPE,
                errors="replace",
                timeout=_TIMEOUT_FACTOR * self.task.get(limit, _DEFAULT_TIMEOUT_S),
            )
            sys.stderr.write(done.stderr)
            lines.seek(0)
            return lines.read(), done.stderr[-_LOG_CHARACTERS:]


def _passed_stage(lines: str, log: str) -> dict[str, str]:
    """The `key: value` lines of one run of `eval.py`, provided that they show a pass."""
    pairs = re.findall(r"^(check|(?:test|benchmark)[\w.-]+): (.*)$", lines, re.MULTILINE)
    keys = dict(pairs)
    if len(keys) < len(pairs):
        raise Doubt("eval.py's lines contradict each other, since one of them is given twice")
    if any(key.endswith(".status") and value == "fail" for key, value in pairs):
        raise Failure("incorrect_numerical", "eval.py found it wrong", lines)
    if keys.get("check") != "pass":
        raise Failure("runtime_error", "eval.py stopped before it reached a verdict", f"{lines}\n{log}")
    return keys


def _timing(keys: dict[str, str], case: int) -> Timing:
    if f"benchmark.{case}.mean" not in keys:
        raise Doubt("eval.py did not time every case")
    stated = (keys.get(f"benchmark.{case}.{name}") for name in ("best", "worst", "std", "runs"))
    lowest, highest, deviation, calls = (None if text is None else float(text) for text in stated)
    return Timing(float(keys[f"benchmark.{case}.mean"]), lowest, highest, deviation, int(calls) if calls else None)


def main() -> None:
    parser = Parser(prog="kiledger adapter gpumode", description="Answers a rerun request with GPU Mode's eval.py.")
    parser.add_argument("--checkout", type=Path, required=True, help="a clone of gpu-mode/reference-kernels")
    parser.add_argument("--submissions", type=Path, help="for code that the ledger lacks: a folder of SUBMISSION_ID.py")
    answer(parser, measure)
