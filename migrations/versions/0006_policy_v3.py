"""Policy v3's columns and the tables of artifacts. The index of events that change a result gains `rerun.voided`."""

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
    create_table("artifacts", "log_index:integer digest:text erased:boolean license_json?:text", key="digest log_index")
    mentions = "log_index:integer digest:text manifest:text role:text license?:text"
    create_table("mentions", mentions, key="digest log_index", by_manifest="manifest")
    grant_as_on("events", "artifacts", "mentions")
    op.drop_index("history_results")
    op.create_index(
        "history_results",
        "history",
        ["log_index"],
        sqlite_where=_MAY_CHANGE_RESULT,
        postgresql_where=_MAY_CHANGE_RESULT,
    )
