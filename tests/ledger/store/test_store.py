"""The schema, and the triggers that keep the log append-only."""

import sqlite3

import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from ledger.store.revisions import REVISION, SCRIPTS
from ledger.store.schema import metadata
from tests.support.commands import kiledger


def test_the_migrations_build_the_schema_that_the_code_expects(desk):
    assert ScriptDirectory(SCRIPTS).get_current_head() == REVISION
    with desk.node.database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []
    assert kiledger("migrate", *desk.flags, "--json").json["changed"] is False


def test_a_newer_schema_asks_for_an_upgrade(desk):
    desk.sql("UPDATE alembic_version SET version_num = '9999'")
    for command in ("migrate", "rebuild"):
        assert "upgrade kiledger" in kiledger(command, *desk.flags, code=2).err


def test_stored_events_cannot_change_except_by_a_redactions_erasure(desk):
    run, other = desk.run(), desk.run()
    note, erased = desk.attest(run).index, desk.attest(run)
    used, elsewhere = desk.redact(run, erased.event).index, desk.redact(other, desk.attest(other).event).index
    statements = [
        f"UPDATE events SET payload = leaf WHERE log_index = {note}",
        f"UPDATE events SET payload = NULL WHERE log_index = {note}",
        *(
            f"UPDATE events SET payload = NULL, erased_by = {by} WHERE log_index = {note}"
            for by in (erased.index, used, elsewhere, 999)
        ),
        f"UPDATE events SET payload = NULL, erased_by = {used} WHERE log_index = 3",
        f"UPDATE events SET payload = leaf WHERE log_index = {erased.index}",
        "UPDATE events SET hashes = leaf",
        f"DELETE FROM events WHERE log_index = {note}",
        "DELETE FROM events",
        "DELETE FROM head",
        "UPDATE head SET size = 1",
    ]
    if desk.node.database.postgres:
        statements += ["TRUNCATE events", "TRUNCATE head"]
        connection = psycopg.connect(desk.home.database_url, autocommit=True)
    else:
        statements.append(f"INSERT OR REPLACE INTO events SELECT * FROM events WHERE log_index = {note}")
        connection = sqlite3.connect(desk.node.database.file, isolation_level=None)
    before = desk.dump()
    for statement in statements:
        with pytest.raises((sqlite3.IntegrityError, psycopg.IntegrityError)):
            connection.execute(statement)
    connection.close()
    assert desk.dump() == before
