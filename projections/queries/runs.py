"""Run views, and finding runs."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import Final

import msgspec
import sqlalchemy as sa

from ledger.errors import LedgerError, Refusal
from ledger.store.sql import Query, Record, among, has_prefix
from projections import views
from projections.queries.cohorts import find_cohort, ranks_of
from projections.queries.indexer import Card, storable, words_of
from projections.queries.reader import LedgerReader, paged, start_of
from projections.rows import CohortRow, HistoryRow, RunRow
from projections.rules import ranking
from projections.rules.evidence import LEVELS
from projections.store import tables as t

_WHOLE_DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
# Pages print "Run 01a0352a", and people paste all of it.
_RUN_LABEL = re.compile(r"\A\s*run\s+(?=[0-9a-f]{8})", re.IGNORECASE)
_MAX_WORDS: Final = 12
# A word with fewer matches than this narrows a search more than scanning the runs in order would.
_RARE: Final = 2000

_r, _l = t.runs.c, t.listings.c
_listed = t.runs.join(t.listings, _l.log_index == _r.log_index)
_views = sa.select(t.runs, t.history, t.cohorts, _l.card).select_from(
    _listed.join(t.history, t.in_force(t.history, "run", _r.digest)).outerjoin(
        t.cohorts, t.in_force(t.cohorts, "id", _r.cohort)
    )
)
_VIEW = Query(_views.where(_r.digest == sa.bindparam("digest")))
_VIEWS_BY_DIGEST = Query(_views.where(among(_r.digest, "digests")))
_VIEWS = Query(_views.where(among(_r.log_index, "indexes")).order_by(_r.log_index))
_HISTORY_FROM, _COHORT_FROM = len(t.runs.c), len(t.runs.c) + len(t.history.c)
_TERM_MATCHES = Query(sa.select(t.terms.c.log_index).where(has_prefix(t.terms.c.term, "word")).limit(_RARE))
_BY_EXTERNAL_ID = Query(
    sa.union(
        *(sa.select(_l.log_index).where(column == sa.bindparam("id")) for column in (_l.external_id, _l.native_id))
    )
)
_IN_COHORT = Query(sa.select(_r.log_index).where(_r.cohort == sa.bindparam("cohort")))
_rerun_runs = sa.select(t.reruns.c.run).where(t.reruns.c.result.is_not(None))
_RAISED = Query(
    sa.select(_r.log_index, _r.starting_level, t.history.c.level)
    .select_from(t.runs)
    .join(t.history, t.in_force(t.history, "run", _r.digest))
    .where(_r.digest.in_(_rerun_runs))
)
_COUNT_BY = {
    column.name: Query(sa.select(column, sa.func.count()).where(column.table.c.log_index < t.SIZE).group_by(column))
    for column in (_r.starting_level, _l.source, _l.hardware)
}
_decode_card = msgspec.json.Decoder(Card).decode


class RunFilter(msgspec.Struct, frozen=True):
    """`q` matches the starts of words, all of them, or names a cohort. `hardware` matches whole words."""

    q: str | None = None
    source: str | None = None
    external_id: str | None = None
    level: str | None = None
    hardware: str | None = None
    cohort: str | None = None


def run_view(reader: LedgerReader, name: str) -> views.RunView:
    records = reader.session.rows(_VIEW, digest=reader.run_digest(name), size=reader.size)
    if not records:
        raise reader.unknown_run(name)
    return _assemble(reader, records)[0]


def run_views(reader: LedgerReader, names: Sequence[str]) -> list[views.RunView | LedgerError]:
    """`run_view` for many runs at once, in about two queries."""
    whole = {name for name in names if _WHOLE_DIGEST.fullmatch(name)} if len(names) > 1 else set()
    records = reader.session.rows(_VIEWS_BY_DIGEST, digests=whole, size=reader.size) if whole else []
    found = {view.digest: view for view in _assemble(reader, records)}

    def alone(name: str) -> views.RunView | LedgerError:
        try:
            return run_view(reader, name)
        except LedgerError as error:
            return error

    return [found.get(name) or alone(name) for name in names]


def run_page(reader: LedgerReader, wanted: RunFilter, limit: int, cursor: str | None) -> views.Page[views.RunView]:
    words = list(dict.fromkeys(words_of(_RUN_LABEL.sub("", wanted.q or ""))))[:_MAX_WORDS]
    if wanted.q and wanted.q.strip() and not words:
        return views.Page([])
    named = _named_as_cohort(reader, words[0]) if len(words) == 1 else []
    words = [] if named else words
    candidates = _candidates(reader, wanted, words, named)
    filters = {
        "indexes": candidates,
        "source": wanted.source and storable(wanted.source),
        "level": wanted.level,
        "starting_level": wanted.level if wanted.level in LEVELS[:2] else None,
        "hardware": wanted.hardware and f"% {' '.join(words_of(wanted.hardware))} %",
        **{f"word{place}": f"% {word}%" for place, word in enumerate(words)},
    }
    given = {name: value for name, value in filters.items() if value is not None and value != ""}
    rows = reader.session.rows(
        _search(frozenset(given)), **given, start=start_of(cursor), limit=limit + 1, size=reader.size
    )

    def build(indexes: Sequence[int]) -> list[views.RunView]:
        return _assemble(reader, reader.session.rows(_VIEWS, indexes=list(indexes), size=reader.size))

    return paged([index for (index,) in rows], limit, build)


def totals(reader: LedgerReader) -> views.Totals:
    counts = {name: dict(reader.session.rows(query, size=reader.size)) for name, query in _COUNT_BY.items()}
    levels = Counter(counts["starting_level"])
    for _, starting_level, level in reader.session.rows(_RAISED, size=reader.size):
        levels[starting_level] -= 1
        levels[level] += 1
    return views.Totals({level: levels[level] for level in LEVELS}, counts["source"], counts["hardware"])


def _candidates(reader: LedgerReader, wanted: RunFilter, words: list[str], named: list[Record]) -> set[int] | None:
    """The runs that the selective filters leave, or None if no filter is selective."""
    session = reader.session
    narrowed: list[Sequence[Record]] = [named] if named else []
    for word in sorted(words, key=len, reverse=True):
        if len(matches := session.rows(_TERM_MATCHES, word=word)) < _RARE:
            narrowed.append(matches)
            break
    if wanted.external_id:
        narrowed.append(session.rows(_BY_EXTERNAL_ID, id=storable(wanted.external_id)))
    if wanted.cohort:
        narrowed.append(session.rows(_IN_COHORT, cohort=find_cohort(reader, wanted.cohort).id))
    if wanted.level in LEVELS[2:]:
        narrowed.append(session.rows(_RAISED, size=reader.size))
    return set.intersection(*({row[0] for row in rows} for rows in narrowed)) if narrowed else None


def _named_as_cohort(reader: LedgerReader, word: str) -> list[Record]:
    """If the word names a cohort: its runs, and any that the same digits find as a word."""
    try:
        cohort = find_cohort(reader, word)
    except Refusal:
        return []
    return [*reader.session.rows(_IN_COHORT, cohort=cohort.id), *reader.session.rows(_TERM_MATCHES, word=word)]


@lru_cache(maxsize=256)
def _search(given: frozenset[str]) -> Query:
    query = sa.select(_l.log_index).where(_l.log_index >= t.START, _l.log_index < t.SIZE)
    order = _l.log_index
    if "indexes" in given:
        query = query.where(among(_l.log_index, "indexes"))
    if "source" in given:
        query = query.where(_l.source == sa.bindparam("source"))
    if "hardware" in given:
        query = query.where(_l.hardware_words.like(sa.bindparam("hardware")))
    if "level" in given:
        query = query.select_from(_listed.join(t.history, t.in_force(t.history, "run", _r.digest)))
        query = query.where(t.history.c.level == sa.bindparam("level"))
    if "starting_level" in given:
        query, order = query.where(_r.starting_level == sa.bindparam("starting_level")), _r.log_index
    for name in sorted(name for name in given if name.startswith("word")):
        query = query.where(_l.words.like(sa.bindparam(name)))
    return Query(query.order_by(order).limit(t.LIMIT))


def _assemble(reader: LedgerReader, records: Sequence[Record]) -> list[views.RunView]:
    found = [
        (
            RunRow(*record[:_HISTORY_FROM]),
            HistoryRow(*record[_HISTORY_FROM:_COHORT_FROM]),
            None if record[_COHORT_FROM] is None else CohortRow(*record[_COHORT_FROM:-1]),
            _decode_card(record[-1]),
        )
        for record in records
    ]
    eligible: dict[CohortRow, list[RunRow]] = defaultdict(list)
    for run, latest, cohort, _ in found:
        if cohort and not ranking.ineligible(run, latest):
            eligible[cohort].append(run)
    ranks = ranks_of(reader, eligible)
    if rerun := [run.digest for run, latest, _, _ in found if latest.reruns]:
        reader.state.reruns.prefetch(rerun)
    return [
        views.RunView(
            digest=run.digest,
            index=run.log_index,
            at=reader.size,
            identity=card.identity,
            source=card.source,
            primary=card.primary,
            evidence=views.evidence_view(run, latest, reader.state.reruns[run.digest] if latest.reruns else ()),
            standing=views.standing_view(latest),
            rank=ranks.get(run.digest),
            ineligible=ranking.ineligible(run, latest),
            cohort=views.cohort_view(cohort) if cohort else None,
            counts=views.counts_view(latest),
        )
        for run, latest, cohort, card in found
    ]
