"""The results tree over the stored tables.

A seal keeps only an outline of its tree: for each group of 32 runs, the first one's log index and the group's root.
That is 1.25 bytes a run. A proof works out the lines of one group again, at the seal's size.
"""

import struct
from bisect import bisect_right
from typing import Final

import msgspec
import sqlalchemy as sa

from ledger.store.sql import Query
from ledger.tlog import merkle
from projections.queries.cohorts import ranks_of
from projections.queries.reader import LedgerReader, damaged
from projections.rows import HistoryRow, RunRow
from projections.rules.results import Result, result_line, result_lines
from projections.store import tables as t
from projections.verify.seal import Seal

_GROUP_RUNS: Final = 32
_GROUP: Final = struct.Struct(">Q32s")
_READ_RUNS: Final = 2000

_r, _h = t.runs.c, t.history.c
_RESULTS = Query(
    sa.select(t.runs, t.history)
    .join_from(t.runs, t.history, t.newest_row(t.history, "run", _r.digest))
    .where(_r.log_index >= sa.bindparam("start"), _r.log_index < t.SIZE)
    .order_by(_r.log_index)
    .limit(t.LIMIT)
)
_LAST_CHANGES = sa.select(
    sa.select(sa.func.max(_r.log_index)).where(_r.log_index < t.SIZE).scalar_subquery(),
    sa.select(sa.func.max(_h.log_index)).where(t.MAY_CHANGE_RESULT, _h.log_index < t.SIZE).scalar_subquery(),
)


class Results(msgspec.Struct, frozen=True):
    runs: int
    root: bytes
    groups: bytes


class Outline:
    """A seal's `groups`, ready for proofs."""

    def __init__(self, groups: bytes) -> None:
        unpacked = list(_GROUP.iter_unpack(groups))
        self.starts: Final[list[int]] = [start for start, _ in unpacked]
        self.tree: Final = merkle.MemoryTree(root for _, root in unpacked)

    def __len__(self) -> int:
        return len(self.starts)


def last_change(reader: LedgerReader) -> int | None:
    """The index of the newest event that may have changed a result line."""
    return max(filter(None, reader.select(_LAST_CHANGES)[0]), default=None)


def results_of(reader: LedgerReader) -> Results:
    """Reads every run."""
    found: list[Result] = []
    while part := _read(reader, found[-1][0].log_index + 1 if found else 0, _READ_RUNS):
        found += part
    leaves = list(map(merkle.leaf_hash, result_lines(found)))
    starts = range(0, len(found), _GROUP_RUNS)
    roots = [merkle.root_of(leaves[start : start + _GROUP_RUNS]) for start in starts]
    groups = b"".join(_GROUP.pack(found[start][0].log_index, root) for start, root in zip(starts, roots, strict=True))
    return Results(len(found), merkle.root_of(roots), groups)


def seal_of(reader: LedgerReader, origin: str, results: Results) -> Seal:
    size, log = reader.size, reader.log
    return Seal(origin, size, log.root_at(size), log.recorded_at(size - 1), results.runs, results.root)


def prove_result(reader: LedgerReader, run: RunRow, outline: Outline) -> tuple[int, bytes, list[bytes]]:
    """The run's place among the runs, its line, and the line's proof. `reader` is at the seal's size."""
    group = bisect_right(outline.starts, run.log_index) - 1
    members = _read(reader, outline.starts[group], _GROUP_RUNS) if group >= 0 else []
    ranks = ranks_of(reader, members)
    lines = [result_line(member, ranks) for member in members]
    tree, runs = merkle.MemoryTree(map(merkle.leaf_hash, lines)), [member for member, _, _ in members]
    if run not in runs or merkle.hash_spans([(0, len(lines))], tree.read) != [
        *outline.tree.read([(0, group)]).values()
    ]:
        raise damaged(f"the seal at size {reader.size}")
    place = runs.index(run)
    proof = merkle.prove_inclusion(place, len(lines), tree.read)
    return (
        group * _GROUP_RUNS + place,
        lines[place],
        proof + merkle.prove_inclusion(group, len(outline), outline.tree.read),
    )


def _read(reader: LedgerReader, start: int, limit: int) -> list[Result]:
    width, cohorts = len(t.runs.c), reader.state.cohorts
    records = reader.session.rows(_RESULTS, start=start, limit=limit, size=reader.size)
    pairs = [(RunRow(*record[:width]), HistoryRow(*record[width:])) for record in records]
    cohorts.prefetch(run.cohort for run, _ in pairs if run.cohort)
    return [(run, latest, cohorts[run.cohort] if run.cohort else None) for run, latest in pairs]
