"""A typed client that takes nothing on trust.

It pins the log key, checks every receipt, and demands that each checkpoint extend the newest one it has seen.
Levels and ranks are the server's word until `verify` or `audit` recomputes them.
"""

import secrets
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, TypedDict, Unpack

import msgspec

from keys.dsse import Envelope
from keys.ed25519 import PrivateKey
from keys.encoding import sha256_name
from kiledger.arguments import PathLike
from kiledger.client.proofs import Proofs
from kiledger.credentials import load_key
from ledger.errors import LedgerError, Tampering, at_event
from ledger.events.entries import open_entry
from ledger.events.predicates import (
    ERASABLE,
    ActApproved,
    AttestationFiled,
    AttestationKind,
    ManifestCorrected,
    Predicate,
)
from ledger.events.statement import open_event, sign_event
from ledger.manifests.fields import Metadata
from ledger.manifests.manifest import Manifest
from ledger.shapes import convert
from ledger.times import format_time, now
from ledger.tlog.receipt import Receipt, verify_receipt
from projections.wire import BatchReply, error_of


class NoteDetails(TypedDict, total=False):
    author: str
    evidence_url: str
    observed_ns: int
    environment_summary: str
    artifact_digest: str


class Submitted(msgspec.Struct, frozen=True):
    receipt: Receipt
    # False if the event was in the log already.
    new: bool


def new_nonce() -> str:
    """Without one, erased text could be guessed back from the event id that stays in the log."""
    return secrets.token_hex(16)


def changed_metadata(manifest: Manifest, changes: Mapping[str, Any]) -> Metadata:
    members = {name: value for name, value in {**manifest.document["metadata"], **changes}.items() if value is not None}
    return convert(members, Metadata, "metadata")


class LedgerClient(Proofs):
    """Adds signing and submitting to the reads."""

    def sign(self, predicate: Predicate, *, subject: str, key: PrivateKey | PathLike) -> Envelope:
        if predicate.TYPE in ERASABLE and predicate.nonce is None:
            predicate = msgspec.structs.replace(predicate, nonce=new_nonce())
        return sign_event(predicate, subject=subject, origin=self.log_key.name, key=load_key(key), issued_at=now())

    def record(self, predicate: Predicate, *, subject: str, key: PrivateKey | PathLike) -> Submitted:
        """Sign an event and submit it."""
        return self.submit(self.sign(predicate, subject=subject, key=key))

    def attest(
        self, run: str, *, key: PrivateKey | PathLike, kind: AttestationKind, body: str, **more: Unpack[NoteDetails]
    ) -> Submitted:
        """Sign an attestation on a run, named by its digest or a prefix, and submit it."""
        note = AttestationFiled(kind=kind, body=body, **more)
        return self.record(note, subject=self.run(run).digest, key=key)

    def approve(
        self, act: Envelope, *, key: PrivateKey | PathLike, valid_for: timedelta = timedelta(days=1)
    ) -> Submitted:
        """As an admin, approve a guarded act that is signed but not yet submitted."""
        event = open_event(act.payload, signature=act.signature, origin=self.log_key.name)
        return self.record(ActApproved(expires_at=format_time(self.time() + valid_for)), subject=event.id, key=key)

    def correct(self, digest: str, *, key: PrivateKey | PathLike, reason: str, **changes: Any) -> Submitted:
        """Correct a manifest's metadata. Members that are not among the `changes` stay, and None removes one."""
        manifest = self.manifest(digest)
        correction = ManifestCorrected(metadata=changed_metadata(manifest, changes), reason=reason)
        return self.record(correction, subject=manifest.digest, key=key)

    def submit(self, envelope: Envelope) -> Submitted:
        _ = self._seen  # an unusable state folder fails before anything is appended
        response = self._checked.request("POST", "/v1/events", body=msgspec.json.encode(envelope.to_json()))
        receipt = self.http.decode(response, Receipt)
        self._check_receipt(receipt, envelope)
        return Submitted(receipt, response.status_code == 201)

    def submit_batch(self, envelopes: Sequence[Envelope]) -> list[Submitted | LedgerError]:
        return self.check_batch(envelopes, self.send_batch(envelopes))

    def send_batch(self, envelopes: Sequence[Envelope]) -> BatchReply:
        """The first half of `submit_batch`. It may run in another thread."""
        _ = self._seen
        return self._checked.post("/v1/events/batch", [envelope.to_json() for envelope in envelopes], BatchReply)

    def check_batch(self, envelopes: Sequence[Envelope], reply: BatchReply) -> list[Submitted | LedgerError]:
        if len(reply.items) != len(envelopes):
            raise Tampering("BAD_RECEIPT", "batch", f"has {len(reply.items)} answers for {len(envelopes)} events")
        outcomes: list[Submitted | LedgerError] = []
        for envelope, item in zip(envelopes, reply.items, strict=True):
            if item.receipt:
                self._check_receipt(item.receipt, envelope)
                outcomes.append(Submitted(item.receipt, item.status == 201))
            elif item.problem:
                outcomes.append(error_of(item.problem))
            else:
                raise Tampering("BAD_RECEIPT", "batch", "has an answer with neither receipt nor problem")
        return outcomes

    def _check_receipt(self, receipt: Receipt, sent: Envelope) -> None:
        with self.noticing_a_new_key():
            leaf, checkpoint = verify_receipt(receipt, self.log_key, self._last_verified)
        if leaf.event != sha256_name(sent.payload):
            raise Tampering("BAD_RECEIPT", at_event(leaf.index), "the receipt is for another event than the one sent")
        if leaf.signature != sent.signature:
            open_entry(leaf, sent.payload, self.log_key.name)  # a repeat may have been signed twice, both validly
        self.require_consistent(checkpoint)
