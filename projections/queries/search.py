"""Finding and counting runs."""

import re
from collections import Counter
from functools import partial
from typing import Any, Final

import msgspec
import sqlalchemy as sa

from ledger.errors import Refusal
from ledger.store.sql import among_literals, has_prefix
from projections import views
from projections.queries.cohorts import find_cohort
from projections.queries.indexer import storable, words_of
from projections.queries.reader import LedgerReader, paged, start_of
from projections.queries.runs import run_views_at
from projections.rules.evidence import LEVELS
from projections.store import tables as t

# Pages print "Run 01a0352a", and people paste all of it.
_RUN_LABEL = re.compile(r"\A\s*run\s+(?=[0-9a-f]{8})", re.IGNORECASE)
_MAX_WORDS: Final = 12
# A word with fewer matches than this narrows a search more than scanning the runs in order would.
_RARE: Final = 2000

_r, _l = t.runs.c, t.listings.c
_latest = t.newest_row(t.history, "run", _r.digest)
# Only a run that was rerun can have left its starting level.
_RERUN = (
    sa.select(_r.log_index, _r.starting_level, t.history.c.level)
    .join_from(t.runs, t.history, _latest)
    .where(_r.digest.in_(sa.select(t.reruns.c.run).where(t.reruns.c.result.is_not(None))))
)


class RunFilter(msgspec.Struct, frozen=True):
    """`q` matches the starts of words, all of them, or names a cohort. `hardware` matches whole words."""

    q: str | None = None
    source: str | None = None
    external_id: str | None = None
    level: str | None = None
    hardware: str | None = None
    cohort: str | None = None


def run_page(reader: LedgerReader, wanted: RunFilter, limit: int, cursor: str | None) -> views.Page[views.RunView]:
    words = list(dict.fromkeys(words_of(_RUN_LABEL.sub("", wanted.q or ""))))[:_MAX_WORDS]
    if wanted.q and wanted.q.strip() and not words:
        return views.Page([])
    named = _named_as_cohort(reader, words[0]) if len(words) == 1 else set()
    words = [] if named else words
    query, order = sa.select(_l.log_index).where(*(_l.words.like(f"% {word}%") for word in words)), _l.log_index
    if narrowed := [named] * bool(named) + _narrowing(reader, wanted, words):
        query = query.where(among_literals(_l.log_index, set.intersection(*narrowed)))
    if wanted.source:
        query = query.where(_l.source == storable(wanted.source))
    if wanted.hardware:
        query = query.where(_l.hardware_words.like(f"% {' '.join(words_of(wanted.hardware))} %"))
    if wanted.level:
        query = query.join_from(t.listings, t.runs, _l.log_index == _r.log_index).join(t.history, _latest)
        query = query.where(t.history.c.level == wanted.level)
    if wanted.level in LEVELS[:2]:
        query, order = query.where(_r.starting_level == wanted.level), _r.log_index
    rows = reader.select_page(query, order, limit, start_of(cursor))
    return paged([index for (index,) in rows], limit, partial(run_views_at, reader))


def totals(reader: LedgerReader) -> views.Totals:
    def count_by(column: sa.Column[Any]) -> dict[str, int]:
        query = sa.select(column, sa.func.count()).where(column.table.c.log_index < t.SIZE)
        return dict(reader.select(query.group_by(column)))

    levels = Counter(count_by(_r.starting_level))
    for _, starting_level, level in reader.select(_RERUN):
        levels[starting_level] -= 1
        levels[level] += 1
    return views.Totals({level: levels[level] for level in LEVELS}, count_by(_l.source), count_by(_l.hardware))


def _narrowing(reader: LedgerReader, wanted: RunFilter, words: list[str]) -> list[set[int]]:
    """For each filter that is selective, the indexes of the runs that it leaves."""
    by_word = (_with_word(reader, word) for word in sorted(words, key=len, reverse=True))
    narrowed = next(([matches] for matches in by_word if len(matches) < _RARE), [])
    if wanted.external_id:
        ids = (_l.external_id, _l.native_id)
        named = sa.union(*(sa.select(_l.log_index).where(column == storable(wanted.external_id)) for column in ids))
        narrowed.append(_indexes(reader, named))
    if wanted.cohort:
        narrowed.append(_in_cohort(reader, wanted.cohort))
    if wanted.level in LEVELS[2:]:
        narrowed.append(_indexes(reader, _RERUN))
    return list(map(set, narrowed))


def _named_as_cohort(reader: LedgerReader, word: str) -> set[int]:
    """If the word names a cohort: its runs, and any that the same digits find as a word."""
    try:
        return {*_in_cohort(reader, word), *_with_word(reader, word)}
    except Refusal:
        return set()


def _in_cohort(reader: LedgerReader, name: str) -> list[int]:
    return _indexes(reader, sa.select(_r.log_index).where(_r.cohort == find_cohort(reader, name).id))


def _with_word(reader: LedgerReader, word: str) -> list[int]:
    return _indexes(reader, sa.select(t.terms.c.log_index).where(has_prefix(t.terms.c.term, word)).limit(_RARE))


def _indexes(reader: LedgerReader, query: sa.Executable) -> list[int]:
    return [row[0] for row in reader.select(query)]
