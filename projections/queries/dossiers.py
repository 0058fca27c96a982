"""Putting a run's dossier together."""

from collections.abc import Iterator
from typing import Final

import msgspec
import sqlalchemy as sa

from ledger.manifests.manifest import RUN_KINDS, named_digests
from ledger.store.guard import Permit
from ledger.times import now
from ledger.tlog import merkle
from projections.queries import lookups
from projections.queries.reader import LedgerReader
from projections.store import tables as t
from projections.verify.cover import sign_cover
from projections.verify.dossier import DOSSIER_FORMAT, ProvedEntry

_CHUNK_EVENTS: Final = 200


def dossier_chunks(reader: LedgerReader, name: str, permit: Permit) -> Iterator[bytes]:
    """The dossier's JSON in pieces, since a busy run's is large. `reader` must be in the permit's snapshot."""
    run, checkpoint = reader.run(name).digest, permit.checkpoint
    named = lookups.manifest_statuses(reader, named_digests(lookups.manifest(reader, run)))
    own = reader.select(
        sa.union(
            sa.select(t.history.c.log_index).where(t.history.c.run == run, t.history.c.log_index < t.SIZE),
            # Event 0 is the first admin's row in `keys`.
            sa.select(t.keys.c.log_index).where(t.keys.c.role > "", t.keys.c.log_index < t.SIZE),
        )
    )
    # Naming another run gives nothing, and its ingestion could not be checked without its own dependencies.
    indexes = sorted({index for (index,) in own} | {status.index for status in named if status.kind not in RUN_KINDS})
    opening = {
        "format": DOSSIER_FORMAT,
        "checkpoint": checkpoint.text,
        "cover": sign_cover(run, checkpoint, indexes, permit.key, now()),
    }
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
