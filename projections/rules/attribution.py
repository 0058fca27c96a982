"""Who and what is named: corrected metadata, and vouched keys. Neither moves a digest, a level or a rank."""

import msgspec

from ledger.canonical import canonical_json, digest_of
from ledger.errors import Conflict, NotFound
from ledger.events import predicates as p
from ledger.manifests.manifest import RUN_KINDS
from projections.rows import CorrectionRow, Row, VouchRow
from projections.rules.step import Step


def correct(step: Step, corrected: p.ManifestCorrected) -> list[Row]:
    manifest = step.state.manifests[step.event.subject]
    if manifest is None:
        raise NotFound("UNKNOWN_MANIFEST", "subject", f"{step.event.subject} is not an ingested manifest")
    row = CorrectionRow(step.index, manifest.digest, digest_of(msgspec.to_builtins(corrected.metadata)))
    return [step.touch(step.latest()), row] if manifest.kind in RUN_KINDS else [row]


def vouch(step: Step, vouched: p.KeyVouched) -> list[Row]:
    if key := step.state.keys[step.event.subject]:
        if key.revoked_at is not None:
            raise Conflict("ALREADY_REVOKED", "subject", f"this key was revoked at event {key.revoked_at}")
        raise Conflict("ALREADY_GRANTED", "subject", f"this key was made {key.role}, and its grant names it")
    return [VouchRow(step.index, step.event.subject, canonical_json(vouched.name).decode(), vouched.url)]
