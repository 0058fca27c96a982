"""Signs events, turns them into leaves of the log, and makes every check that needs no knowledge of the log.

An event is an in-toto Statement in a DSSE envelope. The log keeps its payload (the statement's bytes) and a leaf.
"""

import re
from datetime import datetime
from functools import lru_cache
from typing import Any, Final

import msgspec

from keys import ed25519
from keys.dsse import Envelope
from keys.ed25519 import SIGNATURE_BYTES
from keys.encoding import sha256_name, to_base64
from keys.errors import FormatError, SignatureError
from ledger import limits
from ledger.errors import Invalid, Malformed, Refusal, Tampering, TooLarge, at_event
from ledger.events import predicates as p
from ledger.manifests.benchmarks import BenchmarkRun, ExecutionEnvironment
from ledger.manifests.manifest import Manifest, parse_checked_manifest
from ledger.shapes import convert
from ledger.strict_json import check_values, parse_json, too_deep
from ledger.times import format_time
from ledger.tlog.leaf import Leaf, leaf_bytes

PAYLOAD_TYPE: Final = "application/vnd.in-toto+json"
STATEMENT_TYPE: Final = "https://in-toto.io/Statement/v1"
PREDICATE_PREFIX: Final = "https://kernelindex.dev/ledger/v1/"
_SHAPES: Final = {PREDICATE_PREFIX + name: shape for name, shape in p.PREDICATES.items()}
_ENVELOPE_MEMBERS: Final = {"payload", "payloadType", "signatures"}
_STATEMENT_MEMBERS: Final = {"_type", "subject", "predicateType", "predicate"}
_DIGEST: Final = re.compile(r"sha256:[0-9a-f]{64}")


class Event(msgspec.Struct, gc=False):
    """An event whose signature and shape were checked, or the leaf fields of one that was erased.

    The policy decides whether its signer had the authority.
    """

    id: str
    type: str
    subject: str
    signer: str
    signature: bytes
    payload: bytes | None = None
    # None if it was erased.
    issued_at: str | None = None
    # None for attestations and reports too: they can be erased, so no rule may depend on what they say.
    predicate: p.Predicate | None = None
    # An ingestion's manifest, or a rerun's run and environment.
    manifests: tuple[Manifest, ...] = ()

    @property
    def open_to_anyone(self) -> bool:
        return p.is_open_to_anyone(self.type, signer=self.signer, subject=self.subject)


def sign_event(
    predicate: p.Predicate, *, subject: str, origin: str, key: ed25519.PrivateKey, issued_at: datetime
) -> Envelope:
    common = {"origin": origin, "public_key": to_base64(key.public), "issued_at": format_time(issued_at)}
    digits = subject.removeprefix("sha256:")
    # Some in-toto readers insist on a subject's name.
    name = {} if _takes_no_extras(predicate.TYPE, key.id, f"sha256:{digits}") else {"name": f"sha256:{digits}"}
    statement = {
        "_type": STATEMENT_TYPE,
        "subject": [{**name, "digest": {"sha256": digits}}],
        "predicateType": PREDICATE_PREFIX + predicate.TYPE,
        "predicate": msgspec.structs.replace(predicate, **common),
    }
    try:
        return Envelope.sign(PAYLOAD_TYPE, msgspec.json.encode(statement), key)
    except UnicodeEncodeError:
        raise Invalid("INVALID_FIELD", "predicate", "holds text that is not valid Unicode") from None


def open_envelope(body: bytes, origin: str) -> Event:
    """Check an envelope as it arrives."""
    envelope, document = parse_envelope(body)
    event = open_event(envelope.payload, signature=envelope.signature, origin=origin)
    signature = document["signatures"][0]
    if len(document) > 3 or len(signature) > 1 + (type(signature.get("keyid")) is str):
        check_values(document, "envelope", allow_null=True)
        unknown = [
            *document.keys() - _ENVELOPE_MEMBERS,
            *(f"signatures[0].{name}" for name in signature.keys() - {"sig", "keyid"}),
        ]
        _refuse_extras_if_permanent(event, "envelope", unknown)
    return event


def parse_envelope(body: bytes) -> tuple[Envelope, dict[str, Any]]:
    """The envelope and its JSON. Values are counted first, so padding cannot make parsing slow. Checks no signature."""
    if len(body) > limits.ENVELOPE_BYTES:
        raise envelope_too_large()
    if len(body) > limits.ENVELOPE_VALUES and sum(map(body.count, (b",", b"[", b"{"))) > limits.ENVELOPE_VALUES:
        if body.count(b"[") + body.count(b"{") - body.count(b"]") - body.count(b"}") > limits.NESTING:
            raise too_deep("envelope")
        why = f"has more than {limits.ENVELOPE_VALUES:,} values; leave out the members that the ledger ignores"
        raise TooLarge("ENVELOPE_TOO_LARGE", "envelope", why)
    document = parse_json(body, "envelope")
    try:
        envelope = Envelope.from_json(document)
    except FormatError as cause:
        raise Malformed("MALFORMED_ENVELOPE", "envelope", str(cause)) from None
    if envelope.payload_type != PAYLOAD_TYPE:
        raise Malformed("MALFORMED_ENVELOPE", "envelope.payloadType", f"must be {PAYLOAD_TYPE}")
    return envelope, document


def envelope_too_large() -> TooLarge:
    why = f"is larger than {limits.describe_bytes(limits.ENVELOPE_BYTES)}"
    return TooLarge("ENVELOPE_TOO_LARGE", "envelope", why)


def open_event(payload: bytes, *, signature: bytes, origin: str) -> Event:
    """Check a payload and its signature, as the server does on arrival and an auditor does later."""
    statement = parse_json(payload, "payload")
    members = statement.get("predicate") if type(statement) is dict else None
    if type(members) is not dict:
        raise Malformed("MALFORMED_STATEMENT", "payload", "must be an in-toto Statement with a predicate object")
    signer = verify_signer(Envelope(PAYLOAD_TYPE, payload, signature), members.get("publicKey"))
    shape, (subject, unknown) = _shape_of(statement), _subject_of(statement)
    event = Event(sha256_name(payload), shape.TYPE, subject, signer, signature, payload)
    if len(payload) > limits.COMMUNITY_PAYLOAD_BYTES and event.open_to_anyone:
        why = f"is larger than {limits.describe_bytes(limits.COMMUNITY_PAYLOAD_BYTES)}"
        raise TooLarge("PAYLOAD_TOO_LARGE", "payload", why)
    if unknown:
        if unknown != ["subject[0].name"] or statement["subject"][0]["name"] != subject:  # else known to be valid
            check_values({**statement, "predicate": None}, "", allow_null=True)
        _refuse_extras_if_permanent(event, "payload", unknown)
    if shape is p.LedgerUpgraded and members.get("policy") not in p.KNOWN_POLICIES:
        # A later policy may add members that this version cannot check. The rules then ask for a newer version.
        members = {name: members[name] for name in ("origin", "publicKey", "issuedAt", "policy") if name in members}
    check_values(members, "predicate", depth=2)
    predicate = convert(members, shape, "predicate")
    if not predicate.issued_at:
        raise Invalid("INVALID_FIELD", "predicate", "is missing the required field `issuedAt`")
    if predicate.origin != origin:
        raise Invalid("WRONG_ORIGIN", "predicate.origin", f"must be this ledger's origin, {origin}")
    event.issued_at = predicate.issued_at
    if event.type not in p.ERASABLE:
        event.predicate, event.manifests = predicate, _manifests_of(predicate, subject)
    return event


def read_predicate(payload: bytes) -> p.Predicate:
    """The predicate of a payload that is already in the log. Checks no signature."""
    statement = parse_json(payload, "payload")
    check_values(statement["predicate"], "predicate")
    return convert(statement["predicate"], _shape_of(statement), "predicate")


def verify_signer(envelope: Envelope, public_key: Any) -> str:
    """The id of the key that the payload names, if that key signed it."""
    if type(public_key) is not str:
        raise Malformed("MALFORMED_STATEMENT", "predicate.publicKey", "must be the signer's key in base64")
    try:
        public, key_id = _key_and_id(public_key)
        envelope.verify(public)
    except FormatError as cause:
        raise Malformed("MALFORMED_STATEMENT", "predicate.publicKey", str(cause)) from None
    except SignatureError as cause:
        raise Malformed("BAD_SIGNATURE", "signatures[0].sig", str(cause)) from None
    return key_id


@lru_cache(maxsize=1024)
def _key_and_id(public_key: str) -> tuple[bytes, str]:
    public = ed25519.parse_public_key(public_key)
    return public, ed25519.key_id(public)


def _shape_of(statement: dict[str, Any]) -> type[p.Predicate]:
    if statement.get("_type") != STATEMENT_TYPE:
        raise Malformed("MALFORMED_STATEMENT", "_type", f"must be {STATEMENT_TYPE}")
    name = statement.get("predicateType")
    if type(name) is not str or name not in _SHAPES:
        why = f"must be {PREDICATE_PREFIX} followed by one of {', '.join(p.PREDICATES)}"
        raise Invalid("UNKNOWN_EVENT_TYPE", "predicateType", why)
    return _SHAPES[name]


def _subject_of(statement: dict[str, Any]) -> tuple[str, list[str]]:
    """The subject's digest, and the statement's members beyond those that the ledger reads."""
    try:
        (subject,) = statement["subject"]
        digest = subject["digest"]["sha256"]
    except (KeyError, TypeError, ValueError):
        digest = None
    if type(digest) is not str or not _DIGEST.fullmatch(f"sha256:{digest}"):
        why = 'must be exactly [{"digest": {"sha256": "<64 lowercase hex digits>"}}]'
        raise Malformed("MALFORMED_STATEMENT", "subject", why)
    unknown = [f"subject[0].{name}" for name in subject if name != "digest"]
    if len(statement) > 4 or len(subject["digest"]) > 1:
        unknown += [
            *statement.keys() - _STATEMENT_MEMBERS,
            *(f"subject[0].digest.{name}" for name in subject["digest"] if name != "sha256"),
        ]
    return "sha256:" + digest, unknown


def _takes_no_extras(event_type: str, signer: str, subject: str) -> bool:
    """A stranger's event that cannot be erased must have no room for free text."""
    is_permanent = event_type in (p.AttestationWithdrawn.TYPE, p.KeyRevoked.TYPE)
    return is_permanent and p.is_open_to_anyone(event_type, signer=signer, subject=subject)


def _refuse_extras_if_permanent(event: Event, where: str, unknown: list[str]) -> None:
    if unknown and _takes_no_extras(event.type, event.signer, event.subject):
        why = f"may not have the unknown member `{min(unknown)[:80]}`, because {event.type} can never be erased"
        raise Invalid("UNKNOWN_FIELD", where, why)


def _manifests_of(predicate: p.Predicate, subject: str) -> tuple[Manifest, ...]:
    if isinstance(predicate, p.ManifestIngested):
        manifest = parse_checked_manifest(predicate.manifest, "predicate.manifest")
        if manifest.digest != subject:
            raise Invalid("DIGEST_MISMATCH", "subject", f"must be the manifest's digest, {manifest.digest}")
        return (manifest,)
    if isinstance(predicate, p.RerunCompleted):
        run = parse_checked_manifest(predicate.run, "predicate.run")
        environment = parse_checked_manifest(predicate.environment, "predicate.environment")
        run.spec_as(BenchmarkRun, "predicate.run")
        environment.spec_as(ExecutionEnvironment, "predicate.environment")
        return run, environment
    return ()


def encode_leaf(event: Event, index: int, recorded_at: str) -> bytes:
    return leaf_bytes(Leaf(event.id, index, recorded_at, event.signature, event.signer, event.subject, event.type))


def open_entry(leaf: Leaf, payload: bytes | None, origin: str) -> Event:
    """Check that a leaf and its payload are one validly signed event."""
    if payload is None:
        return _erased_event(leaf, at_event(leaf.index))
    try:
        event = open_event(payload, signature=leaf.signature, origin=origin)
    except Refusal as refusal:
        _require_event_id(leaf, sha256_name(payload))  # a swapped payload is the likelier cause, so name it first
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
    if leaf.type not in p.ERASABLE:
        raise Tampering("ERASED_WITHOUT_REDACTION", where, f"the payload is missing, and no {leaf.type} may be erased")
    digests = (leaf.event, leaf.subject, leaf.signer)
    if len(leaf.signature) != SIGNATURE_BYTES or not all(map(_DIGEST.fullmatch, digests)):
        raise Tampering("MALFORMED_LEAF", where, "the leaf holds a malformed digest or signature")
    return Event(leaf.event, leaf.type, leaf.subject, leaf.signer, leaf.signature)
