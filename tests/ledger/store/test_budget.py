"""The database stops a read whose time is spent, and only that read."""

import threading
import time

import pytest
import sqlalchemy as sa

from ledger.errors import Unavailable
from ledger.store.budget import Budget
from ledger.store.database import Database
from ledger.store.sql import Query
from tests.support.databases import new_database
from tests.support.nodes import wait_until

# Each takes many seconds, but ends, so that a broken budget fails the test and does not hang it.
COUNT_TO = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {}) SELECT count(*) FROM n"
LONG, SHORT = sa.text(COUNT_TO.format(50_000_000)), sa.text("SELECT 1")
READS = {
    "one statement": lambda session: session.select(LONG),
    "one prepared statement": lambda session: session.rows(Query(LONG)),
    "many statements": lambda session: [time.sleep(0.01) or session.select(SHORT) for _ in range(500)],
    "many prepared statements": lambda session: [time.sleep(0.01) or session.rows(Query(SHORT)) for _ in range(500)],
}


@pytest.fixture
def database(database_url, tmp_path):
    with Database(database_url or tmp_path / "ledger.db") as made:
        yield made


def test_a_read_ends_with_its_budget_and_the_next_is_unaffected(database):
    for read in READS.values():
        budget, started = Budget(0.1), time.monotonic()
        with pytest.raises(Unavailable, match="READ_TOO_SLOW"), database.read(budget) as session:
            budget.start()
            read(session)
        assert 0.1 <= time.monotonic() - started < 3
        with database.read() as session:
            longer_than_a_check = "SELECT 20000 FROM pg_sleep(0.15)" if database.postgres else COUNT_TO.format(20_000)
            assert session.select(sa.text(longer_than_a_check)) == [(20_000,)]


def test_another_thread_can_cancel_a_statement(database):
    budget, started = Budget(60), time.monotonic()
    with pytest.raises(Unavailable, match="READ_TOO_SLOW"), database.read(budget) as session:
        threading.Timer(0.1, budget.cancel).start()
        session.select(LONG)
    assert time.monotonic() - started < 3


@pytest.mark.postgresql
def test_postgresql_ends_a_statement_that_its_node_gave_up(request):
    sleeping = sa.text("SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'")
    with new_database(request, "postgresql") as url, Database(url, silence_limit_s=0.5) as database:
        with pytest.raises(Unavailable, match="said nothing"), database.read() as session:
            session.select(sa.text("SELECT pg_sleep(30)"))
        with database.read() as session:
            wait_until(lambda: not session.select(sleeping), 5)
