"""A run's card as it stands at a log size: what was stored at its ingestion, under its newest name and title."""

from collections.abc import Collection
from typing import Final

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from ledger.store.sql import Query, among
from projections.queries.indexer import Card
from projections.queries.reader import LedgerReader, damaged
from projections.store import tables as t

_l = t.listings.c
_names = sa.select(t.labels.c.names).where(t.newest_row(t.labels, "digest", _l.digest)).correlate_except(t.labels)
# To select beside `listings`, for `read_card`.
CARD: Final = (_l.card, _names.scalar_subquery())
_CARDS = Query(sa.select(_l.digest, *CARD).where(among(_l.digest, "digests"), _l.log_index < t.SIZE))
_decode_card = msgspec.json.Decoder(Card).decode


def read_card(stored: str, names: str | None) -> Card:
    if names is None:
        raise damaged("table labels")
    card, (name, title) = _decode_card(stored), msgspec.json.decode(names)
    return replace(card, identity=replace(card.identity, name=name, title=title))


def cards_of(reader: LedgerReader, digests: Collection[str]) -> dict[str, Card]:
    """For those of the digests that are runs."""
    rows = reader.session.rows(_CARDS, digests=list(digests), size=reader.size)
    return {digest: read_card(*card) for digest, *card in rows}
