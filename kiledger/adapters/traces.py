"""What the SOL-ExecBench and FlashInfer-Bench adapters share, since both harnesses write one trace for each case.

Either harness also reports a fault of the machine as a failed trace. `write_traces` keeps those out of the result.
"""

import json
import re
from pathlib import Path
from typing import Any, Final

from job import Job, NotMeasured, digest, file_at, read_code

Json = dict[str, Any]

# How KernelIndex describes a figure that it took from the harness as it was.
OWN_MEASUREMENT: Final = {"timer": "harness_reported", "primaryStatistic": "mean"}

WRONG_ANSWERS: Final = ("INCORRECT_SHAPE", "INCORRECT_DTYPE", "INCORRECT_NUMERICAL", "REWARD_HACK")

# Raised inside the kernel's own call, which is where Triton and FlashInfer compile, and yet the machine's doing.
MACHINE_FAULT: Final = re.compile(
    r"out of memory|ALLOC_FAILED|NOT_INITIALIZED|No space left|Permission denied|No such file|not found"
    r"|ImportError|ModuleNotFoundError|CalledProcessError|C compiler|nvcc|ninja|CUDA_HOME"
    r"|no kernel image|unsupported toolchain|driver version|active drivers|no NVIDIA driver|No CUDA GPUs"
    r"|no CUDA-capable device|busy or unavailable|ECC error",
    re.IGNORECASE,
)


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
    uuid = job.document["run"]["metadata"]["name"].rpartition("-")[2]
    workload = next((each for each in workloads if each["uuid"][:8].lower() == uuid), None)
    if workload is None:
        raise NotMeasured(f"{definition['name']} has no workload {uuid}")
    if not job.spec("workload"):
        job.note(f"the ledger lacks the workload, so workload {uuid} was chosen by the run's name alone")
    elif fits(definition, workload, job.spec("workload")):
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


def write_traces(job: Job, lines: list[str], *, cases: int, kernel_call: str) -> None:
    """Write the harness's traces, if they time every case or show that the kernel failed.

    `kernel_call` is what the log of a runtime error says if it was raised by the kernel, and not around it.
    """
    evaluations = [json.loads(line)["evaluation"] for line in lines]
    # Only the first failure counts: one that breaks the CUDA context makes every later case look like an outage.
    if failure := next((each for each in evaluations if each["status"] != "PASSED"), None):
        status, log = failure["status"], failure["log"]
        fault = next((line for line in reversed(log.splitlines()) if _names_fault(line)), None)
        if status not in WRONG_ANSWERS and (status != "RUNTIME_ERROR" or kernel_call not in log or fault):
            raise NotMeasured(f"{status}, with no evidence against the kernel: {fault or last_line(log)}")
    elif len(lines) < cases:
        raise NotMeasured(f"the harness stopped after {len(lines)} of {cases} cases")
    job.result.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def _names_fault(line: str) -> bool:
    # A traceback indents the paths and code that it quotes, which may hold any word.
    return not line.startswith(" ") and MACHINE_FAULT.search(line) is not None


def last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]
