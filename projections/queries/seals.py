"""Stores and reads seals and auditors' signatures on them, and builds the certificate of a run under a seal.

A seal keeps only an outline of its results tree: for each group of 32 runs, the first one's log index and the group's
root. That is 1.25 bytes a run. A proof works out the lines of one group again, at the seal's size.
"""

import struct
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from typing import Final

import msgspec
import sqlalchemy as sa

from keys.note import VerifierKey
from ledger.errors import NotFound
from ledger.store.sql import Query, Session, among
from ledger.tlog import merkle
from projections import views
from projections.queries.cohorts import ranks_of
from projections.queries.reader import LedgerReader, cursor_numbers, damaged, paged
from projections.rows import HistoryRow, RunRow
from projections.rules.ranking import Result, result_line, result_lines
from projections.store import tables as t
from projections.verify.certificate import CERTIFICATE_FORMAT, Certificate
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
_s, _a = t.seals.c, t.seal_signatures.c
_UNDER_KEY = _s.log_key == sa.bindparam("log_key")
_NEWEST = Query(sa.select(sa.func.max(_s.size)).where(_UNDER_KEY, _s.size <= t.SIZE))
_NOTES = Query(
    sa.select(_s.size, _s.note, _a.auditor, _a.line)
    .outerjoin_from(t.seals, t.seal_signatures, _a.size == _s.size)
    .where(_UNDER_KEY, among(_s.size, "sizes"))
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


def every_result(reader: LedgerReader) -> list[Result]:
    """In the order of ingestion."""
    found: list[Result] = []
    while part := _read(reader, found[-1][0].log_index + 1 if found else 0, _READ_RUNS):
        found += part
    return found


def results_of(reader: LedgerReader) -> Results:
    """The results tree at the reader's size. This reads every run."""
    found = every_result(reader)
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
    sealed_root = [*outline.tree.read([(0, group)]).values()] if run in runs else None
    if sealed_root is None or merkle.hash_spans([(0, len(lines))], tree.read) != sealed_root:
        raise damaged(f"the seal at size {reader.size}")
    place = runs.index(run)
    proof = merkle.prove_inclusion(place, len(lines), tree.read)
    proof += merkle.prove_inclusion(group, len(outline), outline.tree.read)
    return group * _GROUP_RUNS + place, lines[place], proof


def _read(reader: LedgerReader, start: int, limit: int) -> list[Result]:
    width, cohorts = len(t.runs.c), reader.state.cohorts
    records = reader.session.rows(_RESULTS, start=start, limit=limit, size=reader.size)
    pairs = [(RunRow(*record[:width]), HistoryRow(*record[width:])) for record in records]
    cohorts.prefetch(run.cohort for run, _ in pairs if run.cohort)
    return [(run, latest, cohorts[run.cohort] if run.cohort else None) for run, latest in pairs]


def seal_page(reader: LedgerReader, limit: int, cursor: str | None) -> views.Page[views.SealView]:
    """Newest first. The cursor is a log size."""
    newest = cursor_numbers(cursor, 1)[0] if cursor else reader.size
    query = (
        sa.select(_s.size)
        .where(_in_force(reader), _s.size <= min(newest, reader.size))
        .order_by(_s.size.desc())
        .limit(limit + 1)
    )
    return paged([size for (size,) in reader.select(query)], limit, lambda sizes: seals_at(reader, sizes))


def latest_seals(reader: LedgerReader) -> list[views.SealView]:
    """The newest seal, and the newest that each auditor has signed."""
    signed = reader.select(sa.select(sa.func.max(_a.size)).where(_is_served(reader)).group_by(_a.auditor))
    sizes = {newest_size(reader), *(size for (size,) in signed)}
    return seals_at(reader, sorted(filter(None, sizes), reverse=True))


def newest_size(reader: LedgerReader) -> int | None:
    size: int | None = reader.session.rows(_NEWEST, log_key=str(reader.log_key), size=reader.size)[0][0]
    return size


def newest_audited_size(reader: LedgerReader) -> int | None:
    size: int | None = reader.select(sa.select(sa.func.max(_a.size)).where(_is_served(reader)))[0][0]
    return size


def last_made_at(reader: LedgerReader) -> float | None:
    """When the newest seal was made, in POSIX seconds."""
    newest = sa.select(_s.made_at).where(_in_force(reader)).order_by(_s.size.desc()).limit(1)
    return next((time for (time,) in reader.select(newest)), None)


def seals_at(reader: LedgerReader, sizes: Sequence[int]) -> list[views.SealView]:
    """The seals of these sizes. A size that has no seal is left out."""
    notes, lines = {}, defaultdict[int, dict[str, str]](dict)
    for size, note, auditor, line in reader.session.rows(_NOTES, log_key=str(reader.log_key), sizes=list(sizes)):
        notes[size] = note
        if auditor:
            lines[size][auditor] = line
    signed = {size: note + "".join(line for _, line in sorted(lines[size].items())) for size, note in notes.items()}
    return [views.SealView(size, signed[size], sorted(lines[size])) for size in sizes if size in signed]


def certificate(reader: LedgerReader, name: str, size: int | None) -> Certificate:
    """The run's certificate under the seal of that size, or by default under the newest."""
    run = reader.run(name)
    found = seals_at(reader, [min(size or newest_size(reader) or 0, reader.size + 1)])
    if not found:
        which = f"a seal of size {size}" if size else "any seal yet"
        raise NotFound("NOT_SEALED", name, f"is not under {which}; the operator can make one with `kiledger seal`")
    if found[0].size <= run.log_index:
        why = f"was ingested after the seal of size {found[0].size}; wait for a later one, and for its auditors"
        raise NotFound("NOT_SEALED", name, why)
    (seal,) = found

    def outline() -> Outline:
        return Outline(reader.session.select(sa.select(_s.groups).where(_in_force(reader), _s.size == seal.size))[0][0])

    known = reader.rank_cache.recall(("outline", seal.size, reader.head.rebuilds), outline)
    return Certificate(CERTIFICATE_FORMAT, seal.seal, *prove_result(reader.at(seal.size), run, known))


def keep_seal(session: Session, log_key: VerifierKey, size: int, note: str, groups: bytes, made_at: float) -> None:
    values = {"log_key": str(log_key), "size": size, "note": note, "groups": groups, "made_at": made_at}
    session.execute(session.insert_into(t.seals).values(values).on_conflict_do_nothing())


def keep_signature(session: Session, size: int, auditor: str, line: str) -> None:
    values = {"size": size, "auditor": auditor, "line": line}
    session.execute(session.insert_into(t.seal_signatures).values(values).on_conflict_do_nothing())


def _in_force(reader: LedgerReader) -> sa.ColumnElement[bool]:
    return _s.log_key == str(reader.log_key)


def _is_served(reader: LedgerReader) -> sa.ColumnElement[bool]:
    """Whether the current log key has sealed the size of an auditor's signature, which covers only the seal's text."""
    return sa.exists().where(_in_force(reader), _s.size == _a.size)
