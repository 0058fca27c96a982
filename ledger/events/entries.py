"""The entry that the Merkle tree holds for an event. It outlives an erased payload."""

import re
from datetime import datetime

import msgspec

from keys.ed25519 import SIGNATURE_BYTES
from keys.encoding import sha256_name
from ledger.errors import Refusal, Tampering, at_event
from ledger.events.predicates import ERASABLE
from ledger.events.statement import Event, open_event

_DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
_RECORDED_AT = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", re.ASCII)


class Leaf(msgspec.Struct, rename="camel", frozen=True, gc=False):
    """The fields are in RFC 8785 order and hold only ASCII, so plain encoding is canonical."""

    event: str
    index: int
    recorded_at: str
    signature: bytes
    signer: str
    subject: str
    type: str


_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Leaf).decode


def encode_leaf(event: Event, index: int, recorded_at: str) -> bytes:
    return _encode(Leaf(event.id, index, recorded_at, event.signature, event.signer, event.subject, event.type))


def decode_leaf(data: bytes, where: str = "leaf") -> Leaf:
    try:
        leaf = _decode(data)
        datetime.fromisoformat(leaf.recorded_at)
    except (ValueError, RecursionError, msgspec.DecodeError) as cause:
        raise Tampering("MALFORMED_LEAF", where, f"the leaf cannot be read: {cause}") from None
    if _encode(leaf) != data or not _RECORDED_AT.fullmatch(leaf.recorded_at):
        raise Tampering("MALFORMED_LEAF", where, "the leaf is not in canonical form")
    return leaf


def open_entry(leaf: Leaf, payload: bytes | None, origin: str) -> Event:
    """Check that a leaf and its payload are one validly signed event."""
    if payload is None:
        return _erased_event(leaf, at_event(leaf.index))
    try:
        event = open_event(payload, signature=leaf.signature, origin=origin)
    except Refusal as refusal:
        _require_event_id(leaf, sha256_name(payload))  # the likelier cause, and the plainer one
        raise Tampering(refusal.code, at_event(leaf.index), f"{refusal.where} {refusal.why}") from None
    _require_event_id(leaf, event.id)
    if (leaf.type, leaf.subject, leaf.signer) != (event.type, event.subject, event.signer):
        field = next(name for name in ("type", "subject", "signer") if getattr(leaf, name) != getattr(event, name))
        why = f"the leaf's {field} is {getattr(leaf, field)}, but the payload's is {getattr(event, field)}"
        raise Tampering("LEAF_MISMATCH", at_event(leaf.index), why)
    return event


def _require_event_id(leaf: Leaf, event_id: str) -> None:
    if event_id != leaf.event:
        raise Tampering("LEAF_MISMATCH", at_event(leaf.index), "the payload does not hash to the event id in its leaf")


def _erased_event(leaf: Leaf, where: str) -> Event:
    if leaf.type not in ERASABLE:
        raise Tampering("ERASED_WITHOUT_REDACTION", where, f"the payload is missing, and no {leaf.type} may be erased")
    digests = (leaf.event, leaf.subject, leaf.signer)
    if len(leaf.signature) != SIGNATURE_BYTES or not all(map(_DIGEST.fullmatch, digests)):
        raise Tampering("MALFORMED_LEAF", where, "the leaf holds a malformed digest or signature")
    return Event(leaf.event, leaf.type, leaf.subject, leaf.signer, leaf.signature)
