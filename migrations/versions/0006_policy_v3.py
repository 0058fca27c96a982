"""Policy v3's columns, and the tables of artifacts and serving runs. The index of changes gains `rerun.voided`."""

import sqlalchemy as sa
from alembic import op

from ledger.store.migration_steps import INTEGER, TEXT, create_table, grant_as_on

revision = "0006"
down_revision = "0005"

_MAY_CHANGE_RESULT = sa.text(
    "type IN ('rerun.completed', 'key.revoked', 'run.retracted', 'run.superseded', 'run.reinstated', 'rerun.voided')"
)


def upgrade() -> None:
    op.add_column("history", sa.Column("failed_rerun", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("reruns", sa.Column("repeats", INTEGER))
    op.add_column("reruns", sa.Column("repeats_text", TEXT))
    op.add_column("reruns", sa.Column("voided_singly", sa.Boolean, nullable=False, server_default=sa.false()))
    create_table("artifacts", "log_index:integer digest:text erased:boolean license_json?:text", key="digest log_index")
    mentions = "log_index:integer digest:text manifest:text role:text license?:text"
    create_table("mentions", mentions, key="digest log_index", by_manifest="manifest")
    op.add_column("listings", sa.Column("setup", TEXT, nullable=False, server_default=""))
    op.add_column("listings", sa.Column("rate", sa.Double, nullable=False, server_default="0"))
    op.create_index("listings_by_setup", "listings", ["setup"])
    servings = "log_index:integer digest:text peers:text card:text"
    create_table("servings", servings, key="log_index", by_digest="digest", by_peers="peers log_index")
    parts = "log_index:integer digest:text kind:text fact_json:text stack?:text"
    create_table("parts", parts, key="log_index", by_digest="digest")
    grant_as_on("events", "artifacts", "mentions", "servings", "parts")
    op.drop_index("history_results")
    op.create_index(
        "history_results",
        "history",
        ["log_index"],
        sqlite_where=_MAY_CHANGE_RESULT,
        postgresql_where=_MAY_CHANGE_RESULT,
    )
