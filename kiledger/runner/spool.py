"""The runner's memory: a folder for each request, whose files say how far it got.

`job.json`, then `environment.json` and `ending.json` once the harness is done, then `unsent.json` once the result
is signed. That becomes `sent.json` or `refused.json`. Each is written atomically, so a restart goes on from the last.
"""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Final, TypeVar

import msgspec

from keys.dsse import Envelope
from kiledger.runner.process import Ending
from ledger.errors import Conflict, Unreadable
from ledger.files.atomic import sync, write_atomically
from ledger.manifests.manifest import Manifest, parse_manifest
from ledger.tlog.receipt import Receipt

T = TypeVar("T")

_TAIL_BYTES: Final = 1200


class Slot:
    def __init__(self, folder: Path) -> None:
        self.folder: Final = folder
        self.job, self.result = folder / "job.json", folder / "result"
        self.notes, self.check_log = folder / "notes", folder / "check"
        self.stdout, self.stderr = folder / "stdout", folder / "stderr"
        self._ending, self._unsent = folder / "ending.json", folder / "unsent.json"
        self._sent, self._refused = folder / "sent.json", folder / "refused.json"
        self._environment = folder / "environment.json"

    @property
    def signed(self) -> bool:
        return any(file.exists() for file in (self._unsent, self._sent, self._refused))

    @property
    def output(self) -> Path:
        """Where the harness left its result."""
        return self.result if self.result.is_file() and self.result.stat().st_size else self.stdout

    def begin(self, job: dict[str, Any]) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        for file in (self.result, self.notes):  # left by an attempt that was cut short
            file.unlink(missing_ok=True)
        _save(self.job, job)

    def finish(self, ending: Ending, environment: Manifest) -> tuple[Ending, Manifest]:
        """`ending.json` comes last, since it promises that the rest is on disk."""
        if not self.output.is_file():
            ending = Ending(None, f"{ending.account}, and had removed its output from the job's folder")
            self.folder.mkdir(parents=True, exist_ok=True)
            self.stdout.touch()
        sync(self.output)
        _save(self._environment, environment.document)
        _save(self._ending, ending)
        return ending, environment

    def remarks(self) -> list[str]:
        """What the harness wants published with its result."""
        return [line for line in map(str.strip, tail(self.notes).split("\n")) if line]

    def finished(self) -> tuple[Ending, Manifest] | None:
        """How the harness ended, and the environment that was stated then, which a restart must not change."""
        ending, environment = _load(self._ending, Ending), _load(self._environment, dict[str, Any])
        if ending is None or environment is None or not self.output.is_file():
            return None
        return ending, parse_manifest(environment, str(self._environment))

    def unsent(self) -> Envelope | None:
        document = _load(self._unsent, dict[str, Any])
        try:
            return None if document is None else Envelope.from_json(document)
        except ValueError as cause:
            raise _damaged(self._unsent, cause) from None

    def save_unsent(self, result: Envelope) -> None:
        _save(self._unsent, result.to_json())

    def mark_sent(self, receipt: Receipt) -> None:
        _save(self.folder / "receipt.json", receipt)
        self._unsent.replace(self._sent)

    def mark_refused(self) -> None:
        self._unsent.replace(self._refused)


class Spool:
    def __init__(self, folder: Path) -> None:
        self.folder: Final = folder.absolute()

    def slot(self, request: str) -> Slot:
        return Slot(self.folder / request.removeprefix("sha256:"))

    def unsent(self) -> list[Slot]:
        return [Slot(file.parent) for file in sorted(self.folder.glob("*/unsent.json"))]

    def failures(self) -> int:
        """How many results in a row were unusable. Kept here, so that runs with --once add up."""
        return _load(self.folder / "failures.json", int) or 0

    def save_failures(self, count: int) -> None:
        _save(self.folder / "failures.json", count)

    @contextmanager
    def held(self) -> Iterator[None]:
        """Two workers on one spool would measure the same request, and disturb each other's timings."""
        self.folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        with (self.folder / "lock").open("ab") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise Conflict("RUNNER_BUSY", str(self.folder), "another `rerun work` is using this spool") from None
            yield


def tail(file: Path) -> str:
    """The end of what a process wrote, which may be anything or nothing."""
    if not file.is_file():
        return ""
    with file.open("rb") as stream:
        stream.seek(max(0, file.stat().st_size - _TAIL_BYTES))
        return stream.read().decode(errors="replace").strip()


def _save(file: Path, value: Any) -> None:
    write_atomically(file, msgspec.json.format(msgspec.json.encode(value), indent=2) + b"\n")


def _load(file: Path, shape: type[T]) -> T | None:
    try:
        return msgspec.json.decode(file.read_bytes(), type=shape)
    except FileNotFoundError:
        return None
    except (msgspec.DecodeError, ValueError) as cause:
        raise _damaged(file, cause) from None


def _damaged(file: Path, cause: Exception) -> Unreadable:
    return Unreadable("DAMAGED_FILE", str(file), f"{cause}; delete it, and the runner will make it again")
