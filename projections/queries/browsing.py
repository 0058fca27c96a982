"""Reads that only a person browsing needs: lists from their newest end."""

from collections.abc import Collection

import sqlalchemy as sa

from ledger.events.predicates import AttestationFiled
from ledger.store.schema import events
from projections import views
from projections.queries import histories
from projections.queries.reader import LedgerReader
from projections.store import tables as t

_h = t.history.c


def newest_history(reader: LedgerReader, run: str, limit: int, before: int | None = None) -> list[views.HistoryItem]:
    """A run's last events below the index `before`, newest first."""
    indexes = _newest(reader, run, limit, before)
    return histories.history_page(reader, run, len(indexes), str(indexes[-1])).items[::-1] if indexes else []


def newest_attestations(
    reader: LedgerReader, run: str, limit: int, before: int | None = None
) -> list[views.AttestationView]:
    indexes = _newest(reader, run, limit, before, _h.type == AttestationFiled.TYPE)
    return histories.attestation_page(reader, run, len(indexes), str(indexes[-1])).items[::-1] if indexes else []


def redactions(reader: LedgerReader, indexes: Collection[int]) -> dict[int, str]:
    """For each of these events that was erased, at any size, the id of the event that erased it."""
    erased, redaction = events.alias(), events.alias()
    query = sa.select(erased.c.log_index, redaction.c.id).join(redaction, redaction.c.log_index == erased.c.erased_by)
    return dict(reader.select(query.where(erased.c.log_index.in_(indexes))))


def _newest(reader: LedgerReader, run: str, limit: int, before: int | None, *only: sa.ColumnElement[bool]) -> list[int]:
    size = reader.size if before is None else min(before, reader.size)
    query = sa.select(_h.log_index).where(_h.run == run, _h.log_index < size, *only)
    return [index for (index,) in reader.select(query.order_by(_h.log_index.desc()).limit(limit))]
