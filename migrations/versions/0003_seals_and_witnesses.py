"""Seals, auditors' signatures, the witnessed checkpoint, and two indexes that pass over a run's notes."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
_IS_EVIDENCE = sa.text(
    "type NOT IN ('manifest.ingested', 'attestation.filed', 'attestation.withdrawn', 'report.filed', "
    "'report.resolved', 'content.redacted')"
)
_MAY_CHANGE_RESULT = sa.text(
    "type IN ('rerun.completed', 'key.revoked', 'run.retracted', 'run.superseded', 'run.reinstated')"
)
_GRANTS_ON_HEAD = sa.text(
    "SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END, privilege_type "
    "FROM pg_class, aclexplode(relacl) WHERE oid = 'head'::regclass AND grantee <> relowner"
)


def upgrade() -> None:
    op.create_table(
        "seals",
        sa.Column("size", _INTEGER, primary_key=True, autoincrement=False),
        sa.Column("made_at", sa.Double, nullable=False),
        sa.Column("note", _TEXT, nullable=False),
        sa.Column("groups", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "seal_signatures",
        sa.Column("size", _INTEGER, primary_key=True, autoincrement=False),
        sa.Column("auditor", _TEXT, primary_key=True),
        sa.Column("line", _TEXT, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "witnessed",
        sa.Column("id", _INTEGER, primary_key=True, autoincrement=False),
        sa.Column("size", _INTEGER, nullable=False),
        sa.Column("cosigned_at", _INTEGER, nullable=False),
        sa.Column("checkpoint", _TEXT, nullable=False),
    )
    for name, columns, condition in (
        ("history_evidence", ["run", "log_index", "type"], _IS_EVIDENCE),
        ("history_results", ["log_index"], _MAY_CHANGE_RESULT),
    ):
        op.create_index(name, "history", columns, sqlite_where=condition, postgresql_where=condition)
    if op.get_bind().dialect.name == "postgresql":
        # So that a service's role goes on working with no further step.
        for role, privilege in op.get_bind().execute(_GRANTS_ON_HEAD).all():
            op.execute(f"GRANT {privilege} ON seals, seal_signatures, witnessed TO {role}")
