"""Who sent an envelope, found cheaply. Checking a large payload in full can cost a hundred times as much."""

from typing import Final

import msgspec

from keys.encoding import sha256_name
from ledger import limits
from ledger.errors import Forbidden, Malformed, Refusal, TooLarge
from ledger.events.roles import is_open_to_anyone
from ledger.events.statement import PREDICATE_PREFIX, parse_envelope, verify_signer
from ledger.strict_json import too_deep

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
