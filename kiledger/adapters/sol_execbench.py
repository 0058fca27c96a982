"""Rerun a SOL-ExecBench run, for `kiledger rerun work --exec`. Written against NVIDIA/SOL-ExecBench 8d2237d.

The leaderboard publishes neither code nor digests, so the operator supplies each submission's solution file, and the
result says that it could not be checked. One of the repository's own examples is held to its commit.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Final

from job import Job, NotMeasured, Parser, answer, digest, read_code
from traces import Json, check_commit, check_protocol, entry_source, fits, last_line, own_workload, write_traces

KERNEL_CALL: Final = "User function failed"


def measure(job: Job, arguments: argparse.Namespace) -> None:
    name, checkout = job.source_native("sol-execbench")["benchmark"], arguments.checkout.absolute()
    check_protocol(job, "sol-execbench")
    if job.spec("implementation").get("callable", {}).get("path", "").startswith("examples/"):
        problem, solution = find_example(job, checkout)
    else:
        problem, solution = find_submission(job, name, checkout, arguments.solutions)
    definition = json.loads(read_code(problem / "definition.json", "the problem"))
    if {definition["name"], json.loads(solution)["definition"]} != {name}:
        raise NotMeasured(f"the solution or its definition is not of {name}")
    listed = read_code(problem / "workload.jsonl", "the problem's workloads").splitlines()
    workloads = choose_workloads(job, definition, [json.loads(line) for line in listed if line.strip()])

    job.check_harness("SOL-ExecBench", checkout)
    check_machine(job, allow_unlocked=arguments.unlocked_clocks)
    traces = evaluate(job, checkout, problem, workloads, solution)
    write_traces(job, traces, cases=len(workloads), kernel_call=KERNEL_CALL)


def find_example(job: Job, checkout: Path) -> tuple[Path, bytes]:
    implementation = job.spec("implementation")
    problem, commit = checkout / implementation["callable"]["path"], implementation["projectRevision"]["commit"]
    solution = min(problem.glob("solution*.json"), default=problem / "solution.json")
    for file in (problem / "definition.json", problem / "workload.jsonl", solution):
        check_commit(checkout, commit, file)
    job.note(f"the problem and the solution are as at commit {commit}")
    return problem, solution.read_bytes()


def find_submission(job: Job, name: str, checkout: Path, solutions: Path) -> tuple[Path, bytes]:
    problem = next((each for each in checkout.glob("data/benchmark/*/*") if each.name == name), None)
    if problem is None:
        raise NotMeasured(f"the problem is missing: no {name} under {checkout / 'data/benchmark'}")
    file = solutions / f"{job.spec('run')['implementationDigest'].removeprefix('sha256:')}.json"
    solution = read_code(file, "the solution")
    if job.spec("implementation").get("source", {}).get("contentDigest"):
        job.check_code("the solution's entry file", entry_source(json.loads(solution)))
    else:
        job.check_code("the solution", solution)
    found = digest(read_code(problem / "definition.json", "the problem"))
    job.note(f"the manifests state no digest or commit to check the problem against; it is {found}")
    return problem, solution


def choose_workloads(job: Job, definition: Json, workloads: list[Json]) -> list[Json]:
    cases = job.spec("workload").get("cases")
    total = job.source_native("sol-execbench").get("metrics", {}).get("fast_1_total")
    if not cases and not total:
        return [own_workload(job, definition, workloads)]
    if (expected := len(cases) if cases else total) != len(workloads):
        raise NotMeasured(f"the problem has {len(workloads)} cases, but the manifests state {expected}")
    if not cases:
        job.note(f"the ledger lacks the workload, so the problem's {total} cases were only counted")
        return workloads
    unmatched = list(workloads)
    for case in cases:
        workload = next((each for each in unmatched if fits(definition, each, case)), None)
        if workload is None:
            raise NotMeasured(f"the problem lacks a case that the manifests state: {case['axes']}")
        unmatched.remove(workload)
    job.note(f"the problem's {len(cases)} cases have the axes that the manifests state")
    return workloads


def check_machine(job: Job, *, allow_unlocked: bool) -> None:
    # The container's entry point locks the clocks and sets this variable. It is all that `--lock-clocks` looks at.
    locked = os.environ.get("SOL_EXECBENCH_CLOCKS_LOCKED") == "1"
    if not locked and not allow_unlocked:
        raise NotMeasured("the GPU's clocks are not locked; run in SOL-ExecBench's container, or use --unlocked-clocks")
    job.note("the container reports locked clocks" if locked else "the GPU's clocks were not locked")

    import torch

    if not torch.cuda.is_available():  # the harness would go on, with the CPU
        raise NotMeasured("PyTorch finds no GPU")


def evaluate(job: Job, checkout: Path, problem: Path, workloads: list[Json], solution: bytes) -> list[str]:
    if not (checkout / "src/sol_execbench").is_dir():
        raise NotMeasured(f"{checkout} is not a checkout of SOL-ExecBench")
    environment = {"FLASHINFER_TRACE_DIR": str(checkout / "data/flashinfer-trace"), **os.environ, "COLUMNS": "1000"}
    # The harness starts its own steps as plain `python`.
    for variable, first in (("PATH", Path(sys.executable).parent), ("PYTHONPATH", checkout / "src")):
        environment[variable] = os.pathsep.join(filter(None, [str(first), os.environ.get(variable)]))
    limit = str(int(job.document["timeoutSeconds"]) + 1)  # so that only the runner's limit applies

    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "solution.json").write_bytes(solution)
        Path(scratch, "workload.jsonl").write_text("\n".join(map(json.dumps, workloads)))
        command = [sys.executable, "-m", "sol_execbench.cli.main", "--definition", str(problem / "definition.json")]
        command += ["--workload", "workload.jsonl", "--solution", "solution.json", "--output", "traces.jsonl"]
        command += ["--timeout", limit, "--compile-timeout", limit]
        done = subprocess.run(command, cwd=scratch, env=environment, stderr=subprocess.PIPE, errors="replace")
        sys.stderr.write(done.stderr)
        # It exits with 1 for a wrong kernel and for a missing compiler alike, but only the first leaves traces.
        if not Path(scratch, "traces.jsonl").exists():
            raise NotMeasured(f"SOL-ExecBench wrote no trace: {last_line(done.stderr)}")
        return Path(scratch, "traces.jsonl").read_text().splitlines()


if __name__ == "__main__":
    parser = Parser(description=__doc__)
    parser.add_argument("--checkout", type=Path, default=Path(), help="SOL-ExecBench, with its data downloaded")
    parser.add_argument("--solutions", type=Path, default=Path("solutions"), help="holds IMPLEMENTATION_DIGEST.json")
    parser.add_argument("--unlocked-clocks", action="store_true", help="measure even if the clocks are not locked")
    answer(parser, measure)
