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
from keys.files import parse_private_key, write_private_key
from keys.note import VerifierKey
from ledger.errors import Conflict, Tampering, Unavailable, Unreadable
from ledger.files.source import InputFile
from ledger.store.database import Database
from ledger.store.guard import ForkGuard
from ledger.store.log import Log
from ledger.store.quotas import RateLimits
from ledger.store.revisions import migrate, require_current_schema
from ledger.store.sequencer import Sequencer
from ledger.times import now
from projections.store import loading
from projections.store.cohorts import RankMemory
from projections.store.projector import StoredProjection
from projections.store.reading import Reading


class Home(msgspec.Struct, frozen=True):
    """Where a ledger lives. Without a URL its database is a SQLite file in the folder."""

    folder: Path
    database_url: str | None = None

    @property
    def log_key_file(self) -> Path:
        return self.folder / "log.key"

    @property
    def admin_key_file(self) -> Path:
        return self.folder / "admin.key"

    @property
    def checkpoint_file(self) -> Path:
        return self.folder / "checkpoint"

    def database(self) -> Database:
        return Database(self.database_url or f"sqlite:///{self.folder.absolute() / 'ledger.db'}")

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


def initialise(home: Home, origin: str, clock: Callable[[], datetime] = now) -> VerifierKey:
    """Create the keys, the schema and event 0."""
    log, admin = PrivateKey.generate(), PrivateKey.generate()
    try:
        log_key = VerifierKey(origin, log.public)
        if len(origin) > 255:
            raise FormatError("is longer than 255 characters")
    except FormatError as cause:
        raise Unreadable("BAD_ORIGIN", "--origin", f"{cause}; use a name like ledger.example.org") from None
    if home.holds_ledger():
        raise Conflict("ALREADY_INITIALISED", home.database().name, "already holds a ledger")
    for file in (home.log_key_file, home.admin_key_file, home.checkpoint_file):
        if file.exists():
            # The key may have signed a log whose database is lost or elsewhere. A second event 0 would fork it.
            why = (
                "exists, but the database is empty; check --database-url, use `kiledger restore`, or pick a new folder"
            )
            raise Conflict("ALREADY_INITIALISED", str(file), why)
    entry, checkpoint = loading.genesis(origin, log=log, admin=admin, now=clock())
    home.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with home.database() as database:
        migrate(database)
        write_private_key(home.log_key_file, log)
        write_private_key(home.admin_key_file, admin)
        loading.load(database, [entry], checkpoint, log_key)
    return log_key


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
        self.ranks: Final = RankMemory()
        self.guard: Final = ForkGuard(self.log_key, None if read_only else home.checkpoint_file)
        self._key = None if read_only else read_key(home.log_key_file)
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
            raise _read_only()
        return self._sequencer

    @property
    def signing_key(self) -> PrivateKey:
        if self._key is None:
            raise _read_only()
        return self._key

    @contextmanager
    def reading(self, at: int | None = None, *, snapshot: bool = False) -> Iterator[Reading]:
        with self.database.snapshot() if snapshot else self.database.read() as session:
            yield Reading(session, self._log_key_text, at)

    def close(self) -> None:
        try:
            self.guard.sync()
        finally:
            self.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _read_only() -> Unavailable:
    return Unavailable("READ_ONLY", "this node", "is read-only and has no log key; ask a node that accepts writes")
