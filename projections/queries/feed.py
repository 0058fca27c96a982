"""The feed of changes, and the history of a cohort's ranking, in log order.

Each kind of item has its own source, which gives its first items from a place in the feed. A page merges them.
"""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import groupby, islice
from operator import attrgetter, itemgetter
from typing import Any, Final, NamedTuple

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from ledger.errors import Invalid
from ledger.events.predicates import CHANGING_TYPES, ContentRedacted, ManifestCorrected, ManifestIngested
from ledger.store.sql import Query, among
from projections.changes import (
    ABOUT_OF_TYPE,
    ABOUTS,
    FOLLOWED_RUNS,
    STORED_STATE,
    About,
    Change,
    ChangePage,
    RankingChange,
    RunState,
    included,
)
from projections.ladder import Move
from projections.queries.cohorts import find_cohort, leader_of
from projections.queries.feed_words import summaries
from projections.queries.rank_moves import by_cohort, rank_moves
from projections.queries.reader import LedgerReader, cursor_numbers, start_of
from projections.rows import RunRow
from projections.store import tables as t
from projections.views import Page

# One page ranks about this many runs at most, so a long series of events that move nobody ends it early.
PAGE_WORK: Final = 300_000
# A new leader moves its whole cohort, which would crowd all else out of the newest changes. They keep this many moves.
NEWEST_MOVES: Final = 10
# Anyone can file these, so among the newest changes they must not take the place of the others.
_BY_ANYONE: Final = ("report", "note")

_l, _h, _a, _before = t.listings.c, t.history.c, t.asides.c, t.history.alias("before")
_previous = t.newest_index(t.history, "run", _h.run, below=_h.log_index)
# Each gives the event's index, the run's index and digest, the state after, and any state before.
_INGESTIONS = sa.select(_l.log_index, _l.log_index.label("run_index"), _l.digest, t.runs.c.starting_level).join_from(
    t.listings, t.runs, t.runs.c.log_index == _l.log_index
)
_OTHERS = (
    sa.select(_h.log_index, _l.log_index, _h.run, *_h[STORED_STATE], *_before.c[STORED_STATE])
    .join_from(t.history, t.listings, _l.digest == _h.run)
    .join(_before, sa.and_(_before.c.run == _h.run, _before.c.log_index == _previous))
    .where(t.MAY_CHANGE_RESULT, sa.or_(*(_h[name].is_distinct_from(_before.c[name]) for name in STORED_STATE)))
)
# Each gives the event's index, and the run's index and digest.
_TOUCHES = sa.select(_h.log_index, _l.log_index, _h.run).join_from(t.history, t.listings, _l.digest == _h.run)
_ASIDES = sa.select(_a.log_index, _l.log_index, _l.digest).join_from(
    t.asides, t.listings, sa.and_(_l.implementation == _a.subject, _l.log_index < _a.log_index)
)
_MARKS_A_REPORT = sa.exists().where(
    t.reports.c.run == _h.run, t.marks.c.target == t.reports.c.log_index, t.marks.c.log_index == _h.log_index
)
_STATES = Query(
    sa.select(_h.run, _h.log_index, *_h[STORED_STATE]).where(
        among(_h.run, "runs"), t.IS_EVIDENCE, _h.log_index < t.SIZE
    )
)

# A place in the feed: the index of an event, that of a run, since one event can change many, and a place in `ABOUTS`.
Place = tuple[int, int, int]


class ChangeFilter(msgspec.Struct, frozen=True):
    # None of them means every run.
    runs: Sequence[RunRow] = ()
    cohort: str | None = None
    type: str | None = None
    include: tuple[About, ...] = ()

    @property
    def listed(self) -> list[About]:
        """What `include` can add. A `type` changes results, so its events are no corrections, reports or notes."""
        return [each for each in self.include if each == "rank" or not self.type]


class _Item(NamedTuple):
    place: Place
    run: str
    # The run's state before and after, if its source has read them.
    states: tuple[RunState | None, RunState] | None = None
    move: Move | None = None


def kinds_asked(runs: Iterable[str], cohort: str | None, include: Iterable[str]) -> tuple[About, ...]:
    return included(include, has_ranks=any(runs) or bool(cohort), where="include", needed="`run` or `cohort`")


def change_filter(
    reader: LedgerReader, runs: Iterable[str], cohort: str | None, type: str | None, kinds: tuple[About, ...]
) -> ChangeFilter:
    """The filter for a request's parameters, in which runs and the cohort may be prefixes. See `kinds_asked`."""
    if len(names := list(filter(None, runs))) > FOLLOWED_RUNS:
        why = f"is given {len(names)} times, and the most is {FOLLOWED_RUNS}; ask for the runs in parts"
        raise Invalid("INVALID_PARAMETER", "run", why)
    reader.state.runs.prefetch(digests := [reader.run_digest(name) for name in names])
    found = [reader.run(digest) for digest in dict.fromkeys(digests)]
    return ChangeFilter(found, find_cohort(reader, cohort).id if cohort else None, type, kinds)


def change_page(reader: LedgerReader, wanted: ChangeFilter, since: int, limit: int, cursor: str | None) -> ChangePage:
    """The cursor is a `Place`, without its last number if that is 0."""
    if since > reader.size:
        raise Invalid("BAD_LOG_SIZE", "since", f"must be a log size up to {reader.size}; this node may be behind")
    index, run_index, *about = cursor_numbers(cursor, 3 if cursor.count(".") == 2 else 2) if cursor else (0, 0)
    start = max((since, 0, 0), (index, run_index, sum(about)))
    items, unexplored = _items(reader, wanted, start, limit + 1)
    end = min([item.place for item in items[limit:]] + [(each, 0, 0) for each in unexplored], default=None)
    changes = _changes(reader, [item for item in items if end is None or item.place < end])
    following = end and ".".join(map(str, end if end[2] else end[:2]))
    if wanted.include:
        return ChangePage(_with_summaries(reader, changes), following, reader.size, wanted.listed)
    return ChangePage(changes, following, reader.size)


def newest_changes(reader: LedgerReader, wanted: ChangeFilter, limit: int) -> list[Change]:
    """Up to `limit` notes and reports, and as many other items, newest first. Ingestions must be asked for."""
    items, _ = _items(reader, wanted, None, limit)
    by_anyone = [item for item in items if ABOUTS[item.place[2]] in _BY_ANYONE]
    others = [item for item in items if ABOUTS[item.place[2]] not in _BY_ANYONE]
    newest = sorted(by_anyone[:limit] + others[:limit], key=attrgetter("place"), reverse=True)
    return _with_summaries(reader, _changes(reader, newest))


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


def _items(
    reader: LedgerReader, wanted: ChangeFilter, start: Place | None, limit: int
) -> tuple[list[_Item], list[int]]:
    """Up to `limit` items of each source, from `start` or else newest first; and any event where ranks stop short."""
    items, unexplored = list[_Item](), list[int]()
    for about, query in _queries(wanted, with_ingestions=start is not None):
        order = ABOUTS.index(about)
        for index, run_index, run, *states in reader.select(_first_of(query, wanted, order, start, limit)):
            after, before = states[: len(STORED_STATE)], states[len(STORED_STATE) :]
            known = (RunState(*before) if before else None, RunState(*after)) if states else None
            items.append(_Item((index, run_index, order), run, known))
    if "rank" in wanted.include:
        most = len(items) + limit
        is_crowded = start is None and not wanted.runs
        for moved in rank_moves(
            reader,
            _followed(wanted),
            start and start[0],
            event_type=wanted.type,
            most_work=PAGE_WORK,
            per_event=NEWEST_MOVES if is_crowded else None,
        ):
            if isinstance(moved, int):
                unexplored.append(moved)
            elif (place := (moved.event_index, moved.run_index, ABOUTS.index("rank"))) >= (start or place):
                items.append(_Item(place, moved.run, move=moved.move))
                if len(items) == most:
                    break
    return sorted(items, key=attrgetter("place"), reverse=start is None), unexplored


def _queries(wanted: ChangeFilter, *, with_ingestions: bool) -> Iterator[tuple[About, sa.Select[Any]]]:
    """One query for each type of event, so that an index gives its rows in log order."""

    def of_type(column: sa.Column[str], event_type: str) -> sa.ColumnElement[bool]:
        # An expression has no index. So named runs are read by their own rows, and not among all the log's notes.
        return (column + "" if wanted.runs or wanted.cohort else column) == event_type

    if wanted.type or not (wanted.runs or wanted.cohort):
        for event_type in [wanted.type] if wanted.type else CHANGING_TYPES:
            yield "evidence", _OTHERS.where(_h.type == event_type)
    else:
        yield "evidence", _OTHERS
    if wanted.type == ManifestIngested.TYPE or (wanted.type is None and with_ingestions):
        yield "evidence", _INGESTIONS
    for event_type, about in ABOUT_OF_TYPE.items():
        if about in wanted.listed:
            yield about, _TOUCHES.where(of_type(_h.type, event_type))
    if "correction" in wanted.listed:
        yield "correction", _ASIDES.where(of_type(_a.type, ManifestCorrected.TYPE))
    if "report" in wanted.listed:
        yield "report", _TOUCHES.where(of_type(_h.type, ContentRedacted.TYPE), _MARKS_A_REPORT)
    if "note" in wanted.listed:
        yield "note", _TOUCHES.where(of_type(_h.type, ContentRedacted.TYPE), ~_MARKS_A_REPORT)


def _first_of(
    query: sa.Select[Any], wanted: ChangeFilter, order: int, start: Place | None, limit: int
) -> sa.Select[Any]:
    index, run_index = query.selected_columns[0], _l.log_index
    query = query.where(index < t.SIZE).limit(limit)
    if wanted.runs:
        query = query.where(_l.digest.in_([run.digest for run in wanted.runs]))
    if wanted.cohort:
        query = query.where(_l.cohort == wanted.cohort)
    if start is None:
        return query.order_by(index.desc(), run_index.desc())
    first_run = start[1] + (order < start[2])
    return query.where(index >= start[0], sa.or_(index > start[0], run_index >= first_run)).order_by(index, run_index)


def _followed(wanted: ChangeFilter) -> Mapping[str, Collection[str] | None]:
    """By cohort, the runs whose ranks are wanted, or None for all."""
    if wanted.cohort and not wanted.runs:
        return {wanted.cohort: None}
    return by_cohort(run for run in wanted.runs if wanted.cohort in (None, run.cohort))


def _changes(reader: LedgerReader, items: Sequence[_Item]) -> list[Change]:
    leaves, changes = reader.log.leaves({item.place[0] for item in items}), []
    histories = _state_histories(reader, {item.run for item in items if item.states is None})

    def state_at(run: str, size: int) -> RunState:
        return histories[run][bisect_left(histories[run], size, key=itemgetter(0)) - 1][1]

    for (index, _, order), run, states, move in items:
        before, after = states or (state_at(run, index), state_at(run, index + 1))
        if before and move:
            before, after = replace(before, rank=move[0]), replace(after, rank=move[1])
        leaf = leaves[index]
        changes.append(Change(run, before, after, index, leaf.event, leaf.type, leaf.recorded_at, ABOUTS[order]))
    return changes


def _state_histories(reader: LedgerReader, runs: set[str]) -> dict[str, list[tuple[int, RunState]]]:
    """For each run, the index of each event that may have changed its state, and its state after that."""
    if not runs:
        return {}
    reader.state.runs.prefetch(runs)
    histories = {run.digest: [(run.log_index, RunState(run.starting_level))] for run in map(reader.run, runs)}
    for run, index, level, contested, retracted, successor, failed in sorted(
        reader.session.rows(_STATES, runs=runs, size=reader.size), key=itemgetter(1)
    ):
        histories[run].append((index, RunState(level, bool(contested), bool(retracted), successor, bool(failed))))
    return histories


def _with_summaries(reader: LedgerReader, changes: Sequence[Change]) -> list[Change]:
    return [replace(change, summary=words) for change, words in zip(changes, summaries(reader, changes), strict=True)]
