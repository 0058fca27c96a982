"""Rerun a FlashInfer-Bench run, for `kiledger rerun work --exec`. Written against flashinfer-bench 40e6ca7.

A run is one solution on one workload of the flashinfer-trace data set. Its manifests state the digest of the solution's
entry file, and the commit of the data set, to which every file that the run uses is held.
"""

import argparse
import importlib.metadata
import json
from pathlib import Path
from typing import Final

from job import Job, NotMeasured, Parser, answer, revision
from traces import Json, check_commit, check_protocol, entry_source, own_workload, write_traces

KERNEL_CALL: Final = "in check_correctness"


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
    tensor_files = {dataset / each["path"] for each in workload["inputs"].values() if each["type"] == "safetensors"}

    if commit := job.spec("implementation").get("projectRevision", {}).get("commit"):
        for file in (definition_file, solution_file, *workload_files, *tensor_files):
            check_commit(dataset, commit, file)
        job.note(f"the definition, the solution, the workload and its tensors are as at commit {commit}")
    else:
        job.note(f"the manifests state no commit to check the problem against; the data set is at {revision(dataset)}")
    traces = evaluate(job, dataset, definition, solution, workload)
    write_traces(job, traces, cases=1, kernel_call=KERNEL_CALL)


def find(folder: Path, **members: str) -> tuple[Path, Json]:
    """The harness knows a definition or a solution by what it holds, not by its file's name."""
    documents = ((file, json.loads(file.read_bytes())) for file in folder.rglob("*.json"))
    found = [(file, document) for file, document in documents if members.items() <= document.items()]
    if len(found) != 1:
        raise NotMeasured(f"{members['name']} is {'ambiguous' if found else 'missing'} under {folder}")
    return found[0]


def evaluate(job: Job, dataset: Path, definition: Json, solution: Json, workload: Json) -> list[str]:
    import flashinfer_bench as bench
    import torch

    if not torch.cuda.is_available():
        raise NotMeasured("PyTorch finds no GPU")
    job.check_harness(f"FlashInfer-Bench {bench.__version__}", Path(bench.__file__).parents[1])
    # Without cupti-python 13 the harness falls back to CUDA events, which give other figures for small kernels.
    job.note(f"flashinfer-python {version('flashinfer-python')}, cupti-python {version('cupti-python')}")

    # The harness's own command cannot choose a workload, and appends its traces to the data set.
    name = definition["name"]
    chosen = bench.TraceSet(
        root=dataset,
        definitions={name: bench.Definition.model_validate(definition)},
        solutions={name: [bench.Solution.model_validate(solution)]},
        workloads={name: [bench.Trace.model_validate({"definition": name, "workload": workload})]},
    )
    limit = int(job.document["timeoutSeconds"]) + 1  # so that only the runner's limit applies
    benchmark = bench.Benchmark(chosen, bench.BenchmarkConfig.default(timeout_seconds=limit))
    try:
        traces = benchmark.run_all(dump_traces=False).traces.get(name, [])
    finally:
        benchmark.close()
    return [trace.model_dump_json() for trace in traces]


def version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "not installed"


if __name__ == "__main__":  # the harness's worker imports this file again
    parser = Parser(description=__doc__)
    parser.add_argument("--dataset", type=Path, default=Path("flashinfer-trace"), help="a clone of the data set")
    answer(parser, measure)
