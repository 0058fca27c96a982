"""An outage, damage and our own mistakes are told apart."""

import pytest
import sqlalchemy as sa

from ledger.errors import LedgerError, Tampering
from ledger.store.sql import Query
from projections.node.folder import DataFolder
from tests.support import manifests as m
from tests.support.commands import kiledger


@pytest.mark.parametrize("text", ["SELEC 1", "SELECT nothing FROM events", "SELECT * FROM misspelt"])
@pytest.mark.parametrize("raw", [True, False])
def test_a_mistake_in_our_sql_is_no_outage(desk, text, raw):
    with pytest.raises(Exception, match=r"SELEC|nothing|misspelt") as caught, desk.node.database.read() as session:
        session.rows(Query(sa.text(text))) if raw else session.select(sa.text(text))
    assert not isinstance(caught.value, LedgerError)
    assert desk.size == 3


def test_a_lost_table_is_damage_and_names_the_repair(desk):
    run = desk.run()
    desk.sql("DROP TABLE history")
    with pytest.raises(Tampering, match="has lost history; `kiledger rebuild`"):
        desk.view(run)


def test_a_lost_column_is_damage_too(desk):
    desk.sql("ALTER TABLE listings DROP COLUMN card")
    assert "has lost listings.card" in kiledger("rebuild", "--check", *desk.flags, code=1).err


def test_another_programs_tables_are_named(tmp_path, database_url):
    home = DataFolder(tmp_path, database_url)
    with home.database() as database, database.write() as session:
        session.run_sql("CREATE TABLE events (id integer)")
    flags = ["--data", tmp_path, *(["--database-url", database_url] if database_url else [])]
    assert "a database of its own" in kiledger("init", "--origin", "a.example", *flags, code=3).err


def test_a_value_keeps_its_last_digit_whatever_the_server_prints(desk):
    desk.run(None, measurements=m.measured(0.1 + 0.2))
    if desk.node.database.postgres:
        desk.sql(f"ALTER DATABASE {desk.node.database.engine.url.database} SET extra_float_digits = 0")
    assert kiledger("rebuild", "--check", *desk.flags, "--json").json["ok"]
