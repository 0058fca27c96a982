"""The runner's memory: a folder for each request, whose files say how far it got.

`job.json` comes first. `environment.json`, `probes.json` and `ending.json` follow once the harness is done, and
`unsent.json` once the result is signed. That becomes `sent.json` or `refused.json`. Each is written atomically, so a
restart goes on from the last. Under policy v3, each repeat has the first four in a subfolder of its own, and
`published` follows once the ledger holds `record.json` and every output.
"""

import errno
import fcntl
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Final, TypeVar

import msgspec

from keys.dsse import Envelope
from kiledger.harness.record import Measured
from kiledger.harness.results import Checks
from kiledger.runner.isolation import bytes_under
from kiledger.runner.probe import Probe
from kiledger.runner.process import Ending
from ledger.errors import Conflict, Unreadable
from ledger.files.atomic import sync, write_atomically
from ledger.files.source import InputFile
from ledger.limits import JOB_FOLDER_BYTES, describe_bytes
from ledger.manifests.manifest import Manifest, parse_manifest
from ledger.tlog.receipt import Receipt

T = TypeVar("T")

_TAIL_BYTES: Final = 1200
_SET_ASIDE: Final = "set-aside-"


class Measurement(msgspec.Struct, frozen=True):
    """How one run of the harness ended, and the environment that was stated then, which a restart must not change."""

    ending: Ending
    environment: Manifest
    # Before and after it. There are none on a machine without a GPU.
    probes: Sequence[Probe] = ()


class Workspace:
    """The folder of one run of the harness. The harness may leave anything in it."""

    def __init__(self, folder: Path) -> None:
        self.folder: Final = folder
        self.job, self.result = folder / "job.json", folder / "result"
        self.notes, self.checks_file = folder / "notes", folder / "checks.json"
        self.stdout, self.stderr = folder / "stdout", folder / "stderr"
        # `kiledger isolate` writes its kind here, so that a result states only the isolation that was really used.
        self.isolation_mark = folder / "isolation"
        self._environment, self._probes = folder / "environment.json", folder / "probes.json"
        self._ending = folder / "ending.json"

    @property
    def output(self) -> Path:
        """Where the harness left its result."""
        return self.result if self.result.is_file() and self.result.stat().st_size else self.stdout

    def begin(self, job: dict[str, Any]) -> None:
        self.clear()  # of what an attempt that was cut short has left
        _save(self.job, job)

    def clear(self) -> None:
        if not self.folder.is_dir():
            self.folder.unlink(missing_ok=True)
        self.folder.mkdir(parents=True, exist_ok=True)
        for entry in self._entries():
            _remove(entry)

    def breach(self) -> str | None:
        """How the harness has gone over its limit, if it has."""
        if bytes_under(self.folder) > JOB_FOLDER_BYTES:
            return f"the harness wrote more than {describe_bytes(JOB_FOLDER_BYTES)} to its job's folder"
        return None

    def finish(self, measurement: Measurement) -> Measurement:
        """Whatever the harness did to the folder, this leaves it fit to be read after a restart."""
        fault = self.breach()
        if not fault and not self.output.is_file():
            fault = f"{measurement.ending.account}, and had removed its output from the job's folder"
        if not fault:
            try:
                return self._save(measurement)
            except OSError as cause:
                if cause.errno not in (errno.ENOSPC, errno.EDQUOT):
                    raise
                fault = "the disk of the runner's spool was full when the harness ended"
        self.clear()
        self.stdout.touch()
        return self._save(msgspec.structs.replace(measurement, ending=Ending(None, fault)))

    def _save(self, measurement: Measurement) -> Measurement:
        """`ending.json` comes last, since it promises that the rest is on disk."""
        for entry in self._entries():
            if entry.suffix == ".json" and entry not in (self.job, self.checks_file):
                _remove(entry)  # such names are the runner's own
        for file in (self.output, self.notes, self.checks_file, self.isolation_mark):
            if file.is_file():
                sync(file)
        _save(self._environment, measurement.environment.document)
        _save(self._probes, measurement.probes)
        _save(self._ending, measurement.ending)
        return measurement

    def finished(self) -> Measurement | None:
        ending, environment = _load(self._ending, Ending), _load(self._environment, dict[str, Any])
        if ending is None or environment is None or not self.output.is_file():
            return None
        probes = _load(self._probes, list[Probe]) or ()
        return Measurement(ending, parse_manifest(environment, str(self._environment)), probes)

    def set_aside(self) -> None:
        """Keep a measurement that must be made again. `ending.json` goes first, so a restart cannot take it up."""
        place = self.folder / f"{_SET_ASIDE}{len(self.set_aside_ones()) + 1}"
        entries = sorted(self._entries(), key=lambda entry: entry != self._ending)
        place.mkdir()
        for entry in entries:
            entry.rename(place / entry.name)

    def set_aside_ones(self) -> "list[Workspace]":
        return [Workspace(folder) for folder in sorted(self.folder.glob(f"{_SET_ASIDE}*"))]

    def remarks(self) -> list[str]:
        """What the harness wants published with its result."""
        return [line for line in map(str.strip, tail(self.notes).split("\n")) if line]

    def checks(self) -> Checks:
        """What the harness says that its referee found. If that cannot be read, there was no referee."""
        try:
            stated = msgspec.json.decode(tail(self.checks_file), type=Checks)
        except msgspec.DecodeError:
            stated = Checks()
        kind = tail(self.isolation_mark)
        return msgspec.structs.replace(stated, isolation=kind if kind in ("sandbox", "user") else "none")

    def recorded(self) -> Measured:
        """What a record says of this measurement."""
        ending, probes = _load(self._ending, Ending), _load(self._probes, list[Any]) or ()
        earlier = [each.recorded() for each in self.set_aside_ones() if each.finished()]
        return Measured(
            InputFile(self.output).digest, self.checks(), ending.account if ending else None, probes, earlier
        )

    def _entries(self) -> list[Path]:
        return [entry for entry in self.folder.iterdir() if not entry.name.startswith(_SET_ASIDE)]


class Slot:
    """The folder of one request."""

    def __init__(self, folder: Path) -> None:
        self.folder: Final = folder
        self.check_log, self.record_file = folder / "check", folder / "record.json"
        self._attempts = folder / "attempts.json"
        self._unsent, self._sent = folder / "unsent.json", folder / "sent.json"
        self._refused = folder / "refused.json"

    def workspaces(self, repeats: int | None) -> list[Workspace]:
        """One for each repeat. Before policy v3 there is one measurement, in the request's own folder."""
        folders = [self.folder / f"repeat-{number + 1}" for number in range(repeats)] if repeats else [self.folder]
        return list(map(Workspace, folders))

    def attempts(self) -> int:
        """How many measurements were begun after the first repeat had finished."""
        return _load(self._attempts, int) or 0

    def count_attempt(self, step: int = 1) -> None:
        _save(self._attempts, self.attempts() + step)

    @property
    def signed(self) -> bool:
        return any(file.is_file() for file in (self._unsent, self._sent, self._refused))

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

    @property
    def has_files_to_publish(self) -> bool:
        return self.record_file.is_file() and self._sent.is_file() and not (self.folder / "published").exists()

    def files_to_publish(self) -> list[Path]:
        repeats = list(map(Workspace, sorted(self.folder.glob("repeat-*"))))
        measured = (each for repeat in repeats for each in (*repeat.set_aside_ones(), repeat) if each.finished())
        return [self.record_file, *(each.output for each in measured)]

    def mark_published(self) -> None:
        (self.folder / "published").touch()

    def mark_refused(self) -> None:
        self._unsent.replace(self._refused)


class Spool:
    def __init__(self, folder: Path) -> None:
        self.folder: Final = folder.absolute()

    def slot(self, request: str) -> Slot:
        return Slot(self.folder / request.removeprefix("sha256:"))

    def unsent(self) -> list[Slot]:
        return [Slot(file.parent) for file in sorted(self.folder.glob("*/unsent.json"))]

    def unpublished(self) -> list[Slot]:
        slots = (Slot(file.parent) for file in sorted(self.folder.glob("*/record.json")))
        return [slot for slot in slots if slot.has_files_to_publish]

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
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        return None
    except (msgspec.DecodeError, ValueError) as cause:
        raise _damaged(file, cause) from None


def _damaged(file: Path, cause: Exception) -> Unreadable:
    return Unreadable("DAMAGED_FILE", str(file), f"{cause}; delete it, and the runner will make it again")


def _remove(entry: Path) -> None:
    if entry.is_dir() and not entry.is_symlink():
        shutil.rmtree(entry)
    else:
        entry.unlink()
