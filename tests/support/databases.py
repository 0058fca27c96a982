"""A new database of either kind: empty, or with the ledger's tables copied from a template."""

from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import sqlalchemy as sa

from ledger.store.database import Database
from projections.node.rebuild import migrate
from testbed import postgres

DATABASES = ["sqlite", pytest.param("postgresql", marks=pytest.mark.postgresql)]


@contextmanager
def new_database(request, kind, *, migrated=False):
    """The URL of a new PostgreSQL database, or None for SQLite. With `migrated`, it has the tables but no events."""
    if kind == "sqlite":
        yield None
        return
    server = request.getfixturevalue("postgres_url")
    url = postgres.create_database(server, request.getfixturevalue("postgres_template") if migrated else "template0")
    try:
        yield url
    finally:
        postgres.drop_database(server, url)


@contextmanager
def migrated_postgres(server):
    """The name of a database on which the migrations have run, to create others from."""
    url = postgres.create_database(server)
    try:
        with Database(url) as database:
            migrate(database)
        yield sa.make_url(url).database
    finally:
        postgres.drop_database(server, url)


@cache
def migrated_sqlite():
    """The bytes of a SQLite file on which the migrations have run."""
    with TemporaryDirectory() as folder:
        file = Path(folder, "ledger.db")
        with Database(file) as database:
            migrate(database)
            assert database.scrub(), "everything has moved from the write-ahead log into the file"
        return file.read_bytes()
