"""Looking up events, manifests and keys by name, and what an event or a key brought about."""

from collections.abc import Sequence

import sqlalchemy as sa

from ledger.events.predicates import ManifestIngested
from ledger.events.statement import read_predicate
from ledger.manifests.manifest import Manifest, parse_manifest
from ledger.store.sql import Query, has_prefix
from ledger.tlog.export import Entry
from ledger.tlog.leaf import decode_leaf
from projections import views
from projections.changes import LevelFollower
from projections.queries.reader import LedgerReader, damaged, digest_prefix, only, paged, start_of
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


def event_page(reader: LedgerReader, limit: int, cursor: str | None) -> views.Page[views.EventView]:
    start = min(start_of(cursor), reader.size)
    entries = reader.log.page(start, min(start + limit, reader.size))
    end = start + len(entries)
    return views.Page([event_view(entry) for entry in entries], str(end) if end < reader.size else None)


def events_at(reader: LedgerReader, indexes: Sequence[int]) -> list[views.EventView]:
    entries = reader.log.entries(indexes)
    return [event_view(entries[index]) for index in indexes]


def manifest(reader: LedgerReader, name: str) -> Manifest:
    index = reader.manifest_index(name)
    payload = reader.log.entries([index])[index].payload
    ingested = read_predicate(payload) if payload else None
    if not isinstance(ingested, ManifestIngested):
        raise damaged(f"manifest {name}")
    return parse_manifest(ingested.manifest)


def manifest_statuses(reader: LedgerReader, digests: Sequence[str]) -> list[views.ManifestStatus]:
    """Those of the digests that the ledger holds."""
    reader.state.manifests.prefetch(digests)
    rows = (reader.state.manifests[digest] for digest in digests)
    return [views.ManifestStatus(row.digest, row.kind, row.log_index, row.metadata_digest) for row in rows if row]


def key_page(reader: LedgerReader, limit: int, cursor: str | None) -> views.Page[views.KeyView]:
    records = reader.session.rows(_GRANTED, start=start_of(cursor), limit=limit + 1, size=reader.size)
    keys = {row.granted_at or 0: views.key_view(row) for row in (KeyRow(*record) for record in records)}
    return paged(list(keys), limit, lambda indexes: [keys[index] for index in indexes])


def key(reader: LedgerReader, name: str) -> views.KeyView:
    """A key that was granted or revoked."""
    records = reader.session.rows(_KEY_BY_PREFIX, prefix=digest_prefix(name), size=reader.size)
    return views.key_view(KeyRow(*only(records, "key", name)))


def act_page(reader: LedgerReader, name: str, limit: int, cursor: str | None) -> views.Page[views.EventView]:
    """The events in which a key used a maintainer's or an admin's authority."""
    rows = reader.session.rows(
        _ACTS, signer=key(reader, name).id, start=start_of(cursor), limit=limit + 1, size=reader.size
    )
    return paged([index for (index,) in rows], limit, lambda indexes: events_at(reader, indexes))


def level_changes(reader: LedgerReader, index: int) -> list[views.LevelChange]:
    """The levels that one event changed."""
    subject = reader.log.leaves([index])[index].subject
    runs = sorted({subject, *(run for (run,) in reader.session.rows(_VOIDED_RUNS, runner=subject, index=index))})
    before, after = (stored_state(reader.session, reader.state.log_key, size).latest for size in (index, index + 1))
    before.prefetch(runs)
    after.prefetch(runs)
    return LevelFollower(before).follow(filter(None, (after[run] for run in runs)))
