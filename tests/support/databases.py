"""An empty database of either kind."""

from contextlib import contextmanager

import pytest

from testbed import postgres

DATABASES = ["sqlite", pytest.param("postgresql", marks=pytest.mark.postgresql)]


@contextmanager
def new_database(request, kind):
    """The URL of an empty PostgreSQL database, or None for SQLite."""
    if kind == "sqlite":
        yield None
        return
    server = request.getfixturevalue("postgres_url")
    url = postgres.create_database(server)
    try:
        yield url
    finally:
        postgres.drop_database(server, url)
