"""The adapter for FlashInfer-Bench. It was written against flashinfer-ai/flashinfer-bench 40e6ca7.

A run is one solution on one workload of the flashinfer-trace data set. Its manifests state the digest of the solution's
entry file, and the commit of the data set, to which every file that the run uses is held.
"""

import argparse
import importlib.metadata
import json
import os
import re
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final

from kiledger.adapters import traces
from kiledger.adapters.job import Job, NotMeasured, Parser, answer, read_code, revision
from kiledger.adapters.problem import Doubt, Failure, Report, in_fresh_process
from kiledger.adapters.traces import DEVICE, Json, check_commit, check_protocol, entry_source, own_workload

TIMER_FILE: Final = "flashinfer_bench/bench/timing.py"
# The day of commit 0cd5b6e1. An installed package has no history to learn it from.
CUPTI_SINCE: Final = "2026-02-24"
_OLDEST_CUPTI: Final = 13
_WORKER_DIED: Final = re.compile("Connection (error|closed or corrupted) during evaluation")
_BUILD_VARIABLES: Final = ("FLASHINFER_CUDA_ARCH_LIST", "TVM_FFI_CUDA_ARCH_LIST")


def measure(job: Job, arguments: argparse.Namespace) -> None:
    name, dataset = job.source_native("flashinfer-bench")["benchmark"], arguments.dataset.absolute()
    check_protocol(job, "flashinfer-bench")
    solution_name = job.document["run"]["metadata"]["title"].partition(" · ")[0]
    definition_file, definition = find(dataset / "definitions", name=name)
    solution_file, solution = find(dataset / "solutions", name=solution_name, definition=name)
    job.check_code("the solution's entry file", entry_source(solution))

    workload_files = [file for file in dataset.glob("workloads/**/*.jsonl") if file.stem == name]
    lines = [line for file in workload_files for line in file.read_bytes().splitlines() if line.strip()]
    workload = own_workload(job, definition, [json.loads(line)["workload"] for line in lines])
    tensor_files = [dataset / path for path in traces.tensor_paths([workload])]

    if commit := job.spec("implementation").get("projectRevision", {}).get("commit"):
        for file in (definition_file, solution_file, *workload_files, *tensor_files):
            check_commit(dataset, commit, file)
        job.note(f"the definition, the solution, the workload and its tensors are as at commit {commit}")
    else:
        job.note(f"the manifests state no commit to check the problem against; the data set is at {revision(dataset)}")
    if definition["op_type"] == "sampling":
        raise NotMeasured(
            f"{name} draws random samples, which are right only in their distribution; the referee judges single "
            "answers, so it cannot check this problem"
        )
    job.readable += tensor_files
    job.variables += _BUILD_VARIABLES
    with tempfile.TemporaryDirectory() as builds:
        os.environ["FIB_CACHE_PATH"] = builds  # the reference is built here, apart from anything that a kernel builds
        check_installation(job)
        evaluate(job, dataset, definition, solution, workload)


def find(folder: Path, **members: str) -> tuple[Path, Json]:
    """The harness knows a definition or a solution by what it holds, not by its file's name."""
    documents = ((file, json.loads(file.read_bytes())) for file in folder.rglob("*.json"))
    found = [(file, document) for file, document in documents if members.items() <= document.items()]
    if len(found) != 1:
        raise NotMeasured(f"{members['name']} is {'ambiguous' if found else 'missing'} under {folder}")
    return found[0]


def check_installation(job: Job) -> None:
    import flashinfer_bench as bench

    package = Path(bench.__file__).parent
    job.check_harness(f"FlashInfer-Bench {bench.__version__}", package.parent)
    job.readable.append(package)
    job.note_timer_changes("FlashInfer-Bench's timer", package.parent, [TIMER_FILE])
    uses_cupti = b"cupti" in read_code(package.parent / TIMER_FILE, "the harness's timer")
    if uses_cupti != (job.spec("run")["observedAt"] >= CUPTI_SINCE):
        job.note(
            f"{'the run' if uses_cupti else 'the harness'} predates commit 0cd5b6e1 of {CUPTI_SINCE}, "
            "which changed the timer from CUDA events to CUPTI"
        )
    cupti = version("cupti-python")
    job.note(f"flashinfer-python {version('flashinfer-python')}, cupti-python {cupti}")
    major = cupti.partition(".")[0]
    if uses_cupti and not (major.isdigit() and int(major) >= _OLDEST_CUPTI):
        job.note(f"without cupti-python {_OLDEST_CUPTI} the harness times with CUDA events, and not with CUPTI")


def evaluate(job: Job, dataset: Path, definition: Json, solution: Json, workload: Json) -> None:
    import flashinfer_bench as bench

    from kiledger.adapters.referee import judge, require_gpu  # PyTorch is slow to import, so the checks come first

    require_gpu(job)
    traces.require_valid(bench.Solution, solution)
    problem = FlashInferProblem(
        definition,
        [workload],
        dataset,
        solution_name=solution["name"],  # which is the one in the run's title
        environment=bench.utils.env_snapshot(DEVICE).model_dump(),
        needs_destinations=traces.needs_destinations(solution),
    )
    traces.note_fixed_inputs(job, problem)
    judge(job, problem, json.dumps(solution))


def version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "not installed"


@dataclass(frozen=True)
class FlashInferProblem(traces.TraceProblem):
    """The harness has an evaluator for each kind of problem, which makes the inputs and judges the answers."""

    @property
    def reference_code(self) -> str:
        return self.reference_solution(language="python")

    def draw(self, case: int, seed: int) -> tuple[list[Any], list[Any]]:
        import torch
        from flashinfer_bench import Workload
        from flashinfer_bench.bench.evaluators.utils import allocate_outputs

        definition, evaluator, terms = self._parsed()
        torch.manual_seed(seed)
        workload = Workload.model_validate(self.workloads[case])
        (inputs,) = evaluator.build_baseline(definition, workload, terms, DEVICE, self.tensors).inputs
        destinations = allocate_outputs(definition, inputs, DEVICE) if self.needs_destinations else []
        for each in destinations:
            each.untyped_storage().fill_(0)  # this memory may still hold the reference's answer
        return inputs, destinations

    def reference(self, case: int, inputs: tuple[Any, ...]) -> Any:
        return self._expected(inputs[0])[: self._required_outputs()]

    def accepts(self, case: int, inputs: tuple[Any, ...], answer: Any) -> bool:
        from flashinfer_bench.compile import Runnable, RunnableMetadata

        definition, evaluator, terms = self._parsed()
        # An evaluator calls the kernel itself, so it gets one that only repeats the answer.
        names = {"definition_name": definition.name, "solution_name": "answer"}
        echo = Runnable(
            lambda *_: answer, RunnableMetadata(build_type="python", destination_passing_style=False, **names)
        )
        expected = self._expected(inputs[0])
        _, failure = evaluator.check_correctness(definition, echo, [inputs[0]], [expected], terms, None, DEVICE)
        return failure is None

    def read_report(self, output: str) -> Report:
        try:
            return super().read_report(output)
        except Failure as failure:
            # The kernel or the machine may have killed the worker. If it was the kernel, the referee sees it fail too.
            if _WORKER_DIED.match(failure.message):
                raise Doubt("the harness's worker died while it ran the kernel") from None
            raise

    def prepare(self) -> None:
        os.environ["FIB_CACHE_PATH"] = str(Path("builds").absolute())

    def run_harness(self, code: str) -> str:
        return in_fresh_process(self.benchmark, code)

    def benchmark(self, code: str) -> str:
        import flashinfer_bench as bench

        # The harness's own command cannot choose a workload, and appends its traces to the data set.
        name = self.definition["name"]
        chosen = bench.TraceSet(
            root=self.tensors,
            definitions={name: bench.Definition.model_validate(self.definition)},
            solutions={name: [bench.Solution.model_validate_json(code)]},
            workloads={name: [bench.Trace.model_validate({"definition": name, "workload": self.workloads[0]})]},
        )
        benchmark = bench.Benchmark(chosen, bench.BenchmarkConfig.default(timeout_seconds=traces.NO_LIMIT_S))
        try:
            written = benchmark.run_all(dump_traces=False).traces.get(name, [])
        finally:
            benchmark.close()
        return traces.harness_output(trace.model_dump_json() for trace in written)

    def load(self, code: str) -> Callable[..., Any]:
        import torch
        from flashinfer_bench import Solution
        from flashinfer_bench.bench.evaluators.utils import normalize_result
        from flashinfer_bench.compile import BuilderRegistry

        definition, required = self._parsed()[0], self._required_outputs()
        kernel = BuilderRegistry.get_instance().build(definition, Solution.model_validate_json(code))
        write = traces.writing(kernel)

        def call(inputs: list[Any], destinations: list[Any]) -> Any:
            with torch.no_grad():
                if kernel.metadata.destination_passing_style:
                    return write(inputs, destinations)[:required]
                result = kernel(*inputs)
            if required < len(definition.outputs):
                return list(result[:required]) if isinstance(result, list | tuple) else [result]
            return normalize_result(definition, result, DEVICE)

        return call

    def _parsed(self) -> tuple[Any, Any, Any]:
        """The definition, its evaluator, and the evaluator's terms for one trial that is not timed."""
        from flashinfer_bench import BenchmarkConfig, Definition
        from flashinfer_bench.bench.evaluators import resolve_evaluator

        definition = Definition.model_validate(self.definition)
        terms = BenchmarkConfig.default(num_trials=1, profile_baseline=False).resolve_eval_config(definition)
        return definition, resolve_evaluator(definition), terms

    def _required_outputs(self) -> int:
        """The evaluator for sparse attention lets a kernel leave out its second output, so the referee asks for one."""
        return 1 if self._parsed()[1].__name__ == "DsaSparseAttentionEvaluator" else len(self.definition["outputs"])

    def _expected(self, inputs: list[Any]) -> Any:
        import torch
        from flashinfer_bench.bench.evaluators.utils import normalize_result
        from flashinfer_bench.compile import BuilderRegistry

        definition = self._parsed()[0]
        with torch.no_grad():
            return normalize_result(
                definition, BuilderRegistry.get_instance().build_reference(definition)(*inputs), DEVICE
            )


def main() -> None:
    about = "Answers a rerun request with FlashInfer-Bench."
    parser = Parser(prog="kiledger adapter flashinfer-bench", description=about)
    parser.add_argument("--dataset", type=Path, default=Path("flashinfer-trace"), help="a clone of the data set")
    answer(parser, measure)
