"""Keeps a node from signing a second history.

A node remembers the newest checkpoint that it gave out, apart from the database. Before it signs again, the
database must prove that it still extends that checkpoint. A restored backup, a failover that lost commits
and a flipped bit all fail this check.
"""

import threading
from pathlib import Path
from typing import Final

from keys.note import VerifierKey
from ledger.errors import Tampering, Unavailable
from ledger.files.atomic import locked, write_atomically
from ledger.store.log import Head, Log
from ledger.tlog import merkle
from ledger.tlog.checkpoint import Checkpoint, open_checkpoint, require_extends

_RECOVERY: Final = (
    "This node will not append, because that could fork the log. Point it at a database that holds every "
    "acknowledged event: an up-to-date standby, a point-in-time recovery, or `kiledger restore` of a newer "
    "export. See docs/operations.md."
)


class ForkGuard:
    def __init__(self, log_key: VerifierKey, file: Path | None) -> None:
        self._log_key, self._file = log_key, file
        self._lock = threading.Lock()
        self._saved: Checkpoint | None = None
        self._newest = self._read_file()

    def checked_head(self, log: Log, *, lock: bool = False) -> tuple[Head, Checkpoint]:
        """Read the head, and raise unless it is safe to build on."""
        newest = self._newest  # taken first: whatever was given out by now is in the head read next
        try:
            head = log.head(lock=lock)
            return head, self._check(log, head, newest)
        except Tampering as fault:
            raise Unavailable("LOG_UNSAFE", fault.where, f"{fault.why} ({fault.code}). {_RECOVERY}") from fault

    def remember(self, checkpoint: Checkpoint) -> None:
        """Note a checkpoint that extends the newest one, before anyone is given it."""
        with self._lock:
            if self._newest is None or checkpoint.size > self._newest.size:
                self._newest = checkpoint

    def give_out(self, log: Log) -> Head:
        """The head for a reader. A bad one is still shown, so that auditors can see it, but not remembered."""
        newest = self._newest
        head = log.head()
        if newest is None or head.size > newest.size:
            try:
                self.remember(self._check(log, head, newest))
            except Tampering:
                return head
        return head

    def sync(self) -> None:
        """Meet this node's other workers in the file that they share: the newer checkpoint wins."""
        if self._file is None:
            return
        with locked(self._file.parent):
            newest, self._saved = self._newest, self._read_file()
            if self._saved and (newest is None or newest.size <= self._saved.size):
                self.remember(self._saved)
            elif newest:
                write_atomically(self._file, newest.text.encode())
                self._saved = newest

    def _read_file(self) -> Checkpoint | None:
        if self._file is None:
            return None
        try:
            text = self._file.read_bytes().decode(errors="replace")
        except FileNotFoundError:
            return None
        if self._saved and self._saved.text == text:
            return self._saved
        return open_checkpoint(text, self._log_key, str(self._file))

    def _check(self, log: Log, head: Head, newest: Checkpoint | None) -> Checkpoint:
        known = newest if newest and newest.text == head.checkpoint else None
        checkpoint = known or open_checkpoint(head.checkpoint, self._log_key, "the stored checkpoint")
        frontier = merkle.split_hashes(head.frontier)
        edge = merkle.nodes_covering(0, checkpoint.size)
        if head.size != checkpoint.size or len(frontier) != len(edge) or merkle.fold(frontier) != checkpoint.root:
            raise Tampering("BAD_FRONTIER", "table head", "the stored frontier does not give the last signed root")
        spans = []
        if newest and newest.size < head.size:
            spans = [(0, newest.size), *merkle.consistency_spans(newest.size, head.size)]
        stored = log.nodes({*edge, *(node for span in spans for node in merkle.nodes_covering(*span))})
        if [stored[node] for node in edge] != frontier:
            raise Tampering("BAD_FRONTIER", "table events", "the stored hashes do not give the last signed root")
        if newest and not known:
            require_extends(newest, checkpoint, lambda _: stored)
        return checkpoint
