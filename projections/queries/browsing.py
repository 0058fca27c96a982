"""Reads that only a person browsing needs: lists from their newest end."""

from collections.abc import Collection
from itertools import starmap
from typing import Any

import sqlalchemy as sa

from ledger.events.predicates import AttestationFiled
from ledger.store.schema import events
from ledger.store.sql import Record
from projections import views
from projections.queries import histories
from projections.queries.reader import LedgerReader
from projections.rows import KeyRow
from projections.store import tables as t

_h = t.history.c


def newest_history(
    reader: LedgerReader, run: str, limit: int, before: int | None = None, *, evidence: bool = False
) -> list[views.HistoryItem]:
    """A run's last events below the index `before`, newest first. `evidence` leaves out notes and its ingestion."""
    return histories.history_items(reader, _newest(reader, run, limit, before, *[t.IS_EVIDENCE] * evidence))[::-1]


def newest_attestations(
    reader: LedgerReader, run: str, limit: int, before: int | None = None
) -> list[views.AttestationView]:
    rows = _newest(reader, run, limit, before, _h.type == AttestationFiled.TYPE)
    return histories.attestation_page(reader, run, len(rows), str(rows[-1][0])).items[::-1] if rows else []


def redactions(reader: LedgerReader, indexes: Collection[int]) -> dict[int, str]:
    """For each of these events that was erased, at any size, the id of the event that erased it."""
    erased, redaction = events.alias(), events.alias()
    query = sa.select(erased.c.log_index, redaction.c.id).join(redaction, redaction.c.log_index == erased.c.erased_by)
    return dict(reader.select(query.where(erased.c.log_index.in_(indexes))))


def revocations(reader: LedgerReader, key_ids: Collection[str]) -> dict[str, list[KeyRow]]:
    """Each key as each of its revocations left it, oldest first."""
    key, found = t.keys.c, {key_id: list[KeyRow]() for key_id in key_ids}
    query = sa.select(t.keys).where(key.id.in_(key_ids), key.revoked_at.is_not(None), key.log_index < t.SIZE)
    for row in starmap(KeyRow, reader.select(query.order_by(key.log_index))):
        found[row.id].append(row)
    return found


def _newest(reader: LedgerReader, run: str, limit: int, before: int | None, *only: Any) -> list[Record]:
    size = reader.size if before is None else min(before, reader.size)
    query = sa.select(t.history).where(_h.run == run, _h.log_index < size, *only)
    return reader.select(query.order_by(_h.log_index.desc()).limit(limit))
