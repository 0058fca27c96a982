"""Looks up events, manifests and keys, what an event changed, and a run's newest events."""

from collections.abc import Collection, Sequence
from datetime import datetime
from itertools import starmap
from typing import Any

import sqlalchemy as sa
from msgspec.structs import replace

from ledger.events.predicates import AttestationFiled, KeyRevoked, ManifestCorrected, ManifestIngested, RerunCompleted
from ledger.events.statement import read_predicate
from ledger.manifests.manifest import Manifest, parse_manifest
from ledger.store.schema import events
from ledger.store.sql import Record
from ledger.tlog.export import Entry
from ledger.tlog.leaf import decode_leaf
from projections import changes, views
from projections.queries import histories
from projections.queries.reader import LedgerReader, damaged, digest_prefix, digests_starting, only, paged, start_of
from projections.rows import KeyRow, VouchRow
from projections.rules.governance import approvers
from projections.store import tables as t
from projections.store.projector import stored_state

_k, _h, _a = t.keys.c, t.history.c, t.asides.c
_SIGNERS = (_k.id, t.vouches.c.id, _h.signer)
_SUBJECTS = (t.runs.c.digest, _a.subject)
_KEYS = sa.select(t.keys).where(t.is_newest(t.keys, "id"))


def event_view(entry: Entry) -> views.EventView:
    leaf = decode_leaf(entry.leaf)
    return views.EventView(
        leaf.index, leaf.event, leaf.type, leaf.subject, leaf.signer, leaf.recorded_at, entry.leaf, entry.payload
    )


def ledger(reader: LedgerReader) -> views.LedgerView:
    *previous, log_key = reader.state.log_keys
    charter, recorded_at = reader.state.charter, reader.log.recorded_at(reader.size - 1)
    return views.LedgerView(
        reader.log_key.name, log_key, reader.size, charter.policy, recorded_at, previous, charter.quorum
    )


def event_page(
    reader: LedgerReader, limit: int, cursor: str | None, **filters: str | None
) -> views.Page[views.EventView]:
    """Takes the filters of `event_indexes`."""
    start = min(start_of(cursor), reader.size)
    if any(filters.values()):
        indexes = event_indexes(reader, limit + 1, start, **filters)
        shown = reader.log.fitting(indexes[:limit])
        return views.Page(events_at(reader, shown), next(map(str, indexes[len(shown) :]), None))
    entries = reader.log.page(start, min(start + limit, reader.size))
    end = start + len(entries)
    return views.Page(_with_approvers(reader, list(map(event_view, entries))), str(end) if end < reader.size else None)


def event_indexes(
    reader: LedgerReader,
    limit: int,
    start: int,
    type: str | None = None,
    signer: str | None = None,
    subject: str | None = None,
) -> list[int]:
    """`signer` and `subject` may be prefixes."""
    signer, subject = (
        signer and _completed(reader, signer, _SIGNERS),
        subject and _completed(reader, subject, _SUBJECTS),
    )
    found = []
    # A revocation is in the history of each run that it affects. Take it from `asides`, where it appears once.
    for table, about, own in ((t.history, _h.run, _h.type != KeyRevoked.TYPE), (t.asides, _a.subject, sa.true())):
        given = ((table.c.type, type), (table.c.signer, signer), (about, subject))
        query = sa.select(table.c.log_index).where(own, *(column == value for column, value in given if value))
        found += [index for (index,) in reader.select_page(query, table.c.log_index, limit, start)]
    return sorted(found)[:limit]


def events_at(reader: LedgerReader, indexes: Sequence[int]) -> list[views.EventView]:
    entries = reader.log.entries(indexes)
    return _with_approvers(reader, [event_view(entries[index]) for index in indexes])


def _with_approvers(reader: LedgerReader, events: list[views.EventView]) -> list[views.EventView]:
    state = reader.state
    state.approvals.prefetch(event.event for event in events)

    def approved(event: views.EventView) -> views.EventView:
        moment = datetime.fromisoformat(event.recorded_at)
        return replace(
            event, approved_by=approvers(state, event.event, signer=event.signer, index=event.index, recorded_at=moment)
        )

    return [approved(event) if state.approvals[event.event] else event for event in events]


def manifest(reader: LedgerReader, name: str) -> Manifest:
    """The manifest, with its newest correction applied."""
    return _corrected(reader, manifests_at(reader, reader.manifest_index(name))[0])


def _corrected(reader: LedgerReader, ingested: Manifest) -> Manifest:
    for row in reader.state.corrections[ingested.digest][-1:]:
        payload = reader.log.entries([row.log_index])[row.log_index].payload
        if not isinstance(said := payload and read_predicate(payload), ManifestCorrected):
            raise damaged(f"the correction at event {row.log_index}")
        return ingested.with_metadata(said.metadata)
    return ingested


def manifests_at(reader: LedgerReader, index: int) -> list[Manifest]:
    """An ingestion's manifest, or a result's run and environment."""
    payload = reader.log.entries([index])[index].payload
    predicate = read_predicate(payload) if payload else None
    if isinstance(predicate, RerunCompleted):
        return [parse_manifest(predicate.run), parse_manifest(predicate.environment)]
    if isinstance(predicate, ManifestIngested):
        return [parse_manifest(predicate.manifest)]
    raise damaged(f"the manifest at event {index}")


def manifest_statuses(
    reader: LedgerReader, digests: Sequence[str], *, documents: bool = False
) -> list[views.ManifestStatus]:
    """Those of the digests that the ledger holds."""
    state = reader.state
    state.manifests.prefetch(digests)
    state.corrections.prefetch(digests)
    rows = [row for digest in digests if (row := state.manifests[digest])]
    given = set(reader.log.fitting([row.log_index for row in rows])) if documents else set()
    return [
        views.ManifestStatus(
            row.digest,
            row.kind,
            row.log_index,
            next(reversed(state.corrections[row.digest]), row).metadata_digest,
            _corrected(reader, manifests_at(reader, row.log_index)[0]).document if row.log_index in given else None,
        )
        for row in rows
    ]


def key_page(
    reader: LedgerReader, limit: int, cursor: str | None, *, banned: object = False
) -> views.Page[views.KeyView]:
    """The granted keys, or with `banned` the banned ones."""
    query, order = _KEYS.where(_k.role > ""), _k.granted_at
    if banned:
        query, order = _KEYS.where(_k.role.is_(None), _k.revocation_reason == "abuse"), _k.revoked_at
    rows = (KeyRow(*record) for record in reader.select_page(query, order, limit, start_of(cursor)))
    keys = {getattr(row, order.name): views.key_view(row) for row in rows}
    return paged(list(keys), limit, lambda indexes: [keys[index] for index in indexes])


def key(reader: LedgerReader, name: str) -> views.KeyView:
    """A key that was granted, revoked or vouched for, or that has signed."""
    key_id = only(digests_starting(reader, digest_prefix(name), _SIGNERS), "key", name)
    return key_views(reader, [key_id])[key_id]


def key_views(reader: LedgerReader, ids: Collection[str]) -> dict[str, views.KeyView]:
    state = reader.state
    state.keys.prefetch(ids)
    (vouches := state.rows(VouchRow)).prefetch(ids)
    return {each: views.key_view(state.keys[each] or KeyRow(0, each), *vouches[each][-1:]) for each in ids}


def act_page(reader: LedgerReader, name: str, limit: int, cursor: str | None) -> views.Page[views.EventView]:
    """The events in which a key used a maintainer's or an admin's authority."""
    acts = sa.select(t.acts.c.log_index).where(t.acts.c.signer == key(reader, name).id)
    rows = reader.select_page(acts, t.acts.c.log_index, limit, start_of(cursor))
    return paged([index for (index,) in rows], limit, lambda indexes: events_at(reader, indexes))


def level_changes(reader: LedgerReader, index: int) -> list[views.LevelChange]:
    return changes.level_changes(run_changes(reader, index))


def run_changes(reader: LedgerReader, index: int) -> list[changes.RunChange]:
    """What one event changed."""
    subject = reader.log.leaves([index])[index].subject
    voided = sa.select(t.reruns.c.run).where(t.reruns.c.runner == subject, t.reruns.c.log_index == index)
    runs = sorted({subject, *(run for (run,) in reader.select(voided))})
    before, after = (stored_state(reader.session, reader.state.log_key, size).latest for size in (index, index + 1))
    before.prefetch(runs)
    after.prefetch(runs)
    return changes.ChangeFollower(before).follow(filter(None, (after[run] for run in runs)))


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
    """For each key, its row after each of its revocations, oldest first."""
    key, found = t.keys.c, {key_id: list[KeyRow]() for key_id in key_ids}
    query = sa.select(t.keys).where(key.id.in_(key_ids), key.revoked_at.is_not(None), key.log_index < t.SIZE)
    for row in starmap(KeyRow, reader.select(query.order_by(key.log_index))):
        found[row.id].append(row)
    return found


def _newest(reader: LedgerReader, run: str, limit: int, before: int | None, *only: Any) -> list[Record]:
    size = reader.size if before is None else min(before, reader.size)
    query = sa.select(t.history).where(_h.run == run, _h.log_index < size, *only)
    return reader.select(query.order_by(_h.log_index.desc()).limit(limit))


def _completed(reader: LedgerReader, name: str, columns: Sequence[sa.Column[str]]) -> str:
    """Complete a digest's prefix. An unknown prefix is returned as it is, and so matches nothing."""
    prefix = digest_prefix(name)
    return only(digests_starting(reader, prefix, columns) or [prefix], "digest", name)
