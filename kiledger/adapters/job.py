"""The job that `kiledger rerun work` hands an adapter, the checks of code against its manifests, and how it answers.

An adapter either writes a result to `Job.result`, or raises `NotMeasured`, which leaves the request open. This file
uses only the standard library, so an operator's own harness can copy it.
"""

import argparse
import hashlib
import json
import os
import subprocess
import sys
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Final, NoReturn

JOB_FORMAT: Final = "kiledger-job/v1"
NOT_MEASURED: Final = 75  # EX_TEMPFAIL
# The kernel's process gets these variables, which say where libraries and compilers are and what to build for.
_BUILD_VARIABLES: Final = (
    *("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH", "CC", "CXX", "MAX_JOBS", "OMP_NUM_THREADS"),
    *("CUDA_HOME", "CUDA_PATH", "ROCM_PATH", "TORCH_CUDA_ARCH_LIST", "PYTORCH_ROCM_ARCH"),
)


class NotMeasured(Exception):
    """Why this machine did not time the kernel. It says nothing about the kernel."""


class Job:
    def __init__(self, path: Path) -> None:
        try:
            self.document: dict[str, Any] = json.loads(path.read_bytes())
        except ValueError as cause:
            raise NotMeasured(f"the job file is not JSON: {cause}") from cause
        if not isinstance(self.document, dict) or self.document.get("format") != JOB_FORMAT:
            raise NotMeasured(f"the last argument is not a {JOB_FORMAT} file")
        self.result = Path(self.document["resultPath"]).absolute()
        self._notes = Path(self.document["notesPath"]).absolute()
        # What the kernel's process may see, beyond the system and its interpreter. An adapter adds its harness.
        self.readable = [Path(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
        self.variables = list(_BUILD_VARIABLES)

    def isolation(self, *readable: Path) -> list[str]:
        """The words to put before a command that runs the kernel. There are none if the runner cannot isolate."""
        if not self.document.get("isolate"):
            return []
        reads = [f"--read={path.absolute()}" for path in (*self.readable, *readable) if path.exists()]
        return [*self.document["isolate"], *reads, *(f"--env={name}" for name in self.variables), "--"]

    def state_checks(self, **checks: object) -> None:
        """Tell the runner what the referee found. A runner older than 1.2 has no place for it."""
        if path := self.document.get("checksPath"):
            Path(path).write_text(json.dumps(checks), encoding="utf-8")

    def spec(self, manifest: str) -> dict[str, Any]:
        """The `spec` of the run, protocol, environment, workload or implementation; empty if the ledger lacks it."""
        return dict((self.document.get(manifest) or {}).get("spec", {}))

    def source_native(self, *sources: str) -> dict[str, Any]:
        """How the run's source names it, provided that the source is one of these."""
        # A derived run has no `sourceNative`, so the job gives that of the run which it was derived from.
        stated = self.document.get("sourceNative") or self.spec("run").get("sourceNative", {})
        native = {name: value for name, value in stated.items() if value is not None}
        if native.get("source") not in sources:
            raise NotMeasured(f"the run is from {native.get('source', 'no named source')}, not {' or '.join(sources)}")
        return native

    def note(self, line: str) -> None:
        """Published with the result, so it must name no path of this machine."""
        with self._notes.open("a", encoding="utf-8") as notes:
            print(line, file=notes)

    def kernel(self, what: str, own_file: Path | None, flag: str) -> bytes:
        """The kernel's code, checked: from the ledger if it holds that, or else from the operator's own file."""
        file = self.document.get("sourcePath") or own_file
        if not file:
            raise NotMeasured(f"the ledger does not hold {what}; use `kiledger artifact add`, or give {flag}")
        self.check_code(what, code := read_code(Path(file), what))
        return code

    def check_code(self, what: str, code: bytes, *, checkout: Path | None = None, path: str = "") -> None:
        """Hold `code` to the implementation's digest, or else to the file `path` at its commit, and note which."""
        implementation = self.spec("implementation")
        stated = implementation.get("source", {}).get("contentDigest")
        commit = implementation.get("projectRevision", {}).get("commit")
        if stated:
            if digest(code) != stated:
                raise NotMeasured(f"{what} is {digest(code)}, but the manifests state {stated}")
            self.note(f"{what} matches {stated}")
        elif commit and checkout:
            if code != file_at(checkout, commit, path):
                raise NotMeasured(f"{what} has changed since commit {commit}, which the manifests state")
            self.note(f"{what} is as at commit {commit}")
        else:
            lacking = "digest" if commit else "digest or commit"
            self.note(f"the manifests state no {lacking} to check {what} against; it is {digest(code)}")

    def check_harness(self, name: str, checkout: Path) -> None:
        """Hold the checkout to the harness's commit, if the protocol or the run states one, and note its revision."""
        harnesses = self.spec("protocol").get("harness", {}), self.spec("run").get("evidence", {}).get("harness", {})
        stated = next((each["commit"] for each in harnesses if "commit" in each), None)
        found = revision(checkout)
        if stated and found != stated[:12]:
            raise NotMeasured(f"{name} is at {found}, but the manifests state {stated}")
        self.note(
            f"{name} at {found}, " + ("as the manifests state" if stated else "where the manifests state no commit")
        )

    def note_timer_changes(self, what: str, checkout: Path, paths: Sequence[str]) -> None:
        """A figure from another timer may differ through no fault of the kernel's, so readers must be told."""
        observed = self.spec("run")["observedAt"]
        if not has_history(checkout):
            self.note(f"the checkout does not show whether {what} has changed since the run was measured")
        elif changes := _git(checkout, "log", "--format=%h", f"--since={observed}", "--", *paths):
            last, *earlier = changes.decode().split()
            self.note(
                f"{what} has changed since the run was measured on {observed[:10]}, in {len(earlier) + 1} "
                f"commit{'s' * bool(earlier)} up to {last}; the revision before that is {(earlier or [last])[-1]}~1"
            )


def digest(code: bytes) -> str:
    return f"sha256:{hashlib.sha256(code).hexdigest()}"


def read_code(path: Path, what: str) -> bytes:
    try:
        return path.read_bytes()
    except OSError as cause:
        raise NotMeasured(f"{what} is missing: {path}: {cause.strerror}") from cause


def file_at(checkout: Path, commit: str, path: str) -> bytes:
    content = _git(checkout, "show", "--end-of-options", f"{commit}:{path}")
    if content is None:
        raise NotMeasured(f"the checkout has no {path} at commit {commit}; fetch its history")
    return content


def revision(checkout: Path) -> str:
    """The checkout's commit, worded to follow "at" in a note."""
    head = _git(checkout, "rev-parse", "--short=12", "HEAD")
    if head is None:
        return "an unknown revision"
    changed = _git(checkout, "status", "--porcelain", "--untracked-files=no")
    return head.decode().strip() + (" with local changes" if changed else "")


def has_history(checkout: Path) -> bool:
    return _git(checkout, "rev-parse", "--is-shallow-repository") == b"false\n"


def last_change(checkout: Path, path: str) -> str | None:
    """The last commit that changed a file. None if the checkout lacks the file, or the history to tell."""
    if not has_history(checkout):
        return None
    return (_git(checkout, "log", "-1", "--format=%H", "--", path) or b"").decode()[:12] or None


def _git(checkout: Path, *arguments: str) -> bytes | None:
    # Without a .git of its own, git would answer for whichever repository encloses the folder.
    if not (checkout / ".git").exists():
        return None
    try:
        return subprocess.run(["git", "-C", checkout, *arguments], capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return None


class Parser(argparse.ArgumentParser):
    """An adapter's flags. A mistake in them must not use up a request."""

    def error(self, message: str) -> NoReturn:
        self.print_usage(sys.stderr)
        raise NotMeasured(message)


def answer(parser: Parser, measure: Callable[[Job, argparse.Namespace], None]) -> None:
    """Run an adapter. If nothing was measured, exit with 75 and give the reason as the last line of stderr."""
    parser.add_argument("--read", action="append", default=[], type=Path, help="another path that kernels may read")
    parser.add_argument("--env", action="append", default=[], help="another variable that kernels get")
    parser.add_argument("job", type=Path, help="the job file, which `kiledger rerun work` appends")
    try:
        arguments = parser.parse_args()
        job = Job(arguments.job)
        job.readable += arguments.read
        job.variables += arguments.env
        measure(job, arguments)
    except NotMeasured as reason:
        _decline(str(reason))
    except Exception as fault:  # a harness that is not installed, a full disk, a changed interface
        traceback.print_exc()
        _decline(f"{type(fault).__name__}: {fault}")


def _decline(reason: str) -> NoReturn:
    print("\n" + " ".join(reason.split()), file=sys.stderr)
    sys.exit(NOT_MEASURED)
