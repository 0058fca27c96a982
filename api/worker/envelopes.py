"""Cheap first steps on untrusted envelopes: splitting a batch, and finding who signed a large payload.

A bad envelope is refused without failing the rest of its batch. A large payload is checked in full only if its signer
may send one, because that can cost a hundred times as much as checking its signature.
"""

import re
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Final, TypeVar

import msgspec

from keys.encoding import sha256_name
from ledger import limits
from ledger.errors import Forbidden, Malformed, Refusal, TooLarge
from ledger.events.predicates import is_open_to_anyone
from ledger.events.statement import PREDICATE_PREFIX, parse_envelope, verify_signer
from ledger.strict_json import too_deep

T = TypeVar("T")

# Below this size, checking an envelope in full is quicker than handing it to another thread.
SMALL_BYTES: Final = 64 * limits.KIB

_HIGH, _LOW = rb"\\u[dD][89abAB][0-9a-fA-F]{2}", rb"\\u[dD][c-fC-F]"
_LONE_SURROGATE = re.compile(rb"%b(?!%b)|%b(?<!%b%b)" % (_HIGH, _LOW, _LOW, _HIGH, _LOW))
_ONE_TOO_MANY = msgspec.defstruct(
    "OneTooMany",
    [(f"item{place}", msgspec.Raw, msgspec.Raw()) for place in range(limits.BATCH_EVENTS + 1)],
    array_like=True,
)


def check_each(check: Callable[[bytes], T], envelopes: Sequence[msgspec.Raw]) -> list[T | Refusal]:
    checked: list[T | Refusal] = []
    for envelope in envelopes:
        try:
            checked.append(check(bytes(envelope)))
        except Refusal as refusal:
            checked.append(refusal.with_traceback(None))
    return checked


def split_batch(body: bytes) -> list[msgspec.Raw]:
    try:
        # Decoding into a fixed number of slots keeps an array of millions of tiny items from being built.
        slots = msgspec.structs.astuple(msgspec.json.decode(_with_surrogates_marked(body), type=_ONE_TOO_MANY))
    except msgspec.DecodeError as cause:
        raise Malformed("MALFORMED_JSON", "body", f"must be a JSON array of envelopes: {cause}") from None
    except RecursionError:
        raise too_deep("body") from None
    if len(slots[-1]):
        raise TooLarge("BATCH_TOO_LARGE", "body", f"holds more than {limits.BATCH_EVENTS:,} envelopes")
    return [slot for slot in slots if len(slot)]


def _with_surrogates_marked(body: bytes) -> bytes | bytearray:
    """Replace each lone surrogate with an invalid byte, so that it fails its own envelope and not the whole array."""
    if b"\\u" not in body:
        return body
    marked = bytearray(body)
    for escape in islice(_LONE_SURROGATE.finditer(body.replace(b"\\\\", b"__")), 100 * limits.BATCH_EVENTS):
        marked[escape.start()] = 0xFF
    return marked


class _Predicate(msgspec.Struct, rename="camel"):
    public_key: str | None = None


class _Statement(msgspec.Struct, rename="camel"):
    """The only members that `claim_of` needs. The decoder skips the others without building them."""

    predicate: _Predicate
    predicate_type: str = ""


class Claim(msgspec.Struct, frozen=True):
    """An event whose signature is valid. Nothing else about it has been checked."""

    id: str
    type: str
    signer: str
    payload_bytes: int

    @property
    def open_to_anyone(self) -> bool:
        """The subject has not been read, so a revocation is treated as a key revoking itself."""
        return is_open_to_anyone(self.type, signer=self.signer, subject=self.signer)


def claim_of(body: bytes) -> Claim:
    envelope, _ = parse_envelope(body)
    try:
        statement = msgspec.json.decode(envelope.payload, type=_Statement)
    except (msgspec.DecodeError, ValueError) as cause:
        raise Malformed("MALFORMED_STATEMENT", "payload", f"must be an in-toto Statement: {cause}") from None
    except RecursionError:
        raise too_deep("payload") from None
    signer = verify_signer(envelope, statement.predicate.public_key)
    event_type = statement.predicate_type.removeprefix(PREDICATE_PREFIX)
    return Claim(sha256_name(envelope.payload), event_type, signer, len(envelope.payload))


def refusal_without_grant(claim: Claim) -> Refusal | None:
    """Refuse a payload that is too large for any community event, without reading its content."""
    if claim.payload_bytes <= limits.COMMUNITY_PAYLOAD_BYTES:
        return None
    if claim.open_to_anyone:
        why = f"is larger than {limits.describe_bytes(limits.COMMUNITY_PAYLOAD_BYTES)}"
        return TooLarge("PAYLOAD_TOO_LARGE", "payload", why)
    why = f"{claim.type[:80]} needs a role, but this key is a community key"
    return Forbidden("NOT_ALLOWED", "predicate.publicKey", why)
