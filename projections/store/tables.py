"""A table for each kind of row, and the statements that most reads are built from."""

from typing import Any, Final, get_args

import msgspec
import sqlalchemy as sa

from ledger.events.predicates import CHANGING_TYPES, COMMUNITY_TYPES, ManifestIngested
from ledger.store.schema import Integer, Text, metadata
from projections import rows as r
from projections.index_rows import (
    ActRow,
    LabelRow,
    ListingRow,
    MentionRow,
    NonRunEventRow,
    PartRow,
    ServingRow,
    TermRow,
)

_TYPES: Final[dict[type, Any]] = {int: Integer, str: Text, bool: sa.Boolean(), float: sa.Double()}
TABLES: Final[dict[type[r.Row], sa.Table]] = {}


def _table(shape: type[r.Row], key: tuple[str, ...], **indexes: tuple[str, ...]) -> sa.Table:
    columns = [
        sa.Column(
            field.name,
            _TYPES[(get_args(field.type) or (field.type,))[0]],
            nullable=bool(get_args(field.type)),
            autoincrement=False,
        )
        for field in msgspec.structs.fields(shape)
    ]
    TABLES[shape] = sa.Table(
        shape.TABLE,
        metadata,
        *columns,
        sa.PrimaryKeyConstraint(*key),
        *(sa.Index(f"{shape.TABLE}_{name}", *indexed) for name, indexed in indexes.items()),
        sqlite_with_rowid=key == ("log_index",),
    )
    return TABLES[shape]


def _in_log_order(*columns: str) -> dict[str, tuple[str, ...]]:
    return {f"by_{column}": (column, "log_index") for column in columns}


keys = _table(r.KeyRow, ("id", "log_index"), by_role=("role",))
manifests = _table(r.ManifestRow, ("log_index",), by_digest=("digest",))
runs = _table(
    r.RunRow,
    ("log_index",),
    by_digest=("digest",),
    # Covers the walk that ranks a cohort.
    by_value=("cohort", "unrankable", "value", "digest", "low", "high", "log_index"),
    by_level=("starting_level", "log_index"),
    by_implementation=("implementation", "workload", "protocol"),
)
history = _table(r.HistoryRow, ("run", "log_index"), **_in_log_order("type", "signer"))
# Two small indexes that skip notes and ingestions. A query uses one only if it has the very same condition, so a
# new type of event that changes either list needs a migration that creates the index again.
IS_EVIDENCE: Final = sa.text(f"type NOT IN {(ManifestIngested.TYPE, *COMMUNITY_TYPES)}")
MAY_CHANGE_RESULT: Final = sa.text(f"history.type IN {CHANGING_TYPES}")
sa.Index(
    "history_evidence", *history.c["run", "log_index", "type"], sqlite_where=IS_EVIDENCE, postgresql_where=IS_EVIDENCE
)
sa.Index("history_results", history.c.log_index, sqlite_where=MAY_CHANGE_RESULT, postgresql_where=MAY_CHANGE_RESULT)
cohorts = _table(r.CohortRow, ("id", "log_index"), by_key=("comparison_key", "workload"))
reruns = _table(
    r.RerunRow,
    ("requested_at", "log_index"),
    by_run=("run",),
    by_runner=("runner", "requested_at"),
    by_result=("result",),
)
reports = _table(r.ReportRow, ("log_index",), by_run=("run", "log_index"))
marks = _table(r.MarkRow, ("target", "log_index"))
charters = _table(r.CharterRow, ("log_index",))
_KEYED: Final = {shape: _table(shape, (shape.FOUND_BY, "log_index")) for shape in r.KEYED_ROWS}
vouches, approvals, artifacts = _KEYED[r.VouchRow], _KEYED[r.ApprovalRow], _KEYED[r.ArtifactRow]
acts = _table(ActRow, ("signer", "log_index"))
asides = _table(NonRunEventRow, ("log_index",), **_in_log_order("type", "signer", "subject"))
listings = _table(
    ListingRow,
    ("log_index",),
    by_digest=("digest",),
    by_external_id=("external_id",),
    by_native_id=("native_id",),
    **_in_log_order("cohort", "implementation", "workload", "source", "status", "hardware", "observed", "nanoseconds"),
    by_setup=("setup",),
)
servings = _table(ServingRow, ("log_index",), by_digest=("digest",), **_in_log_order("peers"))
parts = _table(PartRow, ("log_index",), by_digest=("digest",))
labels = _table(LabelRow, ("log_index",), **_in_log_order("digest"))
terms = _table(TermRow, ("term", "log_index"))
mentions = _table(MentionRow, ("digest", "log_index"), by_manifest=("manifest",))

# Seals lie outside the log: no row of these two follows from an event, and a seal can be made again.
seals = sa.Table(
    "seals",
    metadata,
    # The key that signed it. A replaced key's seals are no longer served.
    sa.Column("log_key", Text, primary_key=True),
    sa.Column("size", Integer, primary_key=True, autoincrement=False),
    # POSIX seconds, by the clock of the node that made it.
    sa.Column("made_at", sa.Double, nullable=False),
    # The seal's text, with only the log's signature.
    sa.Column("note", Text, nullable=False),
    # An outline of the results tree: see `projections.queries.seals`.
    sa.Column("groups", sa.LargeBinary, nullable=False),
)
seal_signatures = sa.Table(
    "seal_signatures",
    metadata,
    sa.Column("size", Integer, primary_key=True, autoincrement=False),
    sa.Column("auditor", Text, primary_key=True),
    sa.Column("line", Text, nullable=False),
    sqlite_with_rowid=False,
)

SIZE: Final = sa.bindparam("size", type_=Integer)
LIMIT: Final = sa.bindparam("limit", type_=Integer)
# A size that no log reaches, for reads of the present under the head lock.
PRESENT: Final = 2**62


def newest_index(
    table: sa.Table, key: str, value: sa.ColumnElement[Any], below: sa.ColumnElement[int] = SIZE
) -> sa.ScalarSelect[int]:
    """The index of the row that is in force for one key at a log size, by default `:size`."""
    versions = table.alias()
    query = sa.select(versions.c.log_index).where(versions.c[key] == value, versions.c.log_index < below)
    return (
        query.order_by(versions.c.log_index.desc())
        .limit(sa.literal_column("1"))
        .correlate_except(versions)
        .scalar_subquery()
    )


def newest_row(table: sa.Table, key: str, value: sa.ColumnElement[Any]) -> sa.ColumnElement[bool]:
    """Selects or joins the row in force for one key, in two index probes however many versions there are."""
    return sa.and_(table.c[key] == value, table.c.log_index == newest_index(table, key, value))


def is_newest(table: sa.Table, key: str) -> sa.ColumnElement[bool]:
    """A condition that keeps only the rows in force. It suits tables where a key has only a few versions."""
    return table.c.log_index == newest_index(table, key, table.c[key])
