"""Seals, auditors' signatures, the witnessed checkpoint, and two indexes that pass over a run's notes."""

import sqlalchemy as sa
from alembic import op

from ledger.store.migration_steps import INTEGER, TEXT, grant_as_on

revision = "0003"
down_revision = "0002"

_IS_EVIDENCE = sa.text(
    "type NOT IN ('manifest.ingested', 'attestation.filed', 'attestation.withdrawn', 'report.filed', "
    "'report.resolved', 'content.redacted')"
)
_MAY_CHANGE_RESULT = sa.text(
    "type IN ('rerun.completed', 'key.revoked', 'run.retracted', 'run.superseded', 'run.reinstated')"
)


def upgrade() -> None:
    op.create_table(
        "seals",
        sa.Column("log_key", TEXT, primary_key=True),
        sa.Column("size", INTEGER, primary_key=True, autoincrement=False),
        sa.Column("made_at", sa.Double, nullable=False),
        sa.Column("note", TEXT, nullable=False),
        sa.Column("groups", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "seal_signatures",
        sa.Column("size", INTEGER, primary_key=True, autoincrement=False),
        sa.Column("auditor", TEXT, primary_key=True),
        sa.Column("line", TEXT, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "witnessed",
        sa.Column("id", INTEGER, primary_key=True, autoincrement=False),
        sa.Column("size", INTEGER, nullable=False),
        sa.Column("cosigned_at", INTEGER, nullable=False),
        sa.Column("checkpoint", TEXT, nullable=False),
    )
    for name, columns, condition in (
        ("history_evidence", ["run", "log_index", "type"], _IS_EVIDENCE),
        ("history_results", ["log_index"], _MAY_CHANGE_RESULT),
    ):
        op.create_index(name, "history", columns, sqlite_where=condition, postgresql_where=condition)
    grant_as_on("events", "seals", "seal_signatures")
    grant_as_on("head", "witnessed")
