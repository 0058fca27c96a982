"""Alembic revisions of the database schema. `kiledger migrate` applies them."""

from typing import Final

from sqlalchemy import Connection

# Stated here so that a server can check its database without loading Alembic. A test holds it to the scripts.
REVISION: Final = "0005"
# From an earlier revision, the look-up tables must be filled again from the log.
INDEXED_SINCE: Final = "0005"


def upgrade(connection: Connection) -> None:
    """Bring the schema to `REVISION`, inside the caller's transaction."""
    from alembic import command
    from alembic.config import Config

    config = Config()
    config.set_main_option("script_location", "migrations:.")
    config.attributes["connection"] = connection
    command.upgrade(config, "head")
