"""Ranks, derived when read. A rank depends only on the faster runs, so most reads walk a short prefix."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from functools import partial
from itertools import groupby, takewhile
from math import inf
from operator import itemgetter
from typing import Any, Final, TypeVar

import msgspec
import sqlalchemy as sa

from ledger.store.sql import Query, among
from projections import views
from projections.queries.reader import (
    LedgerReader,
    bad_cursor,
    cards_of,
    cursor_numbers,
    damaged,
    digest_prefix,
    digests_starting,
    only,
    start_of,
)
from projections.rows import CohortRow, RunRow
from projections.rules import ranking
from projections.rules.ranking import Contender, Result
from projections.store import tables as t

T = TypeVar("T", bound=Sized)

# Beyond this size a cohort is ranked once and remembered, rather than walked for each run.
_LARGE: Final = 32

_r, _h, _c = t.runs.c, t.history.c, t.cohorts.c
_with_latest = t.runs.join(t.history, t.newest_row(t.history, "run", _r.digest))
_may_rank = sa.and_(sa.not_(_h.retracted), _h.superseded_by.is_(None), sa.not_(_h.failed_rerun))
_rankable = sa.and_(_r.cohort == sa.bindparam("cohort"), _r.unrankable == "", _r.log_index < t.SIZE)


def _contenders(*conditions: sa.ColumnElement[bool], limit: bool = False) -> dict[bool, Query]:
    """Two queries: `True` leaves out runs that have lost their rank. Most cohorts have none, and `False` is faster."""
    query = sa.select(_r.value, _r.digest, _r.low, _r.high).where(_rankable, *conditions).order_by(_r.value, _r.digest)
    query = query.limit(t.LIMIT) if limit else query
    return {False: Query(query), True: Query(query.select_from(_with_latest).where(_may_rank))}


_UP_TO = _contenders(_r.value <= sa.bindparam("value"))
_FROM = _contenders(
    sa.tuple_(_r.value, _r.digest)
    >= sa.tuple_(sa.bindparam("value", type_=sa.Double()), sa.bindparam("digest", type_=sa.Text())),
    limit=True,
)
_WHOLE = Query(
    sa.select(_r.value, _r.digest, _r.low, _r.high, _r.cohort)
    .where(among(_r.cohort, "cohorts"), _r.unrankable == "", _r.log_index < t.SIZE)
    .order_by(_r.cohort, _r.value, _r.digest)
)
_entrants = sa.select(_r.digest, _r.value, _r.observed, _h.level).select_from(_with_latest)
_ENTRANTS = Query(_entrants.where(among(_r.digest, "digests")))
_ELIGIBLE = Query(_entrants.where(_rankable, _may_rank))


def ranks_of(reader: LedgerReader, results: Iterable[Result]) -> dict[str, int]:
    """Ranks by digest, for at least those of the runs that are eligible."""
    eligible: dict[CohortRow, list[RunRow]] = defaultdict(list)
    for run, latest, its_cohort in results:
        if its_cohort and not ranking.ineligible(run, latest):
            eligible[its_cohort].append(run)
    small = _ranked_whole(reader, eligible) if len(eligible) > 1 else {}
    ranks = {contender[1]: rank for ranked in small.values() for rank, contender in ranked}
    for cohort, runs in eligible.items():
        if cohort.id not in small:
            up_to = inf if cohort.size > _LARGE else max(run.value or 0.0 for run in runs)
            known = _cached_if_large(reader, cohort, "ranks", partial(_ranks_up_to, reader, cohort, up_to))
            ranks |= {run.digest: known[run.digest] for run in runs if run.digest in known}
    return ranks


def _ranked_whole(reader: LedgerReader, cohorts: Iterable[CohortRow]) -> dict[str, Iterator[tuple[int, Contender]]]:
    """The rankings, by id, of the cohorts that are small and in which no run has lost its rank. It takes one query."""
    small = {cohort.id: cohort for cohort in cohorts if cohort.size <= _LARGE and not cohort.fallen}
    rows = reader.session.rows(_WHOLE, cohorts=list(small), size=reader.size) if small else []
    return {
        cohort_id: ranking.ranked([member[:4] for member in members], ranking.profile(small[cohort_id]))
        for cohort_id, members in groupby(rows, key=itemgetter(4))
    }


def find_cohort(reader: LedgerReader, name: str) -> CohortRow:
    """Find a cohort by its id or its comparison key."""
    prefix = digest_prefix(name)
    ids = set(digests_starting(reader, prefix, [_c.id]))
    for key in digests_starting(reader, prefix, [_c.comparison_key]):
        with_key = sa.select(_c.id).where(_c.comparison_key == key, _c.log_index < t.SIZE)
        ids.update(reader.select(with_key.order_by(_c.workload).limit(1))[0])
    cohort = reader.state.cohorts[only(list(ids), "cohort", name)]
    if cohort is None:
        raise damaged(f"cohort {name}")
    return cohort


def cursor_size(cursor: str | None) -> int | None:
    """A ranking's cursor pins the log size of its first page, so that later pages fit it."""
    return cursor_numbers(cursor, 4)[0] if cursor else None


def cohort_page(reader: LedgerReader, name: str, limit: int, cursor: str | None) -> views.CohortPage:
    """The cursor is: log size, a rank, the index of that rank's fastest run, and how many of it were shown."""
    return _ranking_page(reader, find_cohort(reader, name), limit, cursor)


def leader_of(reader: LedgerReader, cohort: CohortRow | None) -> views.RankedRun | None:
    return leaders_of(reader, [cohort]).get(cohort.id) if cohort else None


def leaders_of(reader: LedgerReader, cohorts: Sequence[CohortRow]) -> dict[str, views.RankedRun]:
    """The first run of each ranking that has one, by the cohort's id."""
    small, tied = _ranked_whole(reader, cohorts), {}
    for cohort in cohorts:
        ranked = small.get(cohort.id) or ranking.ranked(_walk(reader, cohort, (-inf, ""), 3), ranking.profile(cohort))
        if first := [contender[1] for _, contender in takewhile(lambda each: each[0] == 1, ranked)]:
            tied[cohort.id] = first
    entrants = _entrants_of(reader, [digest for first in tied.values() for digest in first])
    leaders = [ranking.in_display_order(entrants[digest] for digest in first)[0] for first in tied.values()]
    return {name: views.RankedRun(rank=1, **run) for name, run in zip(tied, _listed(reader, leaders), strict=True)}


def _ranking_page(reader: LedgerReader, cohort: CohortRow, limit: int, cursor: str | None) -> views.CohortPage:
    first_rank, start, skip = 1, (-inf, ""), 0
    if cursor:
        _, first_rank, index, skip = cursor_numbers(cursor, 4)
        fastest = sa.select(_r.value, _r.digest).where(_rankable, _r.log_index == index)
        if not (rows := reader.session.select(fastest, cohort=cohort.id, size=reader.size)):
            raise bad_cursor()
        (start,) = rows
    # Whole ranks are read, because the order within one depends on all of its members.
    ranks: dict[int, list[str]] = {}
    count = 0
    walk = ranking.ranked(_walk(reader, cohort, start, limit + skip + 2), ranking.profile(cohort), first_rank)
    for rank, members in groupby(walk, key=lambda ranked: ranked[0]):
        ranks[rank] = [contender[1] for _, contender in members]
        count += len(ranks[rank])
        if count > skip + limit:
            break
    entrants = _entrants_of(reader, [digest for members in ranks.values() for digest in members])
    ordered = [
        (rank, place, entrant)
        for rank, members in ranks.items()
        for place, entrant in enumerate(ranking.in_display_order(entrants[digest] for digest in members))
    ][skip:]
    shown, following = ordered[:limit], ordered[limit : limit + 1]
    listed = _listed(reader, [entrant for _, _, entrant in shown])
    items = [views.RankedRun(rank=rank, **run) for (rank, _, _), run in zip(shown, listed, strict=True)]
    cursors = (f"{reader.size}.{rank}.{reader.run(ranks[rank][0]).log_index}.{place}" for rank, place, _ in following)
    summary = msgspec.structs.asdict(views.cohort_view(cohort))
    return views.CohortPage(**summary, at=reader.size, items=items, next=next(cursors, None))


def record_page(reader: LedgerReader, name: str, limit: int, cursor: str | None) -> views.Page[views.RecordRun]:
    cohort, start = find_cohort(reader, name), start_of(cursor)

    def record_holders() -> list[str]:
        rows = reader.session.rows(_ELIGIBLE, cohort=cohort.id, size=reader.size)
        return [run.digest for run in ranking.records(ranking.Entrant(*row) for row in rows)]

    progression = _cached_if_large(reader, cohort, "records", record_holders)
    shown = progression[start : start + limit]
    entrants = _entrants_of(reader, shown)
    items = [views.RecordRun(**run) for run in _listed(reader, [entrants[digest] for digest in shown])]
    return views.Page(items, str(start + limit) if start + limit < len(progression) else None)


def _cached_if_large(reader: LedgerReader, cohort: CohortRow, what: str, compute: Callable[[], T]) -> T:
    """`compute` may depend only on which runs are eligible. The key is the cohort's row, which changes with that."""
    if cohort.size <= _LARGE:
        return compute()
    return reader.rank_cache.recall((what, cohort, reader.head.rebuilds), compute)


def _entrants_of(reader: LedgerReader, digests: list[str]) -> dict[str, ranking.Entrant]:
    return {row[0]: ranking.Entrant(*row) for row in reader.session.rows(_ENTRANTS, digests=digests, size=reader.size)}


def _ranks_up_to(reader: LedgerReader, cohort: CohortRow, value: float) -> dict[str, int]:
    rows = reader.session.rows(_UP_TO[cohort.fallen > 0], cohort=cohort.id, value=value, size=reader.size)
    return {contender[1]: rank for rank, contender in ranking.ranked(rows, ranking.profile(cohort))}


def _walk(reader: LedgerReader, cohort: CohortRow, start: tuple[float, str], step: int) -> Iterator[Contender]:
    while True:
        query, (value, digest) = _FROM[cohort.fallen > 0], start
        rows = reader.session.rows(
            query, cohort=cohort.id, value=value, digest=digest, limit=step + 1, size=reader.size
        )
        yield from rows[:step]
        if len(rows) <= step:
            return
        start, step = (rows[step][0], rows[step][1]), step * 2


def _listed(reader: LedgerReader, runs: list[ranking.Entrant]) -> Iterator[dict[str, Any]]:
    """The members that a ranked run and a record have in common."""
    cards = cards_of(reader, [run.digest for run in runs])
    reader.state.latest.prefetch(cards)
    for digest, value, _, level in runs:
        identity, contested = cards[digest].identity, reader.latest(digest).contested
        named = {"digest": digest, "title": identity.title or identity.name, "observed_at": identity.observed_at}
        yield {**named, "value": views.plain_number(value), "level": level, "contested": contested}
