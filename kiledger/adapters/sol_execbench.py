"""The adapter for SOL-ExecBench. It was written against NVIDIA/SOL-ExecBench 8d2237d.

The leaderboard publishes neither code nor digests, so the operator supplies each submission's solution file, and the
result says that it could not be checked. One of the repository's own examples is held to its commit.
"""

import argparse
import importlib
import json
import linecache
import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any, Final

from kiledger.adapters import traces
from kiledger.adapters.job import Job, NotMeasured, Parser, answer, digest, read_code
from kiledger.adapters.traces import DEVICE, Json, check_commit, check_protocol, entry_source, fits, own_workload

TIMER_FILES: Final = ("src/sol_execbench/core/bench/timing.py",)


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
    job.note_timer_changes("SOL-ExecBench's timer", checkout, TIMER_FILES)
    check_clocks(job, allow_unlocked=arguments.unlocked_clocks)
    if not (checkout / "src/sol_execbench").is_dir():
        raise NotMeasured(f"{checkout} is not a checkout of SOL-ExecBench")
    tensors = Path(os.environ.get("FLASHINFER_TRACE_DIR", checkout / "data/flashinfer-trace")).absolute()
    job.readable += [checkout / "src", *(find_tensors(tensors, path) for path in traces.tensor_paths(workloads))]
    if cutlass := os.environ.get("CUTLASS_DIR"):
        job.readable.append(Path(cutlass))
        job.variables.append("CUTLASS_DIR")
    evaluate(job, checkout, definition, workloads, tensors, json.loads(solution))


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


def check_clocks(job: Job, *, allow_unlocked: bool) -> None:
    # The container's entry point locks the clocks and sets this variable. It is all that `--lock-clocks` looks at.
    locked = os.environ.get("SOL_EXECBENCH_CLOCKS_LOCKED") == "1"
    if not locked and not allow_unlocked:
        raise NotMeasured("the GPU's clocks are not locked; run in SOL-ExecBench's container, or use --unlocked-clocks")
    job.note("the container reports locked clocks" if locked else "the GPU's clocks were not locked")


def find_tensors(folder: Path, path: str) -> Path:
    """As in the harness, a workload's path may begin with folders that `folder` already includes."""
    parts = Path(path).parts
    found = next((file for start in range(len(parts)) if (file := folder.joinpath(*parts[start:])).exists()), None)
    if found is None:
        raise NotMeasured(f"the input {path} is missing under {folder}; download it, or set FLASHINFER_TRACE_DIR")
    return found


def evaluate(job: Job, checkout: Path, definition: Json, workloads: list[Json], tensors: Path, solution: Json) -> None:
    from kiledger.adapters.referee import judge, require_gpu  # PyTorch is slow to import, so the checks come first

    require_gpu(job)  # the harness would go on, with the CPU
    sys.path.insert(0, str(checkout / "src"))  # so that the revision which was noted is the one that runs
    from sol_execbench.core import Solution
    from sol_execbench.core.utils import env_snapshot

    traces.require_valid(Solution, solution)
    problem = SolProblem(
        definition,
        workloads,
        tensors,
        solution_name=None,  # its own name is its author's text, which no manifest states
        environment=env_snapshot(DEVICE).model_dump(),
        needs_destinations=traces.needs_destinations(solution),
        harness=checkout / "src",
    )
    traces.note_fixed_inputs(job, problem)
    judge(job, problem, json.dumps(solution))


@dataclass(frozen=True)
class SolProblem(traces.TraceProblem):
    # The folder that holds the package `sol_execbench`.
    harness: Path

    @property
    def reference_code(self) -> str:
        return self.reference_solution(languages=["pytorch"])

    def draw(self, case: int, seed: int) -> tuple[list[Any], list[Any]]:
        from sol_execbench.core.bench import correctness, io

        definition, workload = self._parsed(case)
        stored = (
            io.load_safetensors(definition, workload, [self.tensors])
            if traces.tensor_paths([self.workloads[case]])
            else None
        )
        generator = _names_in(definition.reference).get(definition.custom_inputs_entrypoint)
        correctness.set_seed(seed)
        inputs = io.gen_inputs(definition, workload, DEVICE, safe_tensors=stored, custom_inputs_fn=generator)
        axes = definition.get_resolved_axes_values(workload.axes)
        return inputs, io.allocate_outputs(definition, axes, DEVICE) if self.needs_destinations else []

    def reference(self, case: int, inputs: tuple[Any, ...]) -> Any:
        return self._returning(_names_in(self.definition["reference"])["run"])(*inputs)

    def accepts(self, case: int, inputs: tuple[Any, ...], answer: Any) -> bool:
        from sol_execbench.core.bench.correctness import compute_error_stats

        tolerance = self._parsed(case)[1].tolerance
        return all(
            given.dtype == expected.dtype and not compute_error_stats(given, expected, tolerance)[1]
            for given, expected in zip(answer, self.reference(case, inputs), strict=True)
        )

    def prepare(self) -> None:
        sys.path.insert(0, str(self.harness))
        # The harness starts its own steps as plain `python`.
        for variable, first in (("PATH", Path(sys.executable).parent), ("PYTHONPATH", self.harness)):
            os.environ[variable] = os.pathsep.join(filter(None, [str(first), os.environ.get(variable)]))
        os.environ |= {"FLASHINFER_TRACE_DIR": str(self.tensors), "COLUMNS": "1000"}  # or it wraps its error messages

    def run_harness(self, code: str) -> str:
        Path("definition.json").write_text(json.dumps(self.definition))
        Path("workload.jsonl").write_text("\n".join(map(json.dumps, self.workloads)))
        Path("solution.json").write_text(code)
        command = [sys.executable, "-m", "sol_execbench.cli.main", ".", "--output", "traces.jsonl"]
        command += ["--timeout", str(traces.NO_LIMIT_S), "--compile-timeout", str(traces.NO_LIMIT_S)]
        log = subprocess.run(command, stderr=subprocess.PIPE, errors="replace").stderr
        sys.stderr.write(log)
        written = Path("traces.jsonl")
        return traces.harness_output(written.read_text().splitlines() if written.exists() else [], log)

    def load(self, code: str) -> Callable[..., Any]:
        from sol_execbench.core import BenchmarkConfig, Solution
        from sol_execbench.driver import ProblemPackager

        solution, folder = Solution.model_validate_json(code), Path("kernel").absolute()
        packager = ProblemPackager(self._parsed(0)[0], [], solution, BenchmarkConfig(), folder, keep_output_dir=True)
        file, _, name = solution.spec.entry_point.partition("::")
        if packager._is_cpp:
            command, library = packager.compile()
            built = subprocess.run(
                command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
            )
            if built.returncode:
                raise RuntimeError(built.stdout)
            file = Path(library).stem
        sys.path.insert(0, str(folder))
        kernel = getattr(importlib.import_module(file.removesuffix(".py").replace("/", ".")), name or "run")
        return traces.writing(kernel) if solution.spec.destination_passing_style else self._returning(kernel)

    def _parsed(self, case: int) -> tuple[Any, Any]:
        from sol_execbench.core import Definition, Workload

        return Definition.model_validate(self.definition), Workload.model_validate(self.workloads[case])

    def _returning(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Calls a function that returns its outputs, and lists them in the definition's order."""
        import torch
        from sol_execbench.core.bench.io import normalize_outputs
        from sol_execbench.core.data.dtypes import dtype_str_to_torch_dtype

        dtypes = {name: dtype_str_to_torch_dtype(each["dtype"]) for name, each in self.definition["outputs"].items()}
        by_name = partial(normalize_outputs, device=torch.device(DEVICE), output_names=[*dtypes], output_dtypes=dtypes)

        def call(inputs: list[Any], _: list[Any]) -> list[Any]:
            outputs = by_name(function(*inputs))
            return [outputs[name] for name in dtypes]

        return call


@cache
def _names_in(reference: str) -> dict[str, Any]:
    module, file = ModuleType("_reference"), "_reference.py"
    # A reference may use Triton, which looks up the source of its kernels.
    linecache.cache[file] = (len(reference), None, reference.splitlines(keepends=True), file)
    sys.modules[module.__name__] = module
    exec(compile(reference, file, "exec"), vars(module))
    return vars(module)


def main() -> None:
    parser = Parser(prog="kiledger adapter sol-execbench", description="Answers a rerun request with SOL-ExecBench.")
    parser.add_argument("--checkout", type=Path, default=Path(), help="SOL-ExecBench, with its data downloaded")
    parser.add_argument("--solutions", type=Path, default=Path("solutions"), help="holds IMPLEMENTATION_DIGEST.json")
    parser.add_argument("--unlocked-clocks", action="store_true", help="measure even if the clocks are not locked")
    answer(parser, measure)
