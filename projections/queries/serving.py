"""Serving cohorts. They are derived when read, since a run may enter the log before its model or workload."""

from collections.abc import Collection, Mapping, Sequence
from itertools import starmap
from typing import Any, Final

import msgspec
import sqlalchemy as sa

from ledger.durations import NS_PER_UNIT
from ledger.manifests.comparison import metric_key
from ledger.manifests.serving_comparison import ServingTerms, best_first, measured_as, serving_cohort_key
from ledger.store.sql import Query, among
from projections import views
from projections.index_rows import PartRow
from projections.queries.indexer import ServingCard
from projections.queries.reader import LedgerReader, cards_of, damaged, digest_prefix, only, start_of
from projections.store import tables as t

_s, _p = t.servings.c, t.parts.c
_CARDS = Query(sa.select(_s.digest, _s.card).where(among(_s.digest, "digests"), _s.log_index < t.SIZE))
_PARTS = Query(sa.select(t.parts).where(among(_p.digest, "digests"), _p.log_index < t.SIZE))
_FIRSTS = sa.select(sa.func.min(_s.log_index)).where(_s.log_index < t.SIZE).group_by(_s.peers)
_NEWEST = sa.select(
    *(sa.select(sa.func.max(each)).where(each < t.SIZE).scalar_subquery() for each in (_s.log_index, _p.log_index))
)
_decode_card: Final = msgspec.json.Decoder(ServingCard).decode


class _Parts:
    """The models, workloads, configurations and stacks that some runs name, as far as the log holds them."""

    def __init__(self, reader: LedgerReader, cards: Collection[ServingCard]) -> None:
        self._rows: dict[tuple[str, str], PartRow] = {}
        named = {each for card in cards for each in (card.terms.model, card.terms.workload, card.configuration)}
        self._load(reader, named)
        self._load(reader, {row.stack for row in self._rows.values() if row.stack})

    def key(self, terms: ServingTerms) -> str | None:
        load = self._fact("ServingWorkload", terms.workload)
        if load is None or ("ModelRevision", terms.model) not in self._rows:
            return None
        return serving_cohort_key(terms, tokenizer=self._fact("ModelRevision", terms.model), load=load)

    def view(self, card: ServingCard) -> views.Serving:
        configuration = self._rows.get(("ServingConfiguration", card.configuration))
        stack = self._fact("ServingStackRevision", configuration.stack or "") if configuration else None
        dtype = self._fact("ServingConfiguration", card.configuration)
        return views.Serving(self.key(card.terms), card.accelerators, stack, dtype)

    def _load(self, reader: LedgerReader, digests: set[str]) -> None:
        rows = starmap(PartRow, reader.session.rows(_PARTS, digests=digests, size=reader.size) if digests else ())
        # A run may name any digest, so a part counts only if its kind fits.
        self._rows |= {(row.kind, row.digest): row for row in rows}

    def _fact(self, kind: str, digest: str) -> Any:
        row = self._rows.get((kind, digest))
        return msgspec.json.decode(row.fact_json) if row else None


def serving_views(reader: LedgerReader, runs: Sequence[str]) -> dict[str, views.Serving]:
    """`runs` are the digests of ServingRuns."""
    rows = reader.session.rows(_CARDS, digests=runs, size=reader.size) if runs else []
    if len(rows) != len(set(runs)):
        raise damaged("table servings")
    cards = {digest: _decode_card(card) for digest, card in rows}
    parts = _Parts(reader, cards.values())
    return {digest: parts.view(card) for digest, card in cards.items()}


def find_cohort(reader: LedgerReader, name: str) -> tuple[str, str]:
    """The key that a prefix names, and the `peers` that its runs share."""
    prefix, peers = digest_prefix(name), _peers_by_key(reader)
    key = only([key for key in peers if key.startswith(prefix)], "cohort", name)
    return key, peers[key]


def members(reader: LedgerReader, name: str) -> tuple[str, dict[str, ServingCard]]:
    """A cohort's whole key, and all its runs in the order of their ingestion."""
    key, peers = find_cohort(reader, name)
    query = sa.select(_s.digest, _s.card).where(_s.peers == peers, _s.log_index < t.SIZE).order_by(_s.log_index)
    if not (rows := reader.select(query)):
        raise damaged(f"serving cohort {key}")
    return key, {digest: _decode_card(card) for digest, card in rows}


def cohort_page(reader: LedgerReader, name: str, limit: int, cursor: str | None) -> views.ServingCohortPage:
    """The cursor counts the runs to skip."""
    start, (key, runs) = start_of(cursor), members(reader, name)
    reader.state.runs.prefetch(runs)
    reader.state.latest.prefetch(runs)
    compared = {
        digest: card
        for digest, card in runs.items()
        if reader.run(digest).status == "valid" and reader.latest(digest).stands
    }
    first = next(iter((compared or runs).values()))
    metric = first.measurements[0]
    figures = {digest: measured_as(card.measurements, metric) for digest, card in compared.items()}
    shown = sorted(figures, key=lambda digest: best_first(figures[digest], metric.unit))[start : start + limit]
    cards, parts = cards_of(reader, shown), _Parts(reader, [compared[digest] for digest in shown])

    def item(digest: str) -> views.ComparedRun:
        identity, figure, serving = cards[digest].identity, figures[digest], parts.view(compared[digest])
        title = identity.title or identity.name
        return views.ComparedRun(
            digest, figure.value, figure.unit, title, identity.observed_at, serving.stack, serving.dtype
        )

    return views.ServingCohortPage(
        key=key,
        metric=metric_key(metric),
        higher_is_better=metric.unit not in NS_PER_UNIT,
        accelerators=first.accelerators,
        size=len(compared),
        at=reader.size,
        items=list(map(item, shown)),
        next=str(start + limit) if start + limit < len(compared) else None,
    )


def _peers_by_key(reader: LedgerReader) -> Mapping[str, str]:
    """Each key, with its runs' `peers`. It hashes every cohort, so it is remembered until a run or a part is added."""

    def derive() -> dict[str, str]:
        rows = reader.select(sa.select(_s.peers, _s.card).where(_s.log_index.in_(_FIRSTS)))
        cards = {peers: _decode_card(card) for peers, card in rows}
        parts = _Parts(reader, cards.values())
        return {key: peers for peers, card in cards.items() if (key := parts.key(card.terms))}

    return reader.rank_cache.recall(("serving", *reader.select(_NEWEST)[0], reader.head.rebuilds), derive)
