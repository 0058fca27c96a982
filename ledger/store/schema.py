"""The tables of the log itself. `migrations/` creates them, with the triggers that guard them."""

import sqlalchemy as sa

metadata = sa.MetaData()

# Compared byte by byte on both databases, so that order and prefix ranges agree.
Text = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
# SQLite clusters a table by its key only if that is declared INTEGER, which has 64 bits there.
Integer = sa.BigInteger().with_variant(sa.Integer(), "sqlite")

# One row. Writers lock it, so indexes are dense and in commit order.
head = sa.Table(
    "head",
    metadata,
    sa.Column("id", Integer, primary_key=True, autoincrement=False),
    sa.Column("size", Integer, nullable=False),
    sa.Column("recorded_at", Text, nullable=False),
    sa.Column("checkpoint", Text, nullable=False),
    sa.Column("frontier", sa.LargeBinary, nullable=False),
    # Counts repairs of the projections, so that nodes know to drop what they cached from them.
    sa.Column("rebuilds", Integer, nullable=False),
    # Release 1.0 does not raise this count, so a trigger can stop it from appending to an upgraded ledger.
    sa.Column("commits", Integer, nullable=False, server_default="0"),
)

events = sa.Table(
    "events",
    metadata,
    sa.Column("log_index", Integer, primary_key=True, autoincrement=False),
    # The tree nodes that this leaf completed, from level 0 up.
    sa.Column("hashes", sa.LargeBinary, nullable=False),
    sa.Column("id", Text, nullable=False),
    # The index of the redaction that erased the payload.
    sa.Column("erased_by", Integer),
    sa.Column("leaf", sa.LargeBinary, nullable=False),
    # The only copy of a note's text, so erasing it here erases it everywhere.
    sa.Column("payload", sa.LargeBinary),
    sa.Index("events_by_id", "id", unique=True),
    sa.Index(
        "events_by_eraser",
        "erased_by",
        unique=True,
        sqlite_where=sa.text("erased_by IS NOT NULL"),
        postgresql_where=sa.text("erased_by IS NOT NULL"),
    ),
)

# Rate-limit counters. They are not part of the log.
quotas = sa.Table(
    "quotas",
    metadata,
    sa.Column("bucket", Text, primary_key=True),
    sa.Column("resets_at", Integer, nullable=False),
    sa.Column("used", Integer, nullable=False),
    sqlite_with_rowid=False,
)

# One row: the newest checkpoint that enough witnesses cosigned, with their signatures. It is not part of the log.
witnessed = sa.Table(
    "witnessed",
    metadata,
    sa.Column("id", Integer, primary_key=True, autoincrement=False),
    sa.Column("size", Integer, nullable=False),
    # POSIX seconds.
    sa.Column("cosigned_at", Integer, nullable=False),
    sa.Column("checkpoint", Text, nullable=False),
)
