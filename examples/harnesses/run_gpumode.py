"""Answers a rerun request with GPU Mode's `eval.py`. Written against gpu-mode/reference-kernels f83cb92.

    kiledger rerun work --environment h100.json \\
        --exec "python run_gpumode.py --checkout reference-kernels --submissions submissions"

It repeats a ranked submission as gpu-mode/kernelbot 4bdd839 makes one: the problem's tests, then `leaderboard` mode.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, Final

from job import Job, NotMeasured, Parser, answer, read_code

Case = dict[str, Any]

SUBMISSION: Final = "@SUBMISSION@"  # stands in a task's list of files


def measure(job: Job, arguments: argparse.Namespace) -> None:
    native = job.source_native("gpumode-kernelbot")
    named = re.fullmatch(r"submission/([0-9]+)", native.get("externalId", ""))
    if not named:
        raise NotMeasured("the run's externalId is not submission/NUMBER")
    if job.spec("protocol")["measurement"]["primaryStatistic"] not in ("mean", "geomean", "unspecified"):
        raise NotMeasured("eval.py gives each case's mean, and the run's protocol asks for another statistic")
    submission = read_code(arguments.submissions / f"{named[1]}.py", "the submission")
    job.check_code("the submission", submission)
    job.check_harness("reference-kernels", arguments.checkout)

    leaderboard = native["benchmark"].partition("/")[0]  # a run of one case adds that case's place
    folder, task = find_task(arguments.checkout, leaderboard)
    check_cases(job, leaderboard, task)
    require_gpu(job)
    with tempfile.TemporaryDirectory() as scratch:
        stage = Path(scratch)
        for name, content in task_files(folder, task, submission).items():
            (stage / name).write_bytes(content)
        lines = evaluate(stage, task, "test", task["tests"])
        if verdict(lines) == b"pass":
            job.note(f"it passed the {len(task['tests'])} tests of {leaderboard}")
            lines = evaluate(stage, task, "leaderboard", ranked_cases(task))
    job.result.write_bytes(lines)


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


def require_gpu(job: Job) -> None:
    import torch

    if not torch.cuda.is_available():
        raise NotMeasured("PyTorch sees no GPU")
    job.note(f"torch {torch.__version__} on {torch.cuda.get_device_name()}")  # eval.py names neither


def case_lines(cases: list[Case]) -> str:
    return "".join("; ".join(f"{name}: {value}" for name, value in case.items()) + "\n" for case in cases)


def evaluate(stage: Path, task: dict[str, Any], mode: str, cases: list[Case]) -> bytes:
    """What the harness wrote to POPCORN_FD. It has no time limit of its own: the runner's holds."""
    (stage / "cases.txt").write_text(case_lines(cases), encoding="utf-8")
    with tempfile.TemporaryFile() as output:
        done = subprocess.run(
            [sys.executable, task["config"]["main"], mode, "cases.txt"],
            cwd=stage,
            env=os.environ | {"POPCORN_FD": str(output.fileno())},
            pass_fds=[output.fileno()],
        )
        output.seek(0)
        lines = output.read()
    # An exception ends eval.py in the same way whether the submission, the reference or the machine raised it.
    if verdict(lines) is None:
        raise NotMeasured(f"eval.py exited with {done.returncode} in {mode} mode, before it reached a verdict")
    return lines


def verdict(lines: bytes) -> bytes | None:
    found = re.findall(rb"^check: (pass|fail)$", lines, re.MULTILINE)
    return found[-1] if found else None


if __name__ == "__main__":
    parser = Parser(description="Answers a rerun request with GPU Mode's eval.py.")
    parser.add_argument("--checkout", type=Path, required=True, help="a clone of gpu-mode/reference-kernels")
    parser.add_argument("--submissions", type=Path, required=True, help="a folder of <submission id>.py files")
    answer(parser, measure)
