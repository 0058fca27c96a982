"""The rules for admins, from policy v2 on: the quorum, approvals, bans, and replacing the log key.

A guarded act is an event that needs the approval of other admins, up to the quorum, before it is admitted.
"""

from datetime import datetime, timedelta
from typing import Any, Final

from msgspec.structs import replace

from keys.ed25519 import is_honest_key
from keys.errors import FormatError
from keys.note import VerifierKey
from ledger.errors import Conflict, Forbidden, Invalid
from ledger.events import predicates as p
from ledger.events.statement import Event
from projections.rows import ApprovalRow, Row
from projections.rules import keyring
from projections.rules.reruns import has_expired
from projections.rules.step import Rule, Step
from projections.state import State

LONGEST_APPROVAL: Final = timedelta(days=7)
OLDEST_ACT: Final = timedelta(days=7)


def approve(step: Step, approved: p.ActApproved) -> list[Row]:
    if act := step.state.events[step.event.subject]:
        raise Conflict("ALREADY_IN_LOG", "subject", f"this act is in the log already, as event {act.index}")
    if datetime.fromisoformat(approved.expires_at) - step.recorded_at > LONGEST_APPROVAL:
        raise Invalid("EXPIRES_TOO_LATE", "predicate.expiresAt", "may be at most 7 days after the ledger's time")
    return [ApprovalRow(step.index, step.event.subject, step.event.signer, approved.expires_at)]


def is_guarded(state: State, event: Event) -> bool:
    match event.predicate:
        case p.KeyGranted(role=role):
            return role in ("admin", "runner")
        case p.KeyRevoked(distrust_from=since):
            key = state.keys[event.subject]
            return since is not None or (key is not None and key.role == "admin" and key.id != event.signer)
    return isinstance(event.predicate, p.QuorumSet | p.LedgerRekeyed | p.LedgerUpgraded | p.RerunVoided)


def require_recent(step: Step) -> None:
    """A guarded act that was signed long ago may be sent by anyone who has its file, against its signer's wish."""
    event = step.event
    if is_guarded(step.state, event) and step.recorded_at - datetime.fromisoformat(event.issued_at or "") > OLDEST_ACT:
        raise Conflict("ACT_EXPIRED", "predicate.issuedAt", "is over 7 days ago; sign the act again")


def recent(rule: Rule) -> Rule:
    def if_recent(step: Step, predicate: Any) -> list[Row]:
        require_recent(step)
        return rule(step, predicate)

    return if_recent


def approvers(state: State, act: str, *, signer: str, index: int, recorded_at: datetime) -> list[str]:
    """The admins, other than its signer, whose approvals count for an act at that place in the log."""

    def counts(row: ApprovalRow) -> bool:
        key = state.keys[row.admin]
        is_unrevoked = key is not None and (key.revoked_at is None or key.revoked_at >= index)
        return row.admin != signer and is_unrevoked and not has_expired(row.expires_at, recorded_at)

    return list(dict.fromkeys(row.admin for row in state.approvals[act] if counts(row)))


def guarded(rule: Rule) -> Rule:
    """Wrap a rule so that it first requires the quorum, if `is_guarded` says so. Only admins sign guarded acts."""

    def with_quorum(step: Step, predicate: Any) -> list[Row]:
        state, event = step.state, step.event
        if is_guarded(state, event):
            needed = min(state.charter.quorum, len(state.holders["admin"]))
            others = approvers(state, event.id, signer=event.signer, index=step.index, recorded_at=step.recorded_at)
            found = 1 + len(others)
            if found < needed:
                why = f"needs {needed} admins and has {found}, its signer included"
                raise Forbidden("QUORUM_NOT_MET", "this act", why)
        return rule(step, predicate)

    return with_quorum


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
        raise Invalid("INVALID_KEY", "predicate.logKey", "is a weak or malformed Ed25519 key; generate a new one")
    if key.name != rekeyed.origin:
        raise Invalid("WRONG_ORIGIN", "predicate.logKey", f"must have this ledger's origin, {rekeyed.origin}")
    if rekeyed.log_key in step.state.log_keys:
        raise Conflict("LOG_KEY_REUSED", "predicate.logKey", "has been this log's key before; make a new one")
    return [replace(step.state.charter, log_index=step.index, log_key=rekeyed.log_key)]


def revoke(step: Step, revoked: p.KeyRevoked) -> list[Row]:
    key = step.state.keys[step.event.subject]
    is_ban = revoked.reason == "abuse" and (key is None or key.role is None)
    if revoked.distrust_from is not None or not (is_ban or step.event.subject == step.event.signer):
        action = "this revocation (a maintainer may only ban a community key, with the reason abuse)"
        p.require_role(step.role, "admin", action=action)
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
