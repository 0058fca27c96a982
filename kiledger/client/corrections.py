"""Turning a catalogue's changed metadata into corrections, once each."""

from collections.abc import Sequence
from typing import Final

import msgspec

from keys.ed25519 import PrivateKey
from kiledger.client.batches import submit_all
from kiledger.client.client import LedgerClient
from ledger.canonical import digest_of
from ledger.errors import LedgerError
from ledger.events.predicates import ManifestCorrected, ManifestIngested
from ledger.events.statement import read_predicate
from ledger.manifests.manifest import Manifest

REASON: Final = "The metadata changed in its source"


def correct_once(client: LedgerClient, stale: Sequence[Manifest], key: PrivateKey) -> list[Manifest]:
    """Gives those that it corrected. It never brings back metadata that a maintainer's own correction replaced."""
    if not stale:
        return []
    newest = {each.subject: each.payload for each in client.events(type=ManifestCorrected.TYPE)}
    due = [each for each in stale if not _was_overruled(client, each, newest.get(each.digest))]
    signed = (
        client.sign(ManifestCorrected(metadata=each.metadata, reason=REASON), subject=each.digest, key=key)
        for each in due
    )
    for manifest, outcome in zip(due, submit_all(client, signed), strict=True):
        if isinstance(outcome, LedgerError):
            raise outcome.within(f"the correction of {manifest.digest}")
    return due


def _was_overruled(client: LedgerClient, manifest: Manifest, newest_correction: bytes | None) -> bool:
    if newest_correction is None or getattr(read_predicate(newest_correction), "reason", None) == REASON:
        return False
    kinds = (ManifestIngested.TYPE, ManifestCorrected.TYPE)
    said = (
        read_predicate(each.payload)
        for kind in kinds
        for each in client.events(type=kind, subject=manifest.digest)
        if each.payload
    )
    earlier = (
        each.manifest["metadata"] if isinstance(each, ManifestIngested) else msgspec.to_builtins(each)["metadata"]
        for each in said
    )
    return manifest.metadata_digest in map(digest_of, earlier)
