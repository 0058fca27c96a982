"""A connection, with two ways of running the statements that are written in SQLAlchemy Core.

`select`, `stream` and `execute` are plain SQLAlchemy. Appends, run views, ranks and proofs cannot afford that, since
it costs more than their queries do. They compile a `Query` once; `rows`, `run` and `insert` use the raw cursor.
"""

from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from datetime import datetime
from functools import cache
from itertools import chain
from typing import Any, Final, cast

import msgspec
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from ledger.store.budget import Budget

# A row as the driver gives it: a tuple of the columns selected.
Record = Any

_DIALECTS: Final[dict[bool, sa.Dialect]] = {
    True: postgresql.psycopg.dialect(paramstyle="pyformat"),  # type: ignore[no-untyped-call]
    False: sqlite.pysqlite.dialect(paramstyle="named"),
}
_STREAM_ROWS: Final = 256
_SORT_KIB: Final = 4096
_INSERT_ROWS: Final = 128
_POSTGRES_TYPES: Final = {int: "int8", str: "text", bytes: "bytea", bool: "bool", float: "float8"}


class _Among(FunctionElement[bool]):
    inherit_cache = True


@compiles(_Among, "sqlite")
def _among_sqlite(element: _Among, compiler: SQLCompiler, **options: Any) -> str:
    column, values = (compiler.process(clause, **options) for clause in element.clauses)
    return f"{column} IN (SELECT value FROM json_each({values}))"


@compiles(_Among, "postgresql")
def _among_postgresql(element: _Among, compiler: SQLCompiler, **options: Any) -> str:
    column, values = (compiler.process(clause, **options) for clause in element.clauses)
    kind = "bigint" if isinstance(next(iter(element.clauses)).type, sa.Integer) else "text"
    return f"{column} = ANY({values}::{kind}[])"


def among(column: sa.ColumnElement[Any], name: str) -> sa.ColumnElement[bool]:
    """`column IN` a list of any length, bound as one parameter so that the statement can stay prepared."""
    return _Among(column, sa.bindparam(name, type_=sa.types.NullType()))


def among_literals(column: sa.ColumnElement[int], indexes: Collection[int]) -> sa.ColumnElement[bool]:
    """For plain statements. The numbers are spelt out, since a cohort can have more than a statement may bind."""
    return column.in_(sa.bindparam(None, list(indexes), expanding=True, literal_execute=True))


class _EachOf(FunctionElement[str]):
    inherit_cache = True
    name = "wanted"


@compiles(_EachOf, "sqlite")
def _each_of_sqlite(element: _EachOf, compiler: SQLCompiler, **options: Any) -> str:
    return f"json_each({compiler.process(element.clauses, **options)})"


@compiles(_EachOf, "postgresql")
def _each_of_postgresql(element: _EachOf, compiler: SQLCompiler, **options: Any) -> str:
    return f"(SELECT unnest({compiler.process(element.clauses, **options)}::text[]) AS value)"


def each_of(name: str) -> sa.TableValuedAlias:
    """A list of strings, bound as one parameter, as a table with the column `value`."""
    return _EachOf(sa.bindparam(name, type_=sa.types.NullType())).table_valued("value")


def has_prefix(column: sa.ColumnElement[str], prefix: str) -> sa.ColumnElement[bool]:
    """A prefix match that uses an index on both databases."""
    return sa.and_(column >= prefix, column < prefix + "\U0010ffff")


class Query:
    def __init__(self, statement: sa.ClauseElement) -> None:
        self._statement = statement
        self._compiled: dict[bool, tuple[str, dict[str, Any]]] = {}

    def compiled(self, postgres: bool) -> tuple[str, dict[str, Any]]:
        """The SQL text, and the constants that it binds."""
        if postgres not in self._compiled:
            compiled = self._statement.compile(dialect=_DIALECTS[postgres])
            constants = {name: value for name, value in (compiled.params or {}).items() if value is not None}
            self._compiled[postgres] = str(compiled), constants
        return self._compiled[postgres]


class Session:
    """One connection, for one thread."""

    def __init__(self, core: sa.Connection, budget: Budget | None = None) -> None:
        self.postgres: Final = core.dialect.name == "postgresql"
        driver_connection: Any = core.connection.dbapi_connection
        self.connection: Final = driver_connection
        if "cursor" not in core.info:
            core.info["cursor"] = self.connection.cursor(binary=True) if self.postgres else self.connection.cursor()
        self._core, self._cursor, self._budget = core, core.info["cursor"], budget

    def select(self, statement: sa.Executable, **parameters: Any) -> list[Record]:
        self._require_time()
        return list(map(tuple, self._core.execute(statement, parameters)))

    def execute(self, statement: sa.Executable) -> None:
        self._core.execute(statement)

    def insert_into(self, table: sa.Table) -> postgresql.Insert | sqlite.Insert:
        """An INSERT in this database's dialect, which can be told what to do on a conflict."""
        return postgresql.insert(table) if self.postgres else sqlite.insert(table)

    def stream(self, statement: sa.Executable) -> Generator[Record, None, None]:
        """Rows of a result too large to hold. Needs a transaction, and must be closed before that ends."""
        with nullcontext() if self.postgres else self._small_cache():
            result = self._core.execute(statement, execution_options={"yield_per": _STREAM_ROWS})
        with result:
            yield from map(tuple, result)

    def rows(self, query: Query, **parameters: Any) -> list[Record]:
        self._require_time()
        rows: list[Record] = self._cursor.execute(*self._bind(query, parameters)).fetchall()
        return rows

    def first(self, query: Query, **parameters: Any) -> Record | None:
        rows = self.rows(query, **parameters)
        return rows[0] if rows else None

    def run(self, query: Query, **parameters: Any) -> None:
        self._cursor.execute(*self._bind(query, parameters))

    def run_sql(self, text: str) -> None:
        self._cursor.execute(text, **({"binary": False, "prepare": False} if self.postgres else {}))

    def clock(self) -> datetime | None:
        """The server's own time. SQLite has none apart from ours."""
        if not self.postgres:
            return None
        ((moment,),) = self.select(sa.select(sa.func.clock_timestamp()))
        return cast(datetime, moment)

    def accepts_writes(self) -> bool:
        """False on a PostgreSQL standby."""
        return not self.postgres or self._cursor.execute("SHOW transaction_read_only").fetchone()[0] == "off"

    def insert(self, table: sa.Table, rows: Sequence[Record], *, replace: bool = False) -> None:
        """Insert whole rows in as few driver calls as possible; each call gives up the GIL and waits for it."""
        target, types, on_conflict = _insert_parts(table)
        if self.postgres and replace and rows:
            arrays = ", ".join(f"%b::{kind}[]" for kind in types)
            columns = list(map(list, zip(*rows, strict=True)))
            self._cursor.execute(f"INSERT INTO {target} SELECT * FROM unnest({arrays}){on_conflict}", columns)
            return
        if self.postgres and rows:
            # psycopg packs COPY rows in C, but arrays in Python.
            with self._cursor.copy(f"COPY {target} FROM STDIN (FORMAT BINARY)") as copy:
                copy.set_types(types)
                for row in rows:
                    copy.write_row(row)
            return
        marks = f"({','.join('?' * len(types))})"
        for start in range(0, len(rows), _INSERT_ROWS):
            part = rows[start : start + _INSERT_ROWS]
            # A failure ends the whole transaction, so SQLite need not journal each statement to undo it alone.
            statement = f"INSERT OR FAIL INTO {target} VALUES {','.join([marks] * len(part))}{on_conflict * replace}"
            self._cursor.execute(statement, list(chain(*part)))

    @contextmanager
    def _small_cache(self) -> Iterator[None]:
        """A SQLite sort keeps as much memory as the page cache may, until its last row is read."""
        (usual,) = self.connection.execute("PRAGMA cache_size").fetchone()
        self.connection.execute(f"PRAGMA cache_size = -{_SORT_KIB}")
        try:
            yield
        finally:
            self.connection.execute(f"PRAGMA cache_size = {usual}")

    def _require_time(self) -> None:
        """The database stops only a long statement, and a read may be a loop of short ones."""
        if self._budget and self._budget.is_spent():
            raise self._budget.exceeded()

    def _bind(self, query: Query, parameters: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        text, constants = query.compiled(self.postgres)
        for name, value in parameters.items():
            if type(value) in (list, set):
                parameters[name] = self._array(value)
        return text, constants | parameters

    def _array(self, values: Collection[str | int]) -> str:
        # Lists hold digests and indexes only, whose JSON spelling is also PostgreSQL's array spelling.
        spelt = msgspec.json.encode(values).decode()
        return "{" + spelt[1:-1] + "}" if self.postgres else spelt


@cache
def _insert_parts(table: sa.Table) -> tuple[str, list[str], str]:
    """The table with its column list, the columns' PostgreSQL types, and the clause that replaces a row."""
    names, key = table.columns.keys(), table.primary_key.columns.keys()
    updates = ", ".join(f"{name} = excluded.{name}" for name in names if name not in key)
    return (
        f"{table.name} ({', '.join(names)})",
        [_POSTGRES_TYPES[column.type.python_type] for column in table.columns],
        f" ON CONFLICT ({', '.join(key)}) DO UPDATE SET {updates}",
    )
