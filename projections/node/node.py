"""An open ledger: its database, its key, and the means to read and append."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import partial
from math import inf
from typing import Final, Self

from keys.ed25519 import PrivateKey
from keys.errors import FormatError
from keys.note import VerifierKey
from ledger.errors import Tampering, Unavailable, Unreadable
from ledger.files.atomic import require_room
from ledger.limits import KIB
from ledger.store.budget import Budget
from ledger.store.guard import ForkGuard, LogKeys, Permit
from ledger.store.guard import refused_as_read_only as refused_as_read_only
from ledger.store.log import Log
from ledger.store.quotas import RateLimits
from ledger.store.revisions import require_current_schema
from ledger.store.sequencer import Sequencer
from ledger.store.timekeeper import Timekeeper
from ledger.times import now
from projections.node.folder import DataFolder
from projections.queries.indexer import index_event
from projections.queries.reader import LedgerReader, RankCache
from projections.store.projector import StoredProjection, stored_state

_ROOM_FOR_AN_APPEND: Final = 256 * KIB
# A writer that is no server asks the witnesses again after this long.
_CONSULT_EVERY_S: Final = 60


class Node:
    """An open ledger. With `read_only` it never touches the log key, and can run on a replica."""

    def __init__(
        self,
        home: DataFolder,
        *,
        read_only: bool = False,
        rates: RateLimits | None = None,
        clock: Callable[[], datetime] = now,
        silence_limit_s: float | None = None,
        rekeying: bool = False,
    ) -> None:
        """With `rekeying`, it opens even if the current log key is lost."""
        home.require_ledger()
        self.home: Final = home
        self.database: Final = home.database(silence_limit_s)
        require_current_schema(self.database)
        with self.database.read() as session:
            self._first_key: Final = Log(session).stated_log_key()
        self._log_key_text = str(self._first_key)
        self._rank_cache = RankCache()
        self.log_keys: Final = LogKeys(self._read_log_keys, None if read_only else home.private_half)
        if not (read_only or rekeying or home.private_half(self.log_key)):
            home.read_log_key()  # a missing or damaged file has a message of its own
            why = f"is not the log key in force ({self.log_key}); put this ledger's own, newest log.key here"
            raise Tampering("WRONG_LOG_KEY", str(home.log_key_file), why)
        self.guard: Final = ForkGuard(self.database, self.log_keys, None if read_only else home.checkpoint_file)
        self._consulting, self._consulted_at = threading.Lock(), -inf
        self.guard.consult_witnesses = self._consult_witnesses
        self._timekeeper = Timekeeper(None if read_only else home.confirmed_time_file, clock)
        projector = partial(StoredProjection, log_key=self._log_key_text, indexer=index_event)
        self._sequencer = Sequencer(
            self.database, projector, origin=self.origin, guard=self.guard, timekeeper=self._timekeeper, rates=rates
        )

    @property
    def origin(self) -> str:
        return self._first_key.name

    @property
    def log_key(self) -> VerifierKey:
        return self.log_keys.newest

    @property
    def read_only(self) -> bool:
        return not self.log_keys.may_sign

    @property
    def sequencer(self) -> Sequencer:
        if self.read_only:
            raise refused_as_read_only()
        return self._sequencer

    @property
    def signing_key(self) -> PrivateKey:
        """For programs written against release 1.0. It bypasses the fork guard, so we never sign with it."""
        if self.read_only:
            raise refused_as_read_only()
        return self.log_keys.private()

    @contextmanager
    def reading(
        self, at: int | None = None, *, snapshot: bool = False, budget: Budget | None = None
    ) -> Iterator[LedgerReader]:
        """A snapshot has no budget, since it is for reading the whole log."""
        with self.database.snapshot() if snapshot else self.database.read(budget) as session:
            yield LedgerReader(session, self._log_key_text, self._rank_cache, at)

    @contextmanager
    def signing(self) -> Iterator[tuple[LedgerReader, Permit]]:
        """A snapshot, with the fork guard's permit to sign statements about it."""
        with self.guard.permit(write=False) as permit:
            yield LedgerReader(permit.session, self._log_key_text, self._rank_cache), permit

    def require_ready(self, reader: LedgerReader) -> None:
        """Raise whatever would keep this node from serving, or from appending unless it is read-only."""
        head, _ = self.guard.checked_head(reader.log)
        if self.read_only:
            return
        if not reader.session.accepts_writes():
            raise Unavailable("DATABASE_READ_ONLY", "database", "takes no writes; promote it, or serve --read-only")
        self.log_keys.private()
        self._require_room()
        self.guard.require_recent_save()
        self.guard.require_no_objection()
        self._timekeeper.time_after(head.recorded_at, reader.session)

    def checkpoint_of(self, snapshot: LedgerReader) -> str:
        """The checkpoint that a snapshot ends at, once the fork guard has allowed it to be served."""
        return self.guard.head_for_reader(snapshot.log).checkpoint

    def close(self) -> None:
        try:
            self.guard.close()
        finally:
            self.database.close()

    def _consult_witnesses(self) -> None:
        """Ask the witnesses that the data folder names, if any, whether they have seen another log than this one."""
        with self._consulting:
            if time.monotonic() - self._consulted_at < _CONSULT_EVERY_S and not self.guard.objection:
                return
            try:
                policy = self.home.witness_policy()
            except Unreadable as cause:
                why = f"{cause.why}. This node signs nothing until that file is mended or deleted"
                raise Unavailable("LOG_UNSAFE", cause.where, why) from None
            if policy is None:
                self.guard.objection = None
            else:
                from projections.node.witnessing import ask_once  # a node with no witnesses needs no HTTP client

                ask_once(self, policy)
            self._consulted_at = time.monotonic()

    def _read_log_keys(self) -> dict[VerifierKey, int]:
        # With the table lost or damaged the node must still open, or nothing could rebuild it.
        with suppress(Tampering, FormatError), self.database.read() as session:
            sizes = stored_state(session, self._log_key_text).log_keys
            return {VerifierKey.parse(key): size for key, size in sizes.items()}
        return {self._first_key: 1}

    def _require_room(self) -> None:
        for file, code, size in (
            (self.database.file, "DATABASE_UNAVAILABLE", _ROOM_FOR_AN_APPEND),
            (self.home.checkpoint_file, "CANNOT_REMEMBER", KIB),
        ):
            try:
                if file:
                    require_room(file.parent, size)
            except OSError as cause:
                where = f"the folder of {file and file.name}"
                raise Unavailable(code, where, f"cannot be written ({cause.strerror})") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
