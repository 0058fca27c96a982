"""An open ledger: its database, its key, and the means to read and append."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from typing import Final, Self

from keys.ed25519 import PrivateKey
from ledger.errors import Tampering, Unavailable
from ledger.store.guard import ForkGuard
from ledger.store.log import Log
from ledger.store.quotas import RateLimits
from ledger.store.revisions import require_current_schema
from ledger.store.sequencer import Sequencer
from ledger.times import now
from projections.node.folder import DataFolder
from projections.queries.indexer import index_event
from projections.queries.rank_cache import RankCache
from projections.queries.reader import LedgerReader
from projections.store.projector import StoredProjection


class Node:
    """An open ledger. With `read_only` it never touches the log key, and can run on a replica."""

    def __init__(
        self,
        home: DataFolder,
        *,
        read_only: bool = False,
        rates: RateLimits | None = None,
        clock: Callable[[], datetime] = now,
    ) -> None:
        home.require_ledger()
        self.home: Final = home
        self.database: Final = home.database()
        require_current_schema(self.database)
        with self.database.read() as session:
            self.log_key: Final = Log(session).stated_log_key()
        self._log_key_text = str(self.log_key)
        self._rank_cache = RankCache()
        self.guard: Final = ForkGuard(self.log_key, None if read_only else home.checkpoint_file)
        self._key = None if read_only else home.read_log_key()
        self._sequencer = None
        if self._key:
            if self._key.public != self.log_key.public:
                why = f"is not the key that event 0 names ({self.log_key}); put this ledger's own log.key here"
                raise Tampering("WRONG_LOG_KEY", str(home.log_key_file), why)
            projector = partial(StoredProjection, log_key=self._log_key_text, indexer=index_event)
            self._sequencer = Sequencer(
                self.database, projector, origin=self.origin, key=self._key, guard=self.guard, rates=rates, clock=clock
            )

    @property
    def origin(self) -> str:
        return self.log_key.name

    @property
    def read_only(self) -> bool:
        return self._key is None

    @property
    def sequencer(self) -> Sequencer:
        if self._sequencer is None:
            raise refused_as_read_only()
        return self._sequencer

    @property
    def signing_key(self) -> PrivateKey:
        if self._key is None:
            raise refused_as_read_only()
        return self._key

    @contextmanager
    def reading(self, at: int | None = None, *, snapshot: bool = False) -> Iterator[LedgerReader]:
        with self.database.snapshot() if snapshot else self.database.read() as session:
            yield LedgerReader(session, self._log_key_text, self._rank_cache, at)

    def checkpoint_of(self, snapshot: LedgerReader) -> str:
        """The checkpoint that a snapshot ends at, to be given out."""
        return self.guard.give_out(snapshot.log).checkpoint

    def close(self) -> None:
        try:
            self.guard.sync()
        finally:
            self.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def refused_as_read_only() -> Unavailable:
    return Unavailable("READ_ONLY", "this node", "is read-only and has no log key; ask a node that accepts writes")
