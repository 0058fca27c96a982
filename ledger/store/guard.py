"""The fork guard, which keeps a node from signing two different histories.

A node remembers the newest checkpoint that it has shown anyone, in memory and in its data folder. Before it signs, the
database must prove that it extends that checkpoint; a restored backup or a failover that lost commits cannot. An open
node gets its log key from `ForkGuard.permit`. Only the first checkpoint of a new ledger is signed without it.
"""

import threading
import time
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from math import inf
from pathlib import Path
from typing import Final

import msgspec

from keys.ed25519 import PrivateKey
from keys.note import VerifierKey, key_named_in
from ledger.errors import Tampering, Unavailable
from ledger.files.atomic import locked, write_atomically
from ledger.store.database import Database
from ledger.store.log import Head, Log, head_covering
from ledger.store.sql import Session
from ledger.tlog import merkle
from ledger.tlog.checkpoint import Checkpoint, open_checkpoint, open_under_any, require_extends

_MAX_LAG_S: Final = 1  # how long the node may go on signing after it last saved its checkpoint
_LOCK_WAIT_S: Final = 2  # how long a save may wait for that of another process
_RECOVERY: Final = (
    "This node will sign nothing, because that could fork the log. Point it at a database that holds every "
    "acknowledged event: an up-to-date standby, a point-in-time recovery, or `kiledger restore` of a newer "
    "export. See docs/operations.md."
)


class LogKeys:
    """Which key signs which sizes of the log. Another process may replace the key at any time."""

    def __init__(
        self,
        read_sizes: Callable[[], dict[VerifierKey, int]],
        read_private: Callable[[VerifierKey], PrivateKey | None] | None,
    ) -> None:
        """`read_sizes` gives each key, oldest first, with the first size that it signs."""
        self.may_sign: Final = read_private is not None  # a read-only node reads no private key
        self._read_sizes, self._read_private = read_sizes, read_private
        self._sizes = read_sizes()
        self._private: PrivateKey | None = None

    @property
    def newest(self) -> VerifierKey:
        """The newest key that this process has seen."""
        return next(reversed(self._sizes))

    def at(self, size: int) -> VerifierKey:
        return next(key for key, first in reversed(self._sizes.items()) if first <= max(size, 1))

    def reload(self) -> None:
        if len(sizes := self._read_sizes()) > len(self._sizes):  # a stale database must not bring an old key back
            self._sizes = sizes

    def open(self, text: str, where: str) -> Checkpoint:
        if key_named_in(text, self._sizes) is None:
            self.reload()
        checkpoint = open_under_any(text, list(self._sizes), where)
        if key_named_in(text, reversed(self._sizes)) != self.at(checkpoint.size):
            raise Tampering("WRONG_LOG_KEY", where, f"is not signed by the key in force at size {checkpoint.size}")
        return checkpoint

    def private(self) -> PrivateKey:
        key, private = self.newest, self._private
        if private is None or private.public != key.public:
            private = self._private = self._read_private(key) if self._read_private else None
        if private is None:
            why = f"lacks the log key in force, {key}, and signs nothing; copy the new log.key into its data folder"
            raise Unavailable("LOG_KEY_CHANGED", "this node", why)
        return private


class Permit(msgspec.Struct, frozen=True):
    """The log key, lent for one transaction whose head has passed the guard."""

    session: Session
    head: Head
    checkpoint: Checkpoint
    key: PrivateKey

    def under_witnessed(self, log_key: VerifierKey, *, covering: int) -> "Permit":
        """The same permit, with the checkpoint that the witnesses cosigned in place of the newest one."""
        earlier = open_checkpoint(head_covering(self.session, covering, log_key).checkpoint, log_key)
        require_extends(earlier, self.checkpoint, Log(self.session).nodes)
        return msgspec.structs.replace(self, checkpoint=earlier)


class ForkGuard:
    def __init__(self, database: Database, keys: LogKeys, file: Path | None) -> None:
        """All processes of a node share the checkpoint `file`. A read-only node has none."""
        self._database, self._keys, self._file = database, keys, file
        self._lock = threading.Lock()
        self._newest: Checkpoint | None = None
        # A saved checkpoint is unproved until the database is found to extend it. Then its text moves to `_extended`.
        self._extended: set[str] = set()
        self._unproved = list(saved_checkpoints(file, keys.open).values()) if file else []
        self._saved_at = -inf
        # This holds their reasons while so many witnesses call the database outdated that no quorum is left.
        self.objection: str | None = None
        # This brings `objection` up to date before each permit. A server does that in the background instead.
        self.consult_witnesses: Callable[[], None] | None = None

    @contextmanager
    def permit(self, *, write: bool, successor: PrivateKey | None = None) -> Iterator[Permit]:
        """Lend the log key for a write under the head lock, or for a snapshot. Raise `Unavailable` if that is unsafe.

        A `successor` is a new log key. It signs the commit that brings it in, since the old key may be lost.
        """
        if not self._keys.may_sign:
            raise refused_as_read_only()
        if self.consult_witnesses:
            self.consult_witnesses()
        self.require_recent_save()
        self.require_no_objection()
        with self._database.write() if write else self._database.snapshot() as session:
            head, checkpoint = self.checked_head(Log(session), lock=write)
            self.require_recent_save()  # the wait for the lock may have been long
            if self._keys.at(head.size) != self._keys.newest:  # a snapshot from just before a new key came in
                raise Unavailable("OVERLOADED", "this node", "is changing its log key; try again")
            yield Permit(session, head, checkpoint, successor or self._keys.private())
        if successor:
            self._keys.reload()

    def checked_head(self, log: Log, *, lock: bool = False) -> tuple[Head, Checkpoint]:
        """Read the head, and raise unless it is safe to build on."""
        # The order matters: a head that is read later must hold every checkpoint that was shown before.
        earlier = self._remembered()
        try:
            head = log.head(lock=lock)
            return head, self._accept(log, head, earlier)
        except Tampering as fault:
            raise Unavailable("LOG_UNSAFE", fault.where, f"{fault.why} ({fault.code}). {_RECOVERY}") from fault

    def head_for_reader(self, log: Log) -> Head:
        """Read the head and remember it. A bad one is not remembered, but is returned so that auditors can see it."""
        earlier, head = self._remembered(), log.head()
        if self._newest is None or head.size > self._newest.size:
            with suppress(Tampering):
                self._accept(log, head, earlier)
        return head

    def remember(self, checkpoint: Checkpoint) -> None:
        """Call this before anyone sees the checkpoint. The caller knows that it extends the newest one."""
        with self._lock:
            if self._newest is None or checkpoint.size > self._newest.size:
                self._newest = checkpoint

    def require_recent_save(self) -> None:
        """A node that cannot save its checkpoint must not sign. A busy server saves it in the background."""
        if time.monotonic() - self._saved_at > _MAX_LAG_S:
            self._save(even_if_unchanged=True)

    def require_no_objection(self) -> None:
        if self.objection:
            advice = (
                "Their answers are unsigned: if they are wrong, take them out of the --witnesses file, "
                "and out of its copy in the data folder, witnesses.policy"
            )
            raise Unavailable("LOG_UNSAFE", "the witnesses", f"{self.objection}. {advice}. {_RECOVERY}")

    def sync(self) -> None:
        """Save this process's newest checkpoint, and check the database against those that other processes saved."""
        self._save()
        if self._unproved:
            with self._database.read() as session:
                self.checked_head(Log(session))

    def close(self) -> None:
        if self._newest and self._newest.text not in self._extended:
            self._save()
            if self._unproved:
                with suppress(Unavailable):  # everything is saved by now, and this only merges the files
                    self.sync()
                    self._save()

    def _remembered(self) -> list[Checkpoint]:
        with self._lock:
            return [each for each in (self._newest, *self._unproved) if each]

    def _save(self, *, even_if_unchanged: bool = False) -> None:
        if self._file is None:
            return
        try:
            with locked(self._file.parent, wait_s=_LOCK_WAIT_S):
                saved = saved_checkpoints(self._file, self._keys.open)
                with self._lock:
                    began, newest = time.monotonic(), self._newest
                    known = self._extended | {newest.text} if newest else self._extended
                    self._extended = extended = {each.text for each in saved.values() if each.text in known}
                    self._unproved = [each for each in saved.values() if each.text not in known]
                may_tidy = not self._unproved and saved != {self._file: newest}
                if newest and (even_if_unchanged or may_tidy or newest not in saved.values()):
                    save_checkpoint(self._file, newest, saved, extended)
                    with self._lock:
                        self._extended, self._saved_at = self._extended | {newest.text}, began
        except OSError as cause:
            self._saved_at = -inf
            why = (
                f"cannot be saved ({cause.strerror or cause}), so this node signs nothing, because after a restart it "
                "would not notice an outdated database. It resumes once its data folder can be written"
            )
            raise Unavailable("CANNOT_REMEMBER", "the node's checkpoint file", why) from cause

    def _accept(self, log: Log, head: Head, earlier: Sequence[Checkpoint]) -> Checkpoint:
        """Remember the head's checkpoint, if the stored tree gives its root and extends each earlier one."""
        known = next((each for each in earlier if each.text == head.checkpoint), None)
        checkpoint = known or self._keys.open(head.checkpoint, "the stored checkpoint")
        _require_sound(log, head, checkpoint, [each for each in earlier if each is not known])
        self.remember(checkpoint)
        with self._lock:
            self._extended = self._extended | {each.text for each in self._unproved if each in earlier}
            self._unproved = [each for each in self._unproved if each not in earlier]
        return checkpoint


def refused_as_read_only() -> Unavailable:
    return Unavailable("READ_ONLY", "this node", "is read-only and has no log key; ask a node that accepts writes")


def _require_sound(log: Log, head: Head, checkpoint: Checkpoint, earlier: Sequence[Checkpoint]) -> None:
    frontier = merkle.split_hashes(head.frontier)
    edge = merkle.nodes_covering(0, checkpoint.size)
    if head.size != checkpoint.size or len(frontier) != len(edge) or merkle.fold(frontier) != checkpoint.root:
        raise Tampering("BAD_FRONTIER", "table head", "the stored frontier does not give the last signed root")
    sizes = [each.size for each in earlier if each.size < head.size]
    spans = [span for size in sizes for span in ((0, size), *merkle.consistency_spans(size, head.size))]
    stored = log.nodes({*edge, *(node for span in spans for node in merkle.nodes_covering(*span))})  # one read
    if [stored[node] for node in edge] != frontier:
        raise Tampering("BAD_FRONTIER", "table events", "the stored hashes do not give the last signed root")
    for each in earlier:
        require_extends(each, checkpoint, lambda _: stored)


def saved_checkpoints(file: Path, open_checkpoint: Callable[[str, str], Checkpoint]) -> dict[Path, Checkpoint]:
    found = {}
    for path in (file, *file.parent.glob(f"{file.name}.[0-9]*-*")):
        try:
            found[path] = open_checkpoint(path.read_bytes().decode(errors="replace"), str(path))
        except FileNotFoundError:
            continue
    return found


def save_checkpoint(file: Path, newest: Checkpoint, saved: Mapping[Path, Checkpoint], extended: Container[str]) -> None:
    """Call this under the folder's lock. `extended` has the texts of the checkpoints that `newest` is known to extend.

    It replaces only those. Proving more needs the database, so it may save beside `file`, as `checkpoint.SIZE-ROOT`.
    """
    may_replace = file not in saved or saved[file].text in extended
    target = file if may_replace else file.with_name(f"{file.name}.{newest.size}-{newest.root.hex()[:16]}")
    write_atomically(target, newest.text.encode())
    for path, checkpoint in saved.items():
        if path not in (file, target) and checkpoint.text in extended:
            path.unlink(missing_ok=True)
