"""Reads that only a person browsing needs: lists from their newest end, and the cards of runs in a list."""

from collections.abc import Collection

import msgspec
import sqlalchemy as sa

from ledger.events.predicates import AttestationFiled
from ledger.store.sql import Query, among
from projections import views
from projections.queries import histories
from projections.queries.indexer import Card
from projections.queries.reader import LedgerReader
from projections.store import tables as t

_h = t.history.c
_backwards = (
    sa.select(_h.log_index)
    .where(_h.run == sa.bindparam("run"), _h.log_index < t.SIZE)
    .order_by(_h.log_index.desc())
    .limit(t.LIMIT)
)
_EVENTS = Query(_backwards)
_ATTESTATIONS = Query(_backwards.where(_h.type == AttestationFiled.TYPE))
_CARDS = Query(
    sa.select(t.runs.c.digest, t.listings.c.card)
    .join(t.listings, t.listings.c.log_index == t.runs.c.log_index)
    .where(among(t.runs.c.digest, "digests"), t.runs.c.log_index < t.SIZE)
)


def newest_history(reader: LedgerReader, run: str, limit: int, before: int | None = None) -> list[views.HistoryItem]:
    """A run's last events below the index `before`, newest first."""
    indexes = _newest(reader, _EVENTS, run, limit, before)
    return histories.history_page(reader, run, len(indexes), str(indexes[-1])).items[::-1] if indexes else []


def newest_attestations(
    reader: LedgerReader, run: str, limit: int, before: int | None = None
) -> list[views.AttestationView]:
    indexes = _newest(reader, _ATTESTATIONS, run, limit, before)
    return histories.attestation_page(reader, run, len(indexes), str(indexes[-1])).items[::-1] if indexes else []


def cards(reader: LedgerReader, digests: Collection[str]) -> dict[str, Card]:
    """For those of the digests that are runs."""
    rows = reader.session.rows(_CARDS, digests=list(digests), size=reader.size)
    return {digest: msgspec.json.decode(card, type=Card) for digest, card in rows}


def _newest(reader: LedgerReader, query: Query, run: str, limit: int, before: int | None) -> list[int]:
    size = reader.size if before is None else min(before, reader.size)
    return [index for (index,) in reader.session.rows(query, run=run, limit=limit, size=size)]
