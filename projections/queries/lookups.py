"""Events, manifests and keys by name, and what an event or a key brought about."""

from collections.abc import Sequence

import sqlalchemy as sa

from ledger.events.entries import decode_leaf
from ledger.events.predicates import ManifestIngested
from ledger.events.statement import read_predicate
from ledger.manifests.manifest import Manifest, parse_manifest
from ledger.store.sql import Query, has_prefix
from ledger.tlog.export import Entry
from projections import views
from projections.queries.reader import Reading, damaged, digest_prefix, only, paged, start_of
from projections.rows import KeyRow
from projections.store import tables as t
from projections.store.projector import stored_state

_k = t.keys.c
_keys = sa.select(t.keys).where(t.is_in_force(t.keys, "id"))
_GRANTED = Query(_keys.where(_k.role > "", _k.granted_at >= t.START).order_by(_k.granted_at).limit(t.LIMIT))
_KEY_BY_PREFIX = Query(_keys.where(has_prefix(_k.id, "prefix")).limit(2))
_ACTS = Query(
    sa.select(t.acts.c.log_index)
    .where(t.acts.c.signer == sa.bindparam("signer"), t.acts.c.log_index >= t.START, t.acts.c.log_index < t.SIZE)
    .order_by(t.acts.c.log_index)
    .limit(t.LIMIT)
)
_VOIDED_RUNS = Query(
    sa.select(t.reruns.c.run).where(
        t.reruns.c.runner == sa.bindparam("runner"), t.reruns.c.log_index == sa.bindparam("index")
    )
)


def event_view(entry: Entry) -> views.EventView:
    leaf = decode_leaf(entry.leaf)
    return views.EventView(
        leaf.index, leaf.event, leaf.type, leaf.subject, leaf.signer, leaf.recorded_at, entry.leaf, entry.payload
    )


def event_page(reading: Reading, limit: int, cursor: str | None) -> views.Page[views.EventView]:
    start = min(start_of(cursor), reading.size)
    entries = reading.log.page(start, min(start + limit, reading.size))
    end = start + len(entries)
    return views.Page([event_view(entry) for entry in entries], str(end) if end < reading.size else None)


def events_at(reading: Reading, indexes: Sequence[int]) -> list[views.EventView]:
    entries = reading.log.entries(indexes)
    return [event_view(entries[index]) for index in indexes]


def manifest(reading: Reading, name: str) -> Manifest:
    index = reading.manifest_index(name)
    payload = reading.log.entries([index])[index].payload
    ingested = read_predicate(payload) if payload else None
    if not isinstance(ingested, ManifestIngested):
        raise damaged(f"manifest {name}")
    return parse_manifest(ingested.manifest)


def manifest_statuses(reading: Reading, digests: Sequence[str]) -> list[views.ManifestStatus]:
    """Those of the digests that the ledger holds."""
    reading.state.manifests.prefetch(digests)
    rows = (reading.state.manifests[digest] for digest in digests)
    return [
        views.ManifestStatus(row.digest, row.kind, row.log_index, row.metadata_digest)
        for row in rows
        if row and row.log_index < reading.size
    ]


def key_page(reading: Reading, limit: int, cursor: str | None) -> views.Page[views.KeyView]:
    records = reading.session.rows(_GRANTED, start=start_of(cursor), limit=limit + 1, size=reading.size)
    keys = {row.granted_at or 0: views.key_view(row) for row in (KeyRow(*record) for record in records)}
    return paged(list(keys), limit, lambda indexes: [keys[index] for index in indexes])


def key(reading: Reading, name: str) -> views.KeyView:
    """A key that was granted or revoked."""
    records = reading.session.rows(_KEY_BY_PREFIX, prefix=digest_prefix(name), size=reading.size)
    return views.key_view(KeyRow(*only(records, "key", name)))


def act_page(reading: Reading, name: str, limit: int, cursor: str | None) -> views.Page[views.EventView]:
    """The events in which a key used a maintainer's or an admin's authority."""
    rows = reading.session.rows(
        _ACTS, signer=key(reading, name).id, start=start_of(cursor), limit=limit + 1, size=reading.size
    )
    return paged([index for (index,) in rows], limit, lambda indexes: events_at(reading, indexes))


def level_changes(reading: Reading, index: int) -> list[views.LevelChange]:
    """The levels that one event changed."""
    subject = reading.log.leaves([index])[index].subject
    runs = sorted({subject, *(run for (run,) in reading.session.rows(_VOIDED_RUNS, runner=subject, index=index))})
    before, after = (stored_state(reading.session, reading.state.log_key, size).latest for size in (index, index + 1))
    before.prefetch(runs)
    after.prefetch(runs)
    pairs = ((run, before[run], after[run]) for run in runs)
    return [
        views.LevelChange(run, old.level if old else None, new.level)
        for run, old, new in pairs
        if new and (not old or old.level != new.level)
    ]
