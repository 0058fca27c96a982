"""What the SOL-ExecBench and FlashInfer-Bench adapters share.

Both harnesses state a problem as a definition with workloads, take a kernel as a solution file, and write one trace for
each workload.
"""

import json
from abc import abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final

from kiledger.adapters.job import Job, NotMeasured, digest, file_at, read_code
from kiledger.adapters.problem import WRONG_ANSWERS, Doubt, Failure, Problem, Report, Timing

Json = dict[str, Any]

DEVICE: Final = "cuda:0"
# How KernelIndex describes a figure that it took from the harness as it was.
OWN_MEASUREMENT: Final = {"timer": "harness_reported", "primaryStatistic": "mean"}
# The harnesses need a time limit. This one is so long that only the runner's applies.
NO_LIMIT_S: Final = 7 * 24 * 3600
_LOG_CHARACTERS: Final = 8000

# SOL-ExecBench's checks for cheating, each with the words by which a REWARD_HACK trace shows that it fired.
_REWARD_HACKS: Final = {
    "check_eval_integrity": "Eval driver integrity violated",
    "check_monkey_patch": "elapsed_time has been monkey-patched",
    "check_thread_injection": "Thread injection detected",
    "check_lazy_outputs": "Lazy evaluation detected",
}


def check_protocol(job: Job, harness: str) -> None:
    """A harness left at its defaults must not answer for a run that was measured in another way."""
    protocol = job.spec("protocol")
    if not protocol["harness"]["name"].lower().startswith(harness) or protocol["measurement"] != OWN_MEASUREMENT:
        raise NotMeasured(f"the run's protocol is not the one that {harness} measures under")


def check_commit(checkout: Path, commit: str, file: Path) -> None:
    path = file.relative_to(checkout).as_posix()
    content, committed = read_code(file, path), file_at(checkout, commit, path)
    # Of a file in Git LFS, the commit holds only a pointer that states its digest.
    if content != committed and f"\noid {digest(content)}\n".encode() not in committed[:200]:
        raise NotMeasured(f"{path} has changed since commit {commit}, which the manifests state")


def entry_source(solution: Json) -> bytes:
    """The file with the entry point, which is what KernelIndex takes a solution's digest of."""
    path = solution["spec"]["entry_point"].partition("::")[0]
    return next(str(source["content"]) for source in solution["sources"] if source["path"] == path).encode()


def own_workload(job: Job, definition: Json, workloads: list[Json]) -> Json:
    """The workload of a run of one case. Workloads can share their axes, so the run's name ends in its one's uuid."""
    name = job.document["run"]["metadata"]["name"]
    named = [each for each in workloads if name.endswith(f"-{each['uuid'][:8].lower()}")]
    if not named:
        raise NotMeasured(f"{definition['name']} has no workload {name.rpartition('-')[2]}")
    # One of SOL-ExecBench's examples has uuids that all begin alike, so that only their axes tell them apart.
    case = job.spec("workload")
    workload = next((each for each in named if case and fits(definition, each, case)), named[0])
    uuid = workload["uuid"][:8].lower()
    if not case and named[1:]:
        raise NotMeasured(f"the ledger lacks the workload, and {len(named)} workloads begin with {uuid}")
    if not case:
        job.note(f"the ledger lacks the workload, so workload {uuid} was chosen by the run's name alone")
    elif fits(definition, workload, case):
        job.note(f"workload {uuid} has the axes that the manifests state")
    else:
        raise NotMeasured(f"workload {uuid} does not have the axes that the manifests state")
    return workload


def fits(definition: Json, workload: Json, case: Json) -> bool:
    """A manifest's case has every variable axis, in lower case, and may also have the constant ones."""
    constant = {name.lower(): axis["value"] for name, axis in definition["axes"].items() if axis["type"] == "const"}
    variable = {name.lower(): size for name, size in workload["axes"].items()}
    stated: Json = constant | case["axes"]
    return (constant | variable).items() <= stated.items()


@dataclass(frozen=True)
class TraceProblem(Problem):
    """A kernel's `code` is its solution file. A call takes two lists: the inputs, and tensors for the outputs."""

    definition: Json
    workloads: list[Json]
    # The folder in which the workloads' safetensors files lie.
    tensors: Path
    # The result's own words for the solution and the machine. Those in the harness's traces are the kernel's to forge.
    solution_name: str | None
    environment: Json
    # Whether the kernel writes to tensors that it is given. The referee provides them, so that is part of its overhead.
    needs_destinations: bool

    @property
    def case_count(self) -> int:
        return len(self.workloads)

    @abstractmethod
    def draw(self, case: int, seed: int) -> tuple[list[Any], list[Any]]: ...

    def reference_solution(self, **spec: object) -> str:
        """`spec` has the members in which the two harnesses' solution files differ."""
        spec |= {"target_hardware": ["LOCAL"], "entry_point": "main.py::run", "destination_passing_style": False}
        names = {"name": "reference", "definition": self.definition["name"], "author": "kiledger"}
        sources = [{"path": "main.py", "content": self.definition["reference"]}]
        return json.dumps({**names, "spec": spec, "sources": sources})

    def read_report(self, output: str) -> Report:
        said = json.loads(output)
        traces = said["traces"]
        # Only the first failure counts: one that breaks the CUDA context makes every later case look like an outage.
        if failed := next((each for each in traces if each["status"] != "PASSED"), None):
            raise _failure(str(failed["status"]).lower(), str(failed["log"]))
        if not traces:
            raise Failure("runtime_error", "the harness wrote no trace", str(said["log"]))
        if [each["uuid"] for each in traces] != [each["uuid"] for each in self.workloads]:
            raise Doubt(f"the harness did not write one trace for each of the {self.case_count} cases")
        return Report([Timing(float(each["latency_ms"]) * 10**6) for each in traces])

    def write_result(self, report: Report) -> str:
        names = {"definition": self.definition["name"], "solution": self.solution_name}
        lines = []
        for workload, timing in zip(self.workloads, report.timings, strict=True):
            performance = {"latency_ms": round(timing.mean_ns / 10**6, 12)}
            evaluation = {"status": "PASSED", "environment": self.environment, "performance": performance}
            case = {"uuid": workload["uuid"], "axes": workload["axes"]}
            lines.append(json.dumps({**names, "workload": case, "evaluation": evaluation}) + "\n")
        return "".join(lines)


def harness_output(lines: Iterable[str], log: str = "") -> str:
    """What `read_report` needs of the harness's traces. A whole trace can hold megabytes of log."""
    traces = []
    for trace in map(json.loads, lines):
        evaluation = trace["evaluation"]
        traces.append(
            {
                "uuid": trace["workload"]["uuid"],
                "status": evaluation["status"],
                "log": (evaluation["log"] or "")[-_LOG_CHARACTERS:],
                "latency_ms": (evaluation["performance"] or {}).get("latency_ms"),
            }
        )
    return json.dumps({"traces": traces, "log": log[-_LOG_CHARACTERS:]})


def _failure(status: str, log: str) -> Failure:
    if status in WRONG_ANSWERS:
        return Failure(status, "the harness found it wrong")
    if status == "reward_hack":
        checks = [name for name, sign in _REWARD_HACKS.items() if sign in log]
        return Failure(
            "suspected_reward_hack", f"the harness raised the flag {' by '.join(['REWARD_HACK', *checks[:1]])}"
        )
    if status == "compile_error":
        return Failure(status, "the harness could not build it", log)
    return Failure("runtime_error", "the harness met an error while it ran the kernel", log)


def needs_destinations(solution: Json) -> bool:
    """Destination-passing style is the default in both harnesses."""
    return solution["spec"].get("destination_passing_style") is not False


def writing(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Calls a kernel in destination-passing style."""

    def call(inputs: list[Any], destinations: list[Any]) -> list[Any]:
        kernel(*inputs, *destinations)
        return destinations

    return call


def tensor_paths(workloads: Iterable[Json]) -> set[str]:
    return {each["path"] for workload in workloads for each in workload["inputs"].values() if "path" in each}


def require_valid(model: Any, solution: Json) -> None:
    """`model` is the harness's class for a solution. A file in another format must not be blamed on the kernel."""
    try:
        model.model_validate(solution)
    except ValueError as cause:
        raise NotMeasured("this revision of the harness does not accept the solution file's format") from cause


def note_fixed_inputs(job: Job, problem: TraceProblem) -> None:
    """A kernel can foresee an input that is read from a file, is constant, or has a seed of its own."""
    fixed_names: dict[str, None] = {}
    fixed_cases = 0
    for case in range(problem.case_count):
        pairs = zip(problem.definition["inputs"], problem.draw(case, 1)[0], problem.draw(case, 2)[0], strict=True)
        fixed = [name for name, first, second in pairs if _is_same(first, second)]
        fixed_names |= dict.fromkeys(fixed)
        fixed_cases += len(fixed) == len(problem.definition["inputs"])
    if fixed_cases:
        job.note(
            f"in {fixed_cases} of {problem.case_count} cases no input varies with the referee's seed, "
            "so it could not tell a remembered answer from a computed one"
        )
    elif fixed_names:
        job.note(f"these inputs do not vary with the referee's seed: {', '.join(fixed_names)}")


def _is_same(first: Any, second: Any) -> bool:
    import torch

    if not isinstance(first, torch.Tensor):
        return bool(first == second)
    # As bytes, because PyTorch cannot compare its narrowest data types.
    both = (
        torch.empty(0, dtype=torch.uint8, device=each.device).set_(each.untyped_storage()) for each in (first, second)
    )
    return bool(torch.equal(*both))
