"""Splitting a batch into its envelopes, so that a bad one spoils no neighbour.

Who sent an envelope, found cheaply. Checking a large payload in full can cost a hundred times as much.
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

_HIGH, _LOW = rb"\\u[dD][89abAB][0-9a-fA-F]{2}", rb"\\u[dD][c-fC-F]"
_LONE_SURROGATE = re.compile(rb"%b(?!%b)|%b(?<!%b%b)" % (_HIGH, _LOW, _LOW, _HIGH, _LOW))
_ONE_TOO_MANY = msgspec.defstruct(
    "OneTooMany",
    [(f"item{place}", msgspec.Raw, msgspec.Raw()) for place in range(limits.BATCH_EVENTS + 1)],
    array_like=True,
)


def each_apart(check: Callable[[bytes], T], envelopes: Sequence[msgspec.Raw]) -> list[T | Refusal]:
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
    """Half a surrogate pair would fail the whole array. As a stray byte it fails only its own envelope."""
    if b"\\u" not in body:
        return body
    marked = bytearray(body)
    for escape in islice(_LONE_SURROGATE.finditer(body.replace(b"\\\\", b"__")), 100 * limits.BATCH_EVENTS):
        marked[escape.start()] = 0xFF
    return marked


# Below this size an envelope is checked sooner than it could be screened, or a thread be woken for it.
SMALL_BYTES: Final = 64 * limits.KIB


class _Predicate(msgspec.Struct, rename="camel"):
    public_key: str | None = None


class _Statement(msgspec.Struct, rename="camel"):
    """Decoding into this passes over all other members without building them."""

    predicate: _Predicate
    predicate_type: str = ""


class Claim(msgspec.Struct, frozen=True):
    """An event whose signature holds, and of which nothing else is checked."""

    id: str
    type: str
    signer: str
    payload_bytes: int

    @property
    def open_to_anyone(self) -> bool:
        """Its subject is unread, so a revocation is taken to be its signer's own."""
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


def refusal_for_a_stranger(claim: Claim) -> Refusal | None:
    """No event of a key that was never granted can be this large, so its content need not be read."""
    if claim.payload_bytes <= limits.COMMUNITY_PAYLOAD_BYTES:
        return None
    if claim.open_to_anyone:
        why = f"is larger than {limits.describe_bytes(limits.COMMUNITY_PAYLOAD_BYTES)}"
        return TooLarge("PAYLOAD_TOO_LARGE", "payload", why)
    return Forbidden(
        "NOT_ALLOWED", "predicate.publicKey", f"{claim.type[:80]} needs a role, but this key is a community key"
    )
