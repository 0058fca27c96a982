"""Builds the view of a run: its identity, level, rank, cohort and siblings."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate
from typing import Final

import sqlalchemy as sa

from ledger.errors import LedgerError
from ledger.store.sql import Query, Record, among
from projections import views
from projections.queries.cohorts import ranks_of
from projections.queries.reader import CARD, LedgerReader, read_card
from projections.queries.serving import serving_views
from projections.rows import CohortRow, HistoryRow, RunRow
from projections.rules import ranking
from projections.rules.evidence import LEVELS
from projections.rules.ranking import Result
from projections.store import tables as t

_WHOLE_DIGEST = re.compile(r"sha256:[0-9a-f]{64}")

_r, _l = t.runs.c, t.listings.c
_listed = t.runs.join(t.listings, _l.log_index == _r.log_index)
_views = sa.select(t.runs, t.history, t.cohorts, *CARD).select_from(
    _listed.join(t.history, t.newest_row(t.history, "run", _r.digest)).outerjoin(
        t.cohorts, t.newest_row(t.cohorts, "id", _r.cohort)
    )
)
_results = sa.select(t.runs, t.history, t.cohorts).select_from(
    t.runs.join(t.history, t.newest_row(t.history, "run", _r.digest)).outerjoin(
        t.cohorts, t.newest_row(t.cohorts, "id", _r.cohort)
    )
)
_VIEW = Query(_views.where(_r.digest == sa.bindparam("digest")))
_VIEWS_BY_DIGEST = Query(_views.where(among(_r.digest, "digests")))
_VIEWS = Query(_views.where(among(_r.log_index, "indexes")).order_by(_r.log_index))
_RESULTS = Query(_results.where(among(_r.log_index, "indexes")))
_HISTORY_FROM, _COHORT_FROM, _CARD_FROM = accumulate(len(table.c) for table in (t.runs, t.history, t.cohorts))
_MAX_SIBLINGS: Final = 20
_own = t.runs.alias("own")
_same_kernel = sa.and_(_r.implementation == _own.c.implementation, _r.workload == _own.c.workload)
# In two halves, so that the index passes over the runs under the same protocol, however many they are.
_SIBLINGS = Query(
    sa.union_all(
        *(
            sa.select(_own.c.log_index, _r.protocol, *CARD, t.history)
            .join_from(_own, t.runs, sa.and_(_same_kernel, other_protocol))
            .join(t.listings, _l.log_index == _r.log_index)
            .join(t.history, t.newest_row(t.history, "run", _r.digest))
            .where(among(_own.c.log_index, "indexes"))
            for other_protocol in (_r.protocol < _own.c.protocol, _r.protocol > _own.c.protocol)
        )
    )
)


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


def run_views_at(reader: LedgerReader, indexes: Sequence[int]) -> list[views.RunView]:
    """The runs that were ingested at these log indexes."""
    return _assemble(reader, reader.session.rows(_VIEWS, indexes=list(indexes), size=reader.size))


def ranks_at(reader: LedgerReader, indexes: Sequence[int]) -> dict[int, int | None]:
    results = list(map(_result, reader.session.rows(_RESULTS, indexes=list(indexes), size=reader.size)))
    ranks = ranks_of(reader, results)
    return {run.log_index: ranks.get(run.digest) for run, _, _ in results}


def _result(record: Record) -> Result:
    cohort = None if record[_COHORT_FROM] is None else CohortRow(*record[_COHORT_FROM:_CARD_FROM])
    return RunRow(*record[:_HISTORY_FROM]), HistoryRow(*record[_HISTORY_FROM:_COHORT_FROM]), cohort


def _assemble(reader: LedgerReader, records: Sequence[Record]) -> list[views.RunView]:
    found = [(*_result(record), read_card(*record[_CARD_FROM:])) for record in records]
    ranks = ranks_of(reader, (each[:3] for each in found))
    if rerun := [run.digest for run, latest, _, _ in found if latest.reruns]:
        reader.state.reruns.prefetch(rerun)
    siblings = _siblings(reader, [run.log_index for run, _, _, _ in found])
    serving = serving_views(reader, [run.digest for run, _, _, _ in found if run.cohort is None])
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
            siblings=siblings.get(run.log_index, []),
            serving=serving.get(run.digest),
        )
        for run, latest, cohort, card in found
    ]


def _siblings(reader: LedgerReader, indexes: list[int]) -> dict[int, list[views.Sibling]]:
    """Each run's siblings, by its log index. Retracted and superseded ones come last, and higher levels first."""
    found = defaultdict(list)
    for index, protocol, stored, names, *history in reader.session.rows(_SIBLINGS, indexes=indexes, size=reader.size):
        latest, card = HistoryRow(*history), read_card(stored, names)
        title, standing = card.identity.title or card.identity.name, views.standing_view(latest)
        sibling = views.Sibling(
            latest.run, title, protocol, card.identity.hardware, card.primary, latest.level, latest.contested, standing
        )
        found[index].append(((not latest.stands, -LEVELS.index(latest.level), latest.run), sibling))
    return {index: [sibling for _, sibling in sorted(pairs)[:_MAX_SIBLINGS]] for index, pairs in found.items()}
