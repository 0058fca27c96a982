"""Putting a run's dossier together."""

from collections.abc import Iterator
from datetime import datetime
from typing import Final

import msgspec
import sqlalchemy as sa

from ledger.events.predicates import ManifestIngested
from ledger.manifests.manifest import named_digests
from ledger.store.guard import Permit
from ledger.times import now
from ledger.tlog import merkle
from projections.queries import lookups
from projections.queries.reader import LedgerReader
from projections.rows import RunRow
from projections.store import tables as t
from projections.verify.dossier import dossier_indexes
from projections.verify.dossier_format import DOSSIER_FORMAT, DOSSIER_V2_FORMAT, ProvedEntry, Scope, sign_cover

_CHUNK_EVENTS: Final = 200

_h, _k = t.history.c, t.keys.c


def dossier_chunks(reader: LedgerReader, name: str, permit: Permit, *, evidence_only: bool = False) -> Iterator[bytes]:
    """The dossier's JSON in pieces, since a busy run's is large.

    `reader` must be in the permit's snapshot. For an evidence dossier it may be at an earlier size than the checkpoint.
    """
    run, checkpoint = reader.run(name), permit.checkpoint
    indexes = _indexes(reader, run, evidence_only)
    # A whole dossier keeps release 1.0's format until the log key is replaced.
    scope: Scope | None = "evidence" if evidence_only else "all" if len(reader.state.log_keys) > 1 else None
    at, as_of = (reader.size, reader.log.recorded_at(reader.size - 1)) if scope else (None, None)
    # Under a witnessed checkpoint that lags, the log cannot say that nothing has happened since.
    issued_at = (
        now()
        if checkpoint.size == reader.head.size
        else datetime.fromisoformat(reader.log.recorded_at(checkpoint.size - 1))
    )
    cover = sign_cover(run.digest, checkpoint, indexes, permit.key, issued_at, at=at, as_of=as_of, scope=scope)
    opening = {"format": DOSSIER_V2_FORMAT if scope else DOSSIER_FORMAT, "checkpoint": checkpoint.text, "cover": cover}
    lead = msgspec.json.encode(opening).removesuffix(b"}") + b',"events":['
    for start in range(0, len(indexes), _CHUNK_EVENTS):
        part = indexes[start : start + _CHUNK_EVENTS]
        entries, proofs = (reader.log.entries(part), merkle.prove_inclusions(part, checkpoint.size, reader.log.nodes))
        proved = [
            ProvedEntry(entries[index].leaf, entries[index].payload, proof)
            for index, proof in zip(part, proofs, strict=True)
        ]
        closing = b"]}\n" if part[-1] == indexes[-1] else b""
        yield lead + msgspec.json.encode(proved)[1:-1] + closing
        lead = b","


def _indexes(reader: LedgerReader, run: RunRow, evidence_only: bool) -> list[int]:
    touching = sa.select(_h.log_index, _h.type).where(_h.run == run.digest)
    of_run = dict(reader.select(touching.where(t.IS_EVIDENCE) if evidence_only else touching))
    named = named_digests(lookups.manifests_at(reader, run.log_index)[0])
    reader.state.manifests.prefetch(named)
    reader.state.corrections.prefetch(named)
    return dossier_indexes(
        reader.state,
        of_run={run.log_index: ManifestIngested.TYPE, **of_run},
        of_keys=[index for (index,) in reader.select(sa.select(_k.log_index).where(_k.role > ""))],
        approvals=[index for (index,) in reader.select(sa.select(t.approvals.c.log_index))],
        named=named,
        evidence_only=evidence_only,
        at=reader.size,
    )
