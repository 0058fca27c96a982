"""The schema's revision, and what a service's database role may do."""

from collections.abc import Callable, Iterable

import sqlalchemy as sa

import migrations
from ledger.errors import NeedsUpgrade, Unreadable
from ledger.store.database import Database
from ledger.store.sql import Session

_REVISION = sa.select(sa.column("version_num", sa.Text)).select_from(sa.table("alembic_version"))


def schema_revision(database: Database) -> str | None:
    if "alembic_version" not in database.table_names():
        return None
    with database.read() as session:
        row = next(iter(session.select(_REVISION)), None)
    if row and row[0] > migrations.REVISION:
        why = f"has schema revision {row[0]}, newer than this version's {migrations.REVISION}; upgrade kiledger"
        raise NeedsUpgrade("UPGRADE_REQUIRED", f"database {database.name}", why)
    return str(row[0]) if row else None


def require_current_schema(database: Database) -> None:
    if schema_revision(database) != migrations.REVISION:
        raise Unreadable("MIGRATION_NEEDED", f"database {database.name}", "has an older schema; run `kiledger migrate`")


def migrate(database: Database, reindex: Callable[[Session], None]) -> str | None:
    """Bring the schema up to date in one transaction. Returns the revision that it had."""
    before = schema_revision(database)
    if before != migrations.REVISION:
        with database.change_schema() as connection:
            migrations.upgrade(connection)
            if before and before < migrations.INDEXED_SINCE:
                reindex(Session(connection))
    return before


def grant_service_role(database: Database, role: str, tables: Iterable[str]) -> None:
    """Let a PostgreSQL role serve the ledger: add rows, move the head, erase a redacted payload, and no more."""
    if not database.postgres:
        raise Unreadable("NOT_POSTGRESQL", "--service-role", "needs a PostgreSQL database")
    name = database.engine.dialect.identifier_preparer.quote_identifier(role).replace("%%", "%")
    with database.write() as session:
        for grant in (
            "SELECT ON alembic_version",
            f"SELECT, INSERT ON {', '.join(tables)}",
            "UPDATE (payload, erased_by) ON events",
            "UPDATE ON head, witnessed",
            "UPDATE, DELETE ON quotas",
        ):
            session.run_sql(f"GRANT {grant} TO {name}")
