"""Rules for creating and upgrading the ledger, and for granting, revoking and vouching for keys."""

from typing import Final

from msgspec.structs import replace

from keys import ed25519
from keys.errors import FormatError
from ledger.canonical import canonical_json
from ledger.errors import Conflict, Invalid
from ledger.events import predicates as p
from projections.rows import KeyRow, Row, VouchRow
from projections.rules import reruns
from projections.rules.step import Step

UNSUPPORTED_POLICY: Final = "UNSUPPORTED_POLICY"


def create_ledger(step: Step, created: p.LedgerCreated) -> list[Row]:
    step.require_own_subject()
    if created.log_key != step.state.log_key:
        raise Invalid("WRONG_LOG_KEY", "predicate.logKey", f"is not the key that signs this log, {step.state.log_key}")
    if created.policy != p.POLICY:
        raise _unsupported(created.policy)
    return [KeyRow(step.index, step.event.signer, created.public_key, "admin", granted_at=step.index)]


def upgrade_ledger(step: Step, upgraded: p.LedgerUpgraded) -> list[Row]:
    step.require_own_subject()
    charter = step.state.charter
    if upgraded.policy in p.KNOWN_POLICIES[p.KNOWN_POLICIES.index(charter.policy) + 1 :]:
        return [replace(charter, log_index=step.index, policy=upgraded.policy)]
    if upgraded.policy in p.KNOWN_POLICIES and charter.policy != p.POLICY:
        raise Conflict("ALREADY_UPGRADED", "predicate.policy", f"this ledger is under policy {charter.policy} already")
    raise _unsupported(upgraded.policy)


def grant(step: Step, granted: p.KeyGranted) -> list[Row]:
    try:
        public = ed25519.parse_public_key(granted.key)
    except FormatError as cause:
        raise Invalid("INVALID_KEY", "predicate.key", str(cause)) from None
    if not ed25519.is_honest_key(public):
        raise Invalid("INVALID_KEY", "predicate.key", "is a weak or malformed Ed25519 key; generate a new one")
    key_id = ed25519.key_id(public)
    if step.event.subject != key_id:
        raise Invalid("WRONG_SUBJECT", "subject", f"must be the id of the granted key, {key_id}")
    if known := step.state.keys[key_id]:
        if known.role is None:
            raise Conflict("ALREADY_REVOKED", "subject", f"this key was revoked at event {known.revoked_at}")
        raise Conflict("ALREADY_GRANTED", "subject", f"this key has the role {known.role}; use a new key")
    name = canonical_json(granted.name).decode()
    return [KeyRow(step.index, key_id, granted.key, granted.role, name, granted.operator, granted.host, step.index)]


def revoke(step: Step, revoked: p.KeyRevoked) -> list[Row]:
    state, subject, since = step.state, step.event.subject, revoked.distrust_from
    if since is not None:
        p.require_role(step.role, "admin", action="setting distrustFrom")
    key = state.keys[subject] or KeyRow(step.index, subject)
    if key.revoked_at is not None and (since is None or (key.distrust_from is not None and since >= key.distrust_from)):
        why = f"this key was revoked at event {key.revoked_at}; revoking it again needs an earlier distrustFrom"
        raise Conflict("ALREADY_REVOKED", "subject", why)
    if key.role == "admin" and state.holders["admin"] == {subject}:
        raise Conflict("LAST_ADMIN", "subject", "the last admin cannot be revoked; grant another admin first")
    revoked_at = step.index if key.revoked_at is None else key.revoked_at
    key = replace(
        key, log_index=step.index, revoked_at=revoked_at, revocation_reason=revoked.reason, distrust_from=since
    )
    return [key] if since is None else [key, *reruns.void_results(step, runner=subject, since=since)]


def vouch(step: Step, vouched: p.KeyVouched) -> list[Row]:
    if key := step.state.keys[step.event.subject]:
        if key.revoked_at is not None:
            raise Conflict("ALREADY_REVOKED", "subject", f"this key was revoked at event {key.revoked_at}")
        raise Conflict("ALREADY_GRANTED", "subject", f"this key has the role {key.role}, so it has a name")
    return [VouchRow(step.index, step.event.subject, canonical_json(vouched.name).decode(), vouched.url)]


def _unsupported(policy: str) -> Invalid:
    why = f"announces policy {policy!r}, which this version cannot start here; upgrade kiledger"
    return Invalid(UNSUPPORTED_POLICY, "predicate.policy", why)
