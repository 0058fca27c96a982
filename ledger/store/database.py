"""Connections and transactions. A driver error becomes `Unavailable` or `Tampering`, unless our SQL caused it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, Final, Self

import sqlalchemy as sa

from ledger.errors import Tampering, Unavailable
from ledger.store import postgres, sqlite
from ledger.store.budget import Budget
from ledger.store.schema import metadata
from ledger.store.sql import Session
from ledger.store.urls import describe_url, parse_url

LOCK_WAIT_S: Final = 10
_SCRUB_WAIT_MS: Final = 100

_MISSING: Final = re.compile(r'(?:no such (?:table|column): |(?:relation|column) "?(?=\S+ does not exist))([\w.]+)')
_NO_PRIVILEGE: Final = "42501"


class Database:
    def __init__(self, place: str | Path, *, silence_limit_s: float | None = None, disposable: bool = False) -> None:
        """`place` is a database URL, or the path of a SQLite file. By default a statement may take any time.

        A `disposable` file is not kept safe from a crash.
        """
        parsed = sa.URL.create("sqlite", database=str(place)) if isinstance(place, Path) else parse_url(place)
        self.postgres: Final = parsed.get_backend_name() == "postgresql"
        self.file: Final = None if self.postgres else Path(parsed.database or "")
        self.name: Final = str(self.file or describe_url(parsed))
        self._silence_limit_s, self._disposable = silence_limit_s, disposable
        # Transactions are begun by hand below, so the driver must begin none.
        self.engine: Final = sa.create_engine(
            parsed,
            isolation_level="AUTOCOMMIT",
            pool_reset_on_return=None,
            pool_size=10,
            max_overflow=10,
            pool_timeout=LOCK_WAIT_S,
            pool_use_lifo=True,
        )
        sa.event.listen(self.engine, "do_connect", self._connect)
        self._driver: Any = self.engine.dialect.loaded_dbapi

    @contextmanager
    def read(self, budget: Budget | None = None) -> Iterator[Session]:
        """No transaction. Rows are only ever added, so reads bounded by one log size agree without one."""
        with self._translating_errors(), self.engine.connect() as connection:
            session = Session(connection, budget)
            try:
                with self._enforcing(budget, session) if budget else nullcontext():
                    yield session
            except self._driver.Error:  # from the driver's cursor, so SQLAlchemy has not seen it
                lost = getattr(session.connection, "closed", False)
                connection.invalidate()
                if lost:
                    self.engine.dispose()  # the server went away, so the idle connections are dead too
                raise

    @contextmanager
    def snapshot(self) -> Iterator[Session]:
        """One unchanging view, for reads that must not meet an erasure without its redaction."""
        begin = postgres.BEGIN_SNAPSHOT if self.postgres else sqlite.BEGIN_SNAPSHOT
        with self.read() as session, _transaction(session, begin):
            yield session

    @contextmanager
    def write(self, *, long: bool = False) -> Iterator[Session]:
        """Commits on leaving. If that raises, the outcome is unknown."""
        begin = (postgres.BEGIN_LONG_WRITE if long else postgres.BEGIN_WRITE) if self.postgres else sqlite.BEGIN_WRITE
        with self.read() as session, _transaction(session, begin):
            yield session

    @contextmanager
    def change_schema(self) -> Iterator[sa.Connection]:
        """A SQLAlchemy connection in a transaction that excludes other schema changes."""
        begin = "BEGIN; SELECT pg_advisory_xact_lock(6962)" if self.postgres else sqlite.BEGIN_WRITE
        # `engine.begin` tells Alembic that committing is not its job.
        with self._translating_errors(), self.engine.begin() as connection, _transaction(Session(connection), begin):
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

    def evict_frozen_writers(self) -> int:
        """End the appends that have waited 25 s for their node, which frees the head lock. Returns their number."""
        if not self.postgres:
            return 0
        with self.read() as session:
            return len(session.select(postgres.EVICT_FROZEN_WRITERS))

    def table_names(self) -> set[str]:
        with self._translating_errors():
            return set(sa.inspect(self.engine).get_table_names())

    def close(self) -> None:
        self.engine.dispose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _connect(self, dialect: object, record: object, arguments: list[Any], parameters: dict[str, Any]) -> Any:
        if self.postgres:
            return postgres.connect(parameters, lock_wait_s=LOCK_WAIT_S, silence_limit_s=self._silence_limit_s)
        return sqlite.connect(arguments[0], lock_wait_s=LOCK_WAIT_S, disposable=self._disposable)

    @contextmanager
    def _enforcing(self, budget: Budget, session: Session) -> Iterator[None]:
        backend = postgres if self.postgres else sqlite
        backend.enforce(session.connection, budget)
        try:
            yield
        except (self._driver.Error, sa.exc.DBAPIError) as error:
            if budget.is_spent() and backend.was_stopped(getattr(error, "orig", error)):
                raise budget.exceeded() from None
            raise
        finally:
            with suppress(self._driver.Error):  # SQLAlchemy has closed the connection if it was lost
                backend.enforce(session.connection, None)

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except (self._driver.Error, sa.exc.DBAPIError, sa.exc.TimeoutError) as error:
            cause = getattr(error, "orig", error)
            where, reason = f"database {self.name}", str(cause).strip().partition("\n")[0]
            if (missing := _MISSING.match(reason)) and _is_in_schema(missing[1]):
                why = f"has lost {missing[1]}; `kiledger rebuild` recreates a projection's table if all of it is gone"
                raise Tampering("PROJECTION_DAMAGED", "database", why) from error
            if reason.endswith("already exists"):
                why = f"{reason}; give the ledger a database of its own"
                raise Unavailable("DATABASE_IN_USE", where, why) from error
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


def _is_in_schema(name: str) -> bool:
    """Whether the schema has this table, or this `table.column`. Any other name is a bug in our SQL."""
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
