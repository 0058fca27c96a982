"""Looking up events, manifests and keys by name, and what an event or a key brought about."""

from collections.abc import Sequence

import sqlalchemy as sa

from ledger.events.predicates import ManifestIngested, RerunCompleted
from ledger.events.statement import read_predicate
from ledger.manifests.manifest import Manifest, parse_manifest
from ledger.store.sql import has_prefix
from ledger.tlog.export import Entry
from ledger.tlog.leaf import decode_leaf
from projections import views
from projections.changes import LevelFollower
from projections.queries.reader import LedgerReader, damaged, digest_prefix, only, paged, start_of
from projections.rows import KeyRow
from projections.store import tables as t
from projections.store.projector import stored_state

_k = t.keys.c
_KEYS = sa.select(t.keys).where(t.is_newest(t.keys, "id"))


def event_view(entry: Entry) -> views.EventView:
    leaf = decode_leaf(entry.leaf)
    return views.EventView(
        leaf.index, leaf.event, leaf.type, leaf.subject, leaf.signer, leaf.recorded_at, entry.leaf, entry.payload
    )


def event_page(reader: LedgerReader, limit: int, cursor: str | None) -> views.Page[views.EventView]:
    start = min(start_of(cursor), reader.size)
    entries = reader.log.page(start, min(start + limit, reader.size))
    end = start + len(entries)
    return views.Page([event_view(entry) for entry in entries], str(end) if end < reader.size else None)


def events_at(reader: LedgerReader, indexes: Sequence[int]) -> list[views.EventView]:
    entries = reader.log.entries(indexes)
    return [event_view(entries[index]) for index in indexes]


def manifest(reader: LedgerReader, name: str) -> Manifest:
    return manifests_at(reader, reader.manifest_index(name))[0]


def manifests_at(reader: LedgerReader, index: int) -> list[Manifest]:
    """An ingestion's manifest, or a result's run and environment."""
    payload = reader.log.entries([index])[index].payload
    predicate = read_predicate(payload) if payload else None
    if isinstance(predicate, RerunCompleted):
        return [parse_manifest(predicate.run), parse_manifest(predicate.environment)]
    if isinstance(predicate, ManifestIngested):
        return [parse_manifest(predicate.manifest)]
    raise damaged(f"the manifest at event {index}")


def manifest_statuses(reader: LedgerReader, digests: Sequence[str]) -> list[views.ManifestStatus]:
    """Those of the digests that the ledger holds."""
    reader.state.manifests.prefetch(digests)
    rows = (reader.state.manifests[digest] for digest in digests)
    return [views.ManifestStatus(row.digest, row.kind, row.log_index, row.metadata_digest) for row in rows if row]


def key_page(reader: LedgerReader, limit: int, cursor: str | None) -> views.Page[views.KeyView]:
    records = reader.select_page(_KEYS.where(_k.role > ""), _k.granted_at, limit, start_of(cursor))
    keys = {row.granted_at or 0: views.key_view(row) for row in (KeyRow(*record) for record in records)}
    return paged(list(keys), limit, lambda indexes: [keys[index] for index in indexes])


def key(reader: LedgerReader, name: str) -> views.KeyView:
    """A key that was granted or revoked."""
    records = reader.select(_KEYS.where(has_prefix(_k.id, digest_prefix(name))).limit(2))
    return views.key_view(KeyRow(*only(records, "key", name)))


def act_page(reader: LedgerReader, name: str, limit: int, cursor: str | None) -> views.Page[views.EventView]:
    """The events in which a key used a maintainer's or an admin's authority."""
    acts = sa.select(t.acts.c.log_index).where(t.acts.c.signer == key(reader, name).id)
    rows = reader.select_page(acts, t.acts.c.log_index, limit, start_of(cursor))
    return paged([index for (index,) in rows], limit, lambda indexes: events_at(reader, indexes))


def level_changes(reader: LedgerReader, index: int) -> list[views.LevelChange]:
    """The levels that one event changed."""
    subject = reader.log.leaves([index])[index].subject
    voided = sa.select(t.reruns.c.run).where(t.reruns.c.runner == subject, t.reruns.c.log_index == index)
    runs = sorted({subject, *(run for (run,) in reader.select(voided))})
    before, after = (stored_state(reader.session, reader.state.log_key, size).latest for size in (index, index + 1))
    before.prefetch(runs)
    after.prefetch(runs)
    return LevelFollower(before).follow(filter(None, (after[run] for run in runs)))
