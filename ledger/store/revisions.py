"""Checking and upgrading the database schema, and granting a service's database role its privileges."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Final

import sqlalchemy as sa

from ledger.errors import NeedsUpgrade, Unreadable
from ledger.store.database import Database
from ledger.store.sql import Session

# The newest script in `migrations/`. It is stated here so that a server can check its database without loading Alembic.
REVISION: Final = "0006"
# After an upgrade from a revision before this one, the look-up tables are filled again from the log.
INDEXED_SINCE: Final = "0006"
# Found by path, because `import migrations` could give a package of the user's project.
SCRIPTS: Final = Path(__file__).parents[2] / "migrations"

_STORED_REVISION = sa.select(sa.column("version_num", sa.Text)).select_from(sa.table("alembic_version"))


def schema_revision(database: Database) -> str | None:
    if "alembic_version" not in database.table_names():
        return None
    with database.read() as session:
        row = next(iter(session.select(_STORED_REVISION)), None)
    if row and row[0] > REVISION:
        why = f"has schema revision {row[0]}, newer than this version's {REVISION}; upgrade kiledger"
        raise NeedsUpgrade("UPGRADE_REQUIRED", f"database {database.name}", why)
    return str(row[0]) if row else None


def require_current_schema(database: Database) -> None:
    if schema_revision(database) != REVISION:
        raise Unreadable("MIGRATION_NEEDED", f"database {database.name}", "has an older schema; run `kiledger migrate`")


def migrate(database: Database, reindex: Callable[[Session], None]) -> str | None:
    """Bring the schema up to date in one transaction. Returns the revision that it had."""
    before = schema_revision(database)
    if before != REVISION:
        with database.change_schema() as connection:
            _run_scripts(connection)
            if before and before < INDEXED_SINCE:
                reindex(Session(connection))
    return before


def _run_scripts(connection: sa.Connection) -> None:
    from alembic import command, config  # slow to import, and only a migration needs it

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(SCRIPTS).replace("%", "%%"))  # Alembic expands a single %
    command.upgrade(settings, "head")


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
