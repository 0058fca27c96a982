"""Connections and transactions. Every driver error leaves here as an outage, as damage, or as our own bug."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Final, Self

import sqlalchemy as sa

from ledger.errors import Tampering, Unavailable
from ledger.store.schema import metadata
from ledger.store.sql import Session
from ledger.store.urls import parse_url

LOCK_WAIT_S: Final = 10
_SCRUB_WAIT_MS: Final = 100

_SQLITE_SETTINGS: Final = (
    "journal_mode = WAL",
    "synchronous = FULL",
    "secure_delete = ON",  # or erased text would stay in free pages
    "recursive_triggers = ON",
    "cache_size = -32768",
    "wal_autocheckpoint = 8000",  # pages; at the default, each large commit is copied to the database at once
)
_POSTGRES_SETTINGS: Final = (
    f"SET lock_timeout = '{LOCK_WAIT_S}s'",
    # Every query and join has an index. A plan made while a table was small or not yet analysed must not read it whole.
    "SET enable_seqscan = off",
    "SET enable_hashjoin = off",
    "SET enable_mergejoin = off",
    "SET jit = off",
    "SET extra_float_digits = 3",  # or a value read as text could lose its last digits
    # A receipt promises durability, whatever the server's default is.
    "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'",
)
_POSTGRES_DEFAULTS: Final = {
    "connect_timeout": 3,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "tcp_user_timeout": 15_000,
    "application_name": "kiledger",
    "client_encoding": "utf8",
}
# Read committed: a snapshot taken before the lock would be stale once the lock is held. The timeout frees
# the lock if this node freezes while holding it.
_POSTGRES_WRITE: Final = (
    "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '{idle_s}s'"
)

_MISSING: Final = re.compile(r'(?:no such (?:table|column): |(?:relation|column) "?(?=\S+ does not exist))([\w.]+)')
_NO_PRIVILEGE: Final = "42501"

sqlite3.register_converter("BOOLEAN", lambda stored: stored != b"0")


class Database:
    def __init__(self, place: str | Path) -> None:
        """`place` is a database URL, or the path of a SQLite file."""
        parsed = sa.URL.create("sqlite", database=str(place)) if isinstance(place, Path) else parse_url(place)
        self.postgres: Final = parsed.get_backend_name() == "postgresql"
        self.file: Final = None if self.postgres else Path(parsed.database or "")
        self.name: Final = str(self.file or parsed.set(drivername="postgresql", query={}).render_as_string())
        if self.postgres:
            arguments = {name: value for name, value in _POSTGRES_DEFAULTS.items() if name not in parsed.query}
        else:
            arguments = {"timeout": LOCK_WAIT_S, "detect_types": sqlite3.PARSE_DECLTYPES, "cached_statements": 512}
        # Transactions are begun by hand below, so the driver must begin none.
        self.engine: Final = sa.create_engine(
            parsed,
            connect_args=arguments,
            isolation_level="AUTOCOMMIT",
            pool_reset_on_return=None,
            pool_size=10,
            max_overflow=10,
            pool_timeout=LOCK_WAIT_S,
            pool_use_lifo=True,
        )
        sa.event.listen(self.engine, "connect", self._configure)
        self._driver: Any = self.engine.dialect.loaded_dbapi

    @contextmanager
    def read(self) -> Iterator[Session]:
        """No transaction. Rows are only ever added, so reads bounded by one log size agree without one."""
        with self._outages(), self.engine.connect() as connection:
            session = Session(connection)
            try:
                yield session
            except self._driver.Error:  # from the driver's cursor, so SQLAlchemy has not seen it
                lost = getattr(session.connection, "broken", False)
                connection.invalidate()
                if lost:
                    self.engine.dispose()  # the server went away, so the idle connections are dead too
                raise

    @contextmanager
    def snapshot(self) -> Iterator[Session]:
        """One unchanging view, for reads that must not meet an erasure without its redaction."""
        begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY" if self.postgres else "BEGIN"
        with self.read() as session, _transaction(session, begin):
            yield session

    @contextmanager
    def write(self, *, long: bool = False) -> Iterator[Session]:
        """Commits on leaving. If that raises, the outcome is unknown."""
        begin = _POSTGRES_WRITE.format(idle_s=0 if long else 30) if self.postgres else "BEGIN IMMEDIATE"
        with self.read() as session, _transaction(session, begin):
            yield session

    @contextmanager
    def change_schema(self) -> Iterator[sa.Connection]:
        """A SQLAlchemy connection in a transaction that excludes other schema changes."""
        begin = "BEGIN; SELECT pg_advisory_xact_lock(6962)" if self.postgres else "BEGIN IMMEDIATE"
        # `engine.begin` tells Alembic that committing is not its job.
        with self._outages(), self.engine.begin() as connection, _transaction(Session(connection), begin):
            yield connection

    def scrub(self) -> bool:
        """Drop the old pages that SQLite's write-ahead log holds. False if a reader still needs them."""
        if self.postgres:
            return True
        with self.read() as session:
            session.run_sql(f"PRAGMA busy_timeout = {_SCRUB_WAIT_MS}")  # writers wait as long as we do
            try:
                busy = session.connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
            finally:
                session.run_sql(f"PRAGMA busy_timeout = {LOCK_WAIT_S * 1000}")
        return not busy

    def table_names(self) -> set[str]:
        with self._outages():
            return set(sa.inspect(self.engine).get_table_names())

    def close(self) -> None:
        self.engine.dispose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _configure(self, connection: Any, _: object) -> None:
        for setting in _POSTGRES_SETTINGS if self.postgres else [f"PRAGMA {each}" for each in _SQLITE_SETTINGS]:
            connection.execute(setting)

    @contextmanager
    def _outages(self) -> Iterator[None]:
        try:
            yield
        except (self._driver.Error, sa.exc.DBAPIError, sa.exc.TimeoutError) as error:
            cause = getattr(error, "orig", error)
            where, reason = f"database {self.name}", str(cause).strip().partition("\n")[0]
            if (missing := _MISSING.match(reason)) and _is_ours(missing[1]):
                why = (
                    f"has lost {missing[1]}; `kiledger rebuild` makes a projection's table again once it is wholly gone"
                )
                raise Tampering("PROJECTION_DAMAGED", "database", why) from error
            if reason.endswith("already exists"):
                raise Unavailable(
                    "DATABASE_IN_USE", where, f"{reason}; give the ledger a database of its own"
                ) from error
            if self._is_our_mistake(cause):
                raise
            raise Unavailable("DATABASE_UNAVAILABLE", where, reason) from error

    def _is_our_mistake(self, cause: Exception) -> bool:
        """Whether the statement is at fault, so that trying again cannot help."""
        if getattr(cause, "sqlstate", None) == _NO_PRIVILEGE:
            return False
        # SQLite files bad SQL under OperationalError, beside full disks and locks.
        is_bad_sql = getattr(cause, "sqlite_errorname", None) == "SQLITE_ERROR"
        driver = self._driver
        return is_bad_sql or isinstance(cause, driver.ProgrammingError | driver.IntegrityError | driver.DataError)


def _is_ours(name: str) -> bool:
    """Whether the schema has this table, or this `table.column`. A name that it lacks is a slip in our SQL."""
    table, _, column = name.partition(".")
    return table in metadata.tables and (not column or column in metadata.tables[table].columns)


@contextmanager
def _transaction(session: Session, begin: str) -> Iterator[None]:
    session.run_sql(begin)
    try:
        yield
        session.run_sql("COMMIT")
    except BaseException:
        with suppress(Exception):  # on a lost connection there is nothing left to roll back
            session.run_sql("ROLLBACK")
        raise
