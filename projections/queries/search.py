"""Finding and counting runs, and the cohorts that they are in."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, Final

import msgspec
import sqlalchemy as sa

from ledger.errors import Refusal
from ledger.store.sql import among_literals, has_prefix
from projections import views
from projections.queries import serving
from projections.queries.cohorts import find_cohort, leaders_of
from projections.queries.indexer import storable
from projections.queries.reader import LedgerReader, bad_cursor, damaged, digest_prefix, paged, start_of
from projections.queries.runs import ranks_at, run_views_at
from projections.rules.evidence import LEVELS
from projections.search_words import external_id_spellings, pasted_id, spellings_of, words_of
from projections.store import tables as t
from projections.views import RunFilter as RunFilter

_MAX_WORDS: Final = 12
# A word with fewer matches than this narrows a search more than scanning the runs in order would.
_RARE: Final = 2000
_MOST_SCANNED: Final = 5000

_r, _l, _h, _b = t.runs.c, t.listings.c, t.history.c, t.labels.c
# Only a run that was rerun can have left its starting level, or be contested.
_RERUN = (
    sa.select(_r.log_index, _r.starting_level, _h.level)
    .join_from(t.runs, t.history, t.newest_row(t.history, "run", _r.digest))
    .where(_r.digest.in_(sa.select(t.reruns.c.run).where(t.reruns.c.result.is_not(None))))
)
# A run is found by its own label, and by those of its implementation and workload.
_LABELLED: Final = (_l.digest, _l.implementation, _l.workload)
_SORT_KEYS: Final[dict[str | None, list[sa.ColumnElement[Any]]]] = {
    None: [],
    "fastest": [_l.nanoseconds, -_l.rate],
    "value": [_l.nanoseconds],
    "observed": [_l.observed],
    "-observed": [_l.observed],
}
_STANDS = sa.and_(sa.not_(_h.retracted), _h.superseded_by.is_(None))
_EVER_FELL = sa.select(_h.run).where(t.MAY_CHANGE_RESULT, sa.not_(_STANDS)).correlate(None)
_FALLEN_LEVELS = sa.select(_h.level).where(_h.run.in_(_EVER_FELL), t.is_newest(t.history, "run"), sa.not_(_STANDS))


def run_page(reader: LedgerReader, wanted: RunFilter, limit: int, cursor: str | None) -> views.Page[views.RunView]:
    """The cursor is the log index of the next run."""
    found = matching_runs(reader, wanted, limit + 1, start_of(cursor) if cursor else None)

    def build(indexes: Sequence[int]) -> list[views.RunView]:
        return sorted(run_views_at(reader, indexes), key=lambda view: indexes.index(view.index))

    return paged([index for index, _ in islice(found, limit + 1)], limit, build)


def cohort_list(reader: LedgerReader, wanted: RunFilter, limit: int, cursor: str | None) -> views.Page[views.LedCohort]:
    """The cohorts with a matching run, ordered by their first such run. The cursor counts the cohorts to skip."""
    start, seen = start_of(cursor), dict[str, None]()
    if start >= reader.size:  # there are fewer cohorts than events
        return views.Page([])
    for _, cohort in matching_runs(reader, wanted, min(start + 4 * limit, _MOST_SCANNED)):
        seen |= {cohort: None} if cohort else {}
        if len(seen) > start + limit:
            break
    shown = list(seen)[start : start + limit]
    return views.Page(_with_leaders(reader, shown), str(start + limit) if len(seen) > start + limit else None)


def matching_runs(
    reader: LedgerReader, wanted: RunFilter, step: int = _MOST_SCANNED, start: int | None = None
) -> Iterator[tuple[int, str | None]]:
    """Each matching run's log index and cohort, in the wanted order, from the run at the index `start` on."""
    query, order = _filtered(reader, wanted)
    if wanted.sort == "fastest":
        # A run whose figure counts for nothing comes last. With two passes, each can follow the index.
        counts = _latest_value(sa.and_(_l.status.in_(views.PASSING), _STANDS, sa.not_(_h.failed_rerun)))
        if start is None or reader.select(sa.select(_l.log_index).where(_l.log_index == start, counts)):
            yield from _in_order(reader, wanted, query.where(counts), order, step, start)
            start = None
        query = query.where(sa.not_(counts))
    yield from _in_order(reader, wanted, query, order, step, start)


def _in_order(
    reader: LedgerReader, wanted: RunFilter, query: sa.Select[Any], order: sa.Column[int], step: int, start: int | None
) -> Iterator[tuple[int, str | None]]:
    keys = [*_SORT_KEYS[wanted.sort or None], order]
    is_falling = wanted.sort == "-observed"
    query = query.where(order < t.SIZE).order_by(*(key.desc() if is_falling else key for key in keys))
    while True:
        part = query
        if start is not None:
            here = sa.tuple_(*keys)
            first = sa.tuple_(*_sort_values(reader, keys[:-1], start), sa.literal(start, order.type))
            part = query.where(here <= first if is_falling else here >= first)
        rows = reader.select(part.limit(step + 1))
        ranks = ranks_at(reader, [index for index, _ in rows[:step]]) if wanted.rank else {}
        yield from (row for row in rows[:step] if ranks.get(row[0]) == wanted.rank)
        if len(rows) <= step:
            return
        start, step = rows[step][0], min(2 * step, _MOST_SCANNED)


def count_matches(reader: LedgerReader, wanted: RunFilter, most: int) -> tuple[int, int]:
    """How many runs match, up to `most`, and how many cohorts those are in. The filter `rank` is not applied."""
    query, order = _filtered(reader, wanted)
    found = query.where(order < t.SIZE).limit(most).subquery()
    ((runs, cohorts),) = reader.select(sa.select(sa.func.count(), sa.func.count(found.c.cohort.distinct())))
    return runs, cohorts


def totals(reader: LedgerReader) -> views.Totals:
    def count_by(column: sa.Column[Any]) -> dict[str, int]:
        query = sa.select(column, sa.func.count()).where(column.table.c.log_index < t.SIZE)
        return dict(reader.select(query.group_by(column)))

    levels = Counter(count_by(_r.starting_level))
    for _, starting_level, level in reader.select(_RERUN):
        levels[starting_level] -= 1
        levels[level] += 1
    standing = levels - Counter(level for (level,) in reader.select(_FALLEN_LEVELS))
    every, stands = ({level: counted[level] for level in LEVELS} for counted in (levels, standing))
    return views.Totals(every, count_by(_l.source), count_by(_l.hardware), stands)


def _with_leaders(reader: LedgerReader, ids: list[str]) -> list[views.LedCohort]:
    reader.state.cohorts.prefetch(ids)
    cohorts = []
    for cohort_id in ids:
        if (cohort := reader.state.cohorts[cohort_id]) is None:
            raise damaged(f"cohort {cohort_id}")
        cohorts.append(cohort)
    leaders = leaders_of(reader, cohorts)
    return [
        views.LedCohort(**msgspec.structs.asdict(views.cohort_view(cohort)), leader=leaders.get(cohort.id))
        for cohort in cohorts
    ]


def _sort_values(
    reader: LedgerReader, keys: Sequence[sa.ColumnElement[Any]], index: int
) -> list[sa.ColumnElement[Any]]:
    rows = reader.select(sa.select(*keys).where(_l.log_index == index)) if keys else [()]
    if not rows:
        raise bad_cursor()
    return [sa.literal(value, key.type) for key, value in zip(keys, rows[0], strict=True)]


def _filtered(reader: LedgerReader, wanted: RunFilter) -> tuple[sa.Select[Any], sa.Column[int]]:
    """The query, and the column of log indexes that is cheapest to sort by. The caller must still check `rank`."""
    query, order = sa.select(_l.log_index, _l.cohort).where(*_by_words(reader, wanted.q or "")), _l.log_index
    for column, value in ((_l.source, wanted.source), (_l.status, wanted.status), (_l.benchmark, wanted.benchmark)):
        query = query.where(column == storable(value)) if value else query
    if wanted.external_id:
        query = query.where(_with_external_id(reader, [wanted.external_id]))
    if wanted.cohort:
        query = query.where(_l.cohort == find_cohort(reader, wanted.cohort).id)
    if wanted.rank and wanted.rank > 1:
        query = query.where(_l.cohort.in_(sa.select(t.cohorts.c.id).where(t.cohorts.c.size >= wanted.rank)))
    if wanted.implementation:
        query = query.where(has_prefix(_l.implementation, digest_prefix(wanted.implementation)))
    if wanted.hardware:
        query = query.where(_l.hardware_words.like(f"% {' '.join(words_of(wanted.hardware))} %"))
    if wanted.product:
        query = query.where(_l.hardware == storable(wanted.product))
    if wanted.level:
        query = query.where(_latest_value(_h.level) == wanted.level)
    if wanted.contested is not None:
        query = query.where(_latest_value(_h.contested) == wanted.contested)
    if wanted.level in LEVELS[2:] or wanted.contested:
        query = query.where(among_literals(_l.log_index, _indexes(reader, _RERUN)))
    elif wanted.level:
        query = query.join_from(t.listings, t.runs, _l.log_index == _r.log_index)
        query, order = query.where(_r.starting_level == wanted.level), order if wanted.sort else _r.log_index
    return query, order


def _latest_value(column: sa.ColumnElement[Any]) -> sa.ScalarSelect[Any]:
    """A column of a run's newest history row. With a join instead, PostgreSQL may sort every run to find a page."""
    return sa.select(column).where(t.newest_row(t.history, "run", _l.digest)).scalar_subquery()


def _by_words(reader: LedgerReader, text: str) -> list[sa.ColumnElement[bool]]:
    if submission := re.fullmatch(r"(?:external id\s*)?(submission/[0-9]+)", text := text.strip()):
        return [_with_external_id(reader, external_id_spellings(submission[1]))]
    words = list(dict.fromkeys(words_of(pasted_id(text) or text)))[:_MAX_WORDS]
    if not words:
        return [sa.false()] if text else []
    matching = _with_words(reader, words)
    if len(words) == 1 and (in_cohort := _in_cohort_named(reader, words[0])):
        return [sa.or_(*in_cohort, sa.and_(*matching))]
    return matching


def _with_words(reader: LedgerReader, words: Sequence[str]) -> list[sa.ColumnElement[bool]]:
    """The first condition names the runs of a rare word, if there is one, so that few labels need be read."""
    longest_first = sorted(spellings_of(words), key=lambda each: len(each[0]), reverse=True)
    by_word = ([index for word in each for index in _with_word(reader, word)] for each in longest_first)
    narrowed = next(([among_literals(_l.log_index, matches)] for matches in by_word if len(matches) < _RARE), [])
    return [*narrowed, *map(_has_word, longest_first)]


def _has_word(spellings: Sequence[str]) -> sa.ColumnElement[bool]:
    def is_in(terms: sa.Column[str]) -> sa.ColumnElement[bool]:
        return sa.or_(*(terms.like(f"% {word}%") for word in spellings))

    def is_labelled(column: sa.Column[str]) -> sa.ColumnElement[bool]:
        return sa.exists().where(_b.digest == column, _b.log_index < t.SIZE, fits)

    fits = sa.or_(is_in(_b.lasting_terms), sa.and_(is_in(_b.metadata_terms), t.is_newest(t.labels, "digest")))
    return sa.or_(*map(is_labelled, _LABELLED), _l.setup.in_(_setups(is_labelled)))


def _setups(fits: Callable[[sa.Column[str]], sa.ColumnElement[bool]]) -> sa.Select[Any]:
    """The protocols that fit, and the configurations that do or whose stack does. They are few, so all are tried."""
    part = t.parts.c
    return sa.select(part.digest).where(part.log_index < t.SIZE, fits(part.digest) | fits(part.stack))


def _with_word(reader: LedgerReader, word: str) -> list[int]:
    """The log indexes of runs that ever had the word. If there are `_RARE` or more, only their count is meaningful."""
    labels = _indexes(reader, sa.select(t.terms.c.log_index).where(has_prefix(t.terms.c.term, word)).limit(_RARE))
    if not 0 < len(labels) < _RARE:
        return labels
    digests = sa.select(_b.digest).where(among_literals(_b.log_index, labels))
    runs = [sa.select(_l.log_index).where(column.in_(digests)) for column in _LABELLED]
    # Asked apart, because most runs share a few setups, and so PostgreSQL would go through them all to find none.
    if setups := [digest for (digest,) in reader.select(_setups(lambda column: column.in_(digests)))]:
        runs.append(sa.select(_l.log_index).where(_l.setup.in_(setups)))
    return _indexes(reader, sa.union_all(*runs).limit(_RARE))


def _with_external_id(reader: LedgerReader, spellings: Sequence[str]) -> sa.ColumnElement[bool]:
    stored = list(map(storable, spellings))
    named = sa.union(*(sa.select(_l.log_index).where(column.in_(stored)) for column in (_l.external_id, _l.native_id)))
    return among_literals(_l.log_index, _indexes(reader, named))


def _in_cohort_named(reader: LedgerReader, word: str) -> list[sa.ColumnElement[bool]]:
    """The condition that a run is in the cohort with this id or key, if there is one."""
    with suppress(Refusal):
        return [_l.cohort == find_cohort(reader, word).id]
    with suppress(Refusal):
        _, peers = serving.find_cohort(reader, word)
        return [_l.log_index.in_(sa.select(t.servings.c.log_index).where(t.servings.c.peers == peers))]
    return []


def _indexes(reader: LedgerReader, query: sa.Executable) -> list[int]:
    return [row[0] for row in reader.select(query)]
