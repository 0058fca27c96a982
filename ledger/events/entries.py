"""From an event to its leaf, and from a leaf and its payload back to a checked event."""

import re

from keys.ed25519 import SIGNATURE_BYTES
from keys.encoding import sha256_name
from ledger.errors import Refusal, Tampering, at_event
from ledger.events.predicates import ERASABLE
from ledger.events.statement import Event, open_event
from ledger.tlog.leaf import Leaf, leaf_bytes

_DIGEST = re.compile(r"sha256:[0-9a-f]{64}")


def encode_leaf(event: Event, index: int, recorded_at: str) -> bytes:
    return leaf_bytes(Leaf(event.id, index, recorded_at, event.signature, event.signer, event.subject, event.type))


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
