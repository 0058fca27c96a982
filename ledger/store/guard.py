"""Keeps a node from signing a second history. Everything that the log key signs passes through `ForkGuard.permit`.

A node remembers the newest checkpoint that it gave out, apart from the database. Before it signs again, the
database must prove that it still extends that checkpoint. A restored backup, a failover that lost commits
and a flipped bit all fail this check. A node that cannot save what it remembers does not sign either.

The checkpoint files of a data folder, which all processes of one node share.

`checkpoint` is only ever replaced by one that is proved to extend it. That proof needs the database, and saving must
not. So a process that lacks it saves beside the file, as `checkpoint.SIZE-ROOT`, until one that extends both is saved.

Which key signs which part of a log. Another process may replace the key at any time.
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


def saved_checkpoints(file: Path, open_checkpoint: Callable[[str, str], Checkpoint]) -> dict[Path, Checkpoint]:
    found = {}
    for path in (file, *file.parent.glob(f"{file.name}.[0-9]*-*")):
        try:
            found[path] = open_checkpoint(path.read_bytes().decode(errors="replace"), str(path))
        except FileNotFoundError:
            continue
    return found


def save_checkpoint(file: Path, newest: Checkpoint, saved: Mapping[Path, Checkpoint], extended: Container[str]) -> None:
    """Under the folder's lock. `extended` has the texts of those checkpoints that `newest` is proved to extend."""
    may_replace = file not in saved or saved[file].text in extended
    target = file if may_replace else file.with_name(f"{file.name}.{newest.size}-{newest.root.hex()[:16]}")
    write_atomically(target, newest.text.encode())
    for path, checkpoint in saved.items():
        if path not in (file, target) and checkpoint.text in extended:
            path.unlink(missing_ok=True)


class LogKeys:
    def __init__(
        self,
        read_sizes: Callable[[], dict[VerifierKey, int]],
        read_private: Callable[[VerifierKey], PrivateKey | None] | None,
    ) -> None:
        """`read_sizes` gives each key, oldest first, with the first size that it signs. A read-only node signs none."""
        self.may_sign: Final = read_private is not None
        self._read_sizes, self._read_private = read_sizes, read_private
        self._sizes = read_sizes()
        self._private: PrivateKey | None = None

    @property
    def newest(self) -> VerifierKey:
        """As of the newest checkpoint that was opened here."""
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
        """The newest key's private half."""
        key, private = self.newest, self._private
        if private is None or private.public != key.public:
            private = self._private = self._read_private(key) if self._read_private else None
        if private is None:
            why = f"lacks the log key in force, {key}, and signs nothing; copy the new log.key into its data folder"
            raise Unavailable("LOG_KEY_CHANGED", "this node", why)
        return private


# How long after a save the node may go on signing, and how long a save may wait for another worker's.
_MAX_LAG_S: Final = 1
_LOCK_WAIT_S: Final = 2
_RECOVERY: Final = (
    "This node will sign nothing, because that could fork the log. Point it at a database that holds every "
    "acknowledged event: an up-to-date standby, a point-in-time recovery, or `kiledger restore` of a newer "
    "export. See docs/operations.md."
)


class Permit(msgspec.Struct, frozen=True):
    """The log key, lent for one transaction whose head has passed the guard."""

    session: Session
    head: Head
    checkpoint: Checkpoint
    key: PrivateKey

    def under_witnessed(self, log_key: VerifierKey, *, covering: int) -> "Permit":
        """The same, for the witnessed checkpoint in place of the newest."""
        earlier = open_checkpoint(head_covering(self.session, covering, log_key).checkpoint, log_key)
        require_extends(earlier, self.checkpoint, Log(self.session).nodes)
        return msgspec.structs.replace(self, checkpoint=earlier)


class ForkGuard:
    def __init__(self, database: Database, keys: LogKeys, file: Path | None) -> None:
        """A read-only node has no file."""
        self._database, self._keys, self._file = database, keys, file
        self._lock = threading.Lock()
        self._newest: Checkpoint | None = None
        # Of the saved checkpoints: the texts of those that the newest one extends, and the others, until the database
        # has proved that it extends them too.
        self._extended: set[str] = set()
        self._unproved = list(saved_checkpoints(file, keys.open).values()) if file else []
        self._saved_at = -inf
        # Why the witnesses hold that the database is stale, if so many do that no quorum is left.
        self.objection: str | None = None

    @contextmanager
    def permit(self, *, write: bool, successor: PrivateKey | None = None) -> Iterator[Permit]:
        """A transaction under the head lock, or else a snapshot, or `Unavailable` if signing is not safe.

        A `successor` is lent in place of the key in force, which may be lost, to sign the commit that brings it in.
        """
        if not self._keys.may_sign:
            raise refused_as_read_only()
        self.require_memory()
        self.require_no_objection()
        with self._database.write() if write else self._database.snapshot() as session:
            head, checkpoint = self.checked_head(Log(session), lock=write)
            self.require_memory()  # the wait for the lock may have been long
            if self._keys.at(head.size) != self._keys.newest:  # a snapshot from just before a new key came in
                raise Unavailable("OVERLOADED", "this node", "is changing its log key; try again")
            yield Permit(session, head, checkpoint, successor or self._keys.private())
        if successor:
            self._keys.reload()

    def checked_head(self, log: Log, *, lock: bool = False) -> tuple[Head, Checkpoint]:
        """Read the head, and raise unless it is safe to build on."""
        # Taken first: whatever was given out by now is in the head read next.
        earlier = self._earlier()
        try:
            head = log.head(lock=lock)
            return head, self._accept(log, head, earlier)
        except Tampering as fault:
            raise Unavailable("LOG_UNSAFE", fault.where, f"{fault.why} ({fault.code}). {_RECOVERY}") from fault

    def give_out(self, log: Log) -> Head:
        """The head for a reader. A bad one is still shown, so that auditors can see it, but not remembered."""
        earlier, head = self._earlier(), log.head()
        if self._newest is None or head.size > self._newest.size:
            with suppress(Tampering):
                self._accept(log, head, earlier)
        return head

    def remember(self, checkpoint: Checkpoint) -> None:
        """Note a checkpoint that extends the newest one, before anyone is given it."""
        with self._lock:
            if self._newest is None or checkpoint.size > self._newest.size:
                self._newest = checkpoint

    def require_memory(self) -> None:
        """Only a recent save shows that the node can remember. A busy server has one from the background."""
        if time.monotonic() - self._saved_at > _MAX_LAG_S:
            self._save(even_if_unchanged=True)

    def require_no_objection(self) -> None:
        if self.objection:
            advice = "Their answers are unsigned: if they are wrong, take them out of the --witnesses file"
            raise Unavailable("LOG_UNSAFE", "the witnesses", f"{self.objection}. {advice}. {_RECOVERY}")

    def sync(self) -> None:
        """Save what this process gave out, and hold the database to what the node's other processes did."""
        self._save()
        if self._unproved:
            with self._database.read() as session:
                self.checked_head(Log(session))

    def close(self) -> None:
        if self._newest and self._newest.text not in self._extended:
            self._save()
            if self._unproved:
                with suppress(Unavailable):  # all is saved; this only brings it into one file
                    self.sync()
                    self._save()

    def _earlier(self) -> list[Checkpoint]:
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
                f"cannot be saved ({cause.strerror or cause}), so this node signs nothing: it could not tell a stale "
                "database after a restart. It resumes once its data folder can be written"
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
