"""The changes in runs' levels and standing, and in a cohort's ranking, in log order."""

from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from typing import Any, Final

import msgspec
import sqlalchemy as sa

from ledger.errors import Invalid
from ledger.events.predicates import ManifestIngested
from projections.changes import Change, ChangePage, RankingChange, RunState
from projections.queries.cohorts import find_cohort, leader_of
from projections.queries.reader import LedgerReader, cursor_numbers, start_of
from projections.store import tables as t
from projections.views import Page

_l, _h, _before = t.listings.c, t.history.c, t.history.alias("before")
_STATE: Final = RunState.__struct_fields__
_previous = t.newest_index(t.history, "run", _h.run, below=_h.log_index)
# Each gives the event's index, the run's index and digest, the state after, and any state before.
_INGESTIONS = sa.select(_l.log_index, _l.log_index.label("run_index"), _l.digest, t.runs.c.starting_level).join_from(
    t.listings, t.runs, t.runs.c.log_index == _l.log_index
)
_OTHERS = (
    sa.select(_h.log_index, _l.log_index, _h.run, *_h[_STATE], *_before.c[_STATE])
    .join_from(t.history, t.listings, _l.digest == _h.run)
    .join(_before, sa.and_(_before.c.run == _h.run, _before.c.log_index == _previous))
    .where(t.MAY_CHANGE_RESULT, sa.or_(*(_h[name].is_distinct_from(_before.c[name]) for name in _STATE)))
)


class ChangeFilter(msgspec.Struct, frozen=True):
    run: str | None = None
    cohort: str | None = None
    type: str | None = None


def change_page(reader: LedgerReader, wanted: ChangeFilter, since: int, limit: int, cursor: str | None) -> ChangePage:
    """The cursor is the index of an event and that of a run, since one revocation can change many."""
    if since > reader.size:
        raise Invalid("BAD_LOG_SIZE", "since", f"must be a log size up to {reader.size}; this node may be behind")
    index, run_index = cursor_numbers(cursor, 2) if cursor else (0, 0)
    rows = _rows(reader, wanted, max((since, 0), (index, run_index)), limit + 1)
    following = next((f"{row[0]}.{row[1]}" for row in rows[limit:]), None)
    return ChangePage(_changes(reader, rows[:limit]), following, reader.size)


def newest_changes(reader: LedgerReader, wanted: ChangeFilter, limit: int) -> list[Change]:
    """Newest first, and without ingestions unless those are asked for."""
    return _changes(reader, _rows(reader, wanted, None, limit))


def ranking_history(
    reader: LedgerReader, name: str, limit: int, cursor: str | None, *, since: int | str = 0
) -> Page[RankingChange]:
    """Each event that changed which runs are ranked, or which one leads. The cursor is a log index."""
    found = list(islice(_ranking_changes(reader, name, max(int(since), start_of(cursor)), limit + 1), limit + 1))
    return Page(found[:limit], next((str(each.index) for each in found[limit:]), None))


def _ranking_changes(reader: LedgerReader, name: str, since: int, step: int) -> Iterator[RankingChange]:
    cohort_id = find_cohort(reader, name).id

    def changes() -> Iterator[Change]:
        wanted, cursor = ChangeFilter(cohort=cohort_id), None
        while True:
            page = change_page(reader, wanted, min(since, reader.size), step, cursor)
            yield from page.items
            if (cursor := page.next) is None:
                return

    def ranking(size: int) -> tuple[int, Any]:
        cohort = (then := reader.at(size)).state.cohorts[cohort_id]
        return cohort.size if cohort else 0, leader_of(then, cohort)

    for index, together in groupby(changes(), key=lambda change: change.index):
        (ranked_before, before), (ranked, after) = ranking(index), ranking(index + 1)
        # One revocation can lower many runs. The one that mattered led before it, or leads after it.
        change = max(together, key=lambda each: each.run in (before and before.digest, after and after.digest))
        if ranked_before != ranked or (before and before.digest) != (after and after.digest):
            yield RankingChange(index, change.event, change.type, change.recorded_at, change.run, before, after)


def _rows(reader: LedgerReader, wanted: ChangeFilter, start: tuple[int, int] | None, limit: int) -> list[Any]:
    """The changes from `start` on, oldest first. If `start` is None, the newest first."""
    ingestions, others = _INGESTIONS, _OTHERS.where(_h.type == wanted.type) if wanted.type else _OTHERS
    for column, value in (
        (_l.digest, wanted.run and reader.run(wanted.run).digest),
        (_l.cohort, wanted.cohort and find_cohort(reader, wanted.cohort).id),
    ):
        if value:
            ingestions, others = ingestions.where(column == value), others.where(column == value)
    has_ingestions = wanted.type == ManifestIngested.TYPE or (wanted.type is None and start is not None)
    rows = []
    for query in [others, ingestions] if has_ingestions else [others]:
        index, run_index = query.selected_columns[0], _l.log_index
        if start is None:
            query = query.order_by(index.desc(), run_index.desc())
        else:
            query = query.where(index >= start[0], sa.or_(index > start[0], run_index >= start[1]))
            query = query.order_by(index, run_index)
        rows += reader.select(query.where(index < t.SIZE).limit(limit))
    return sorted(rows, key=lambda row: row[:2], reverse=start is None)[:limit]


def _changes(reader: LedgerReader, rows: Sequence[Any]) -> list[Change]:
    leaves, changes = reader.log.leaves({row[0] for row in rows}), []
    for index, _, run, *states in rows:
        leaf, after, before = leaves[index], states[: len(_STATE)], states[len(_STATE) :]
        old, new = RunState(*before) if before else None, RunState(*after)
        changes.append(Change(run, old, new, index, leaf.event, leaf.type, leaf.recorded_at))
    return changes
