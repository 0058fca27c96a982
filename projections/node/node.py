"""A ledger as one machine holds it: a data folder, and the database that goes with it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Final, Self

import msgspec

from keys.ed25519 import PrivateKey
from keys.errors import FormatError
from keys.files import parse_private_key
from ledger.errors import Tampering, Unavailable, Unreadable
from ledger.files.source import InputFile
from ledger.store.database import Database
from ledger.store.guard import ForkGuard
from ledger.store.log import Log
from ledger.store.quotas import RateLimits
from ledger.store.revisions import require_current_schema
from ledger.store.sequencer import Sequencer
from ledger.times import now
from projections.queries.rank_cache import Memory
from projections.queries.reader import Reading
from projections.store.projector import StoredProjection


class Home(msgspec.Struct, frozen=True):
    """Where a ledger lives. Without a URL its database is a SQLite file in the folder. A reader needs no folder."""

    folder: Path | None
    database_url: str | None = None

    @property
    def log_key_file(self) -> Path:
        return self._file("log.key")

    @property
    def admin_key_file(self) -> Path:
        return self._file("admin.key")

    @property
    def checkpoint_file(self) -> Path:
        return self._file("checkpoint")

    def has_log_key(self) -> bool:
        return self.folder is not None and self.log_key_file.exists()

    def read_log_key(self) -> PrivateKey:
        if not self.log_key_file.exists():
            raise Unreadable("NO_LOG_KEY", str(self.log_key_file), "is missing; copy it there, or serve --read-only")
        return read_key(self.log_key_file)

    def database(self) -> Database:
        return Database(self.database_url or self._file("ledger.db").absolute())

    def _file(self, name: str) -> Path:
        if self.folder is None:
            raise Unreadable("NO_DATA_FOLDER", "--data", f"is needed to find {name}")
        return self.folder / name

    def holds_ledger(self) -> bool:
        with self.database() as database:
            if (database.file and not database.file.exists()) or "head" not in database.table_names():
                return False
            with database.read() as session:
                return Log(session).exists()

    def require_ledger(self) -> None:
        if not self.holds_ledger():
            why = "holds no ledger; create one with `kiledger init`, or check --data and --database-url"
            raise Unreadable("NO_LEDGER", self.database().name if self.database_url else str(self.folder), why)


def read_key(path: Path) -> PrivateKey:
    try:
        return parse_private_key(InputFile(path).text())
    except FormatError as cause:
        raise Unreadable("BAD_KEY_FILE", str(path), str(cause)) from None


class Node:
    """An open ledger. With `read_only` it never touches the log key, and can run on a replica."""

    def __init__(
        self,
        home: Home,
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
        self._memory = Memory()
        self.guard: Final = ForkGuard(self.log_key, None if read_only else home.checkpoint_file)
        self._key = None if read_only else home.read_log_key()
        self._sequencer = None
        if self._key:
            if self._key.public != self.log_key.public:
                why = f"is not the key that event 0 names ({self.log_key}); put this ledger's own log.key here"
                raise Tampering("WRONG_LOG_KEY", str(home.log_key_file), why)
            projector = partial(StoredProjection, log_key=self._log_key_text)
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
    def reading(self, at: int | None = None, *, snapshot: bool = False) -> Iterator[Reading]:
        with self.database.snapshot() if snapshot else self.database.read() as session:
            yield Reading(session, self._log_key_text, self._memory, at)

    def checkpoint_of(self, snapshot: Reading) -> str:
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
