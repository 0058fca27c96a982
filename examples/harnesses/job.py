"""What the adapters in this folder share: the job that `kiledger rerun work` hands them, and how they answer it.

An adapter either writes the harness's own output to `Job.result`, or raises `NotMeasured`, which leaves the request
open. Only the standard library is used, since an adapter runs in the harness's environment.
"""

import argparse
import hashlib
import json
import subprocess
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, Final, NoReturn

JOB_FORMAT: Final = "kiledger-job/v1"
NOT_MEASURED: Final = 75  # EX_TEMPFAIL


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


def last_change(checkout: Path, path: str) -> str | None:
    """The last commit that changed a file. None if the checkout lacks the file, or the history to tell."""
    if _git(checkout, "rev-parse", "--is-shallow-repository") != b"false\n":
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
    parser.add_argument("job", type=Path, help="the job file, which `kiledger rerun work` appends")
    try:
        arguments = parser.parse_args()
        measure(Job(arguments.job), arguments)
    except NotMeasured as reason:
        _decline(str(reason))
    except Exception as fault:  # a harness that is not installed, a full disk, a changed interface
        traceback.print_exc()
        _decline(f"{type(fault).__name__}: {fault}")


def _decline(reason: str) -> NoReturn:
    print(" ".join(reason.split()), file=sys.stderr)
    sys.exit(NOT_MEASURED)
