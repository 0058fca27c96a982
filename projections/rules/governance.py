"""What policy v2 adds to the care of keys: the size of the quorum, a new log key, and bans."""

from msgspec.structs import replace

from keys.ed25519 import is_honest_key
from keys.errors import FormatError
from keys.note import VerifierKey
from ledger.errors import Conflict, Invalid
from ledger.events import predicates as p
from ledger.events.roles import require_role
from projections.rows import Row
from projections.rules import keyring
from projections.rules.approvals import guarded
from projections.rules.step import Step


@guarded
def set_quorum(step: Step, quorum: p.QuorumSet) -> list[Row]:
    step.require_own_subject()
    admins = len(step.state.holders["admin"])
    if quorum.admins > 1 and admins <= quorum.admins:
        why = f"needs {quorum.admins + 1} unrevoked admins, so that one is spare, and the ledger has {admins}"
        raise Conflict("TOO_FEW_ADMINS", "predicate.admins", why)
    return [replace(step.state.charter, log_index=step.index, quorum=quorum.admins)]


@guarded
def rekey(step: Step, rekeyed: p.LedgerRekeyed) -> list[Row]:
    step.require_own_subject()
    try:
        key = VerifierKey.parse(rekeyed.log_key)
    except FormatError as cause:
        raise Invalid("INVALID_KEY", "predicate.logKey", str(cause)) from None
    if str(key) != rekeyed.log_key or not is_honest_key(key.public):
        raise Invalid("INVALID_KEY", "predicate.logKey", "is not a key that Ed25519 key generation gives")
    if key.name != rekeyed.origin:
        raise Invalid("WRONG_ORIGIN", "predicate.logKey", f"must have this ledger's origin, {rekeyed.origin}")
    if rekeyed.log_key in step.state.log_keys:
        raise Conflict("LOG_KEY_REUSED", "predicate.logKey", "has been this log's key before; make a new one")
    return [replace(step.state.charter, log_index=step.index, log_key=rekeyed.log_key)]


def revoke(step: Step, revoked: p.KeyRevoked) -> list[Row]:
    signer, key = step.state.keys[step.event.signer], step.state.keys[step.event.subject]
    is_ban = revoked.reason == "abuse" and (key is None or key.role is None)
    if revoked.distrust_from is not None or not (is_ban or step.event.subject == step.event.signer):
        action = "this revocation (a maintainer may only ban a community key, with the reason abuse)"
        require_role(signer.role if signer else None, "admin", action=action)
    return _revoke_with_authority(step, revoked)


@guarded
def _revoke_with_authority(step: Step, revoked: p.KeyRevoked) -> list[Row]:
    quorum = step.state.charter.quorum
    if revoked.reason == "retired" and quorum > 1:
        admins = step.state.holders["admin"]
        if step.event.subject in admins and len(admins) - 1 <= quorum:
            why = f"would leave no spare admin for a quorum of {quorum}; grant another, or lower the quorum, first"
            raise Conflict("NO_SPARE_ADMIN", "subject", why)
    return keyring.revoke(step, revoked)
