"""The quorum: which acts need more than one admin, and whose approvals count."""

from datetime import datetime, timedelta
from typing import Any, Final

from ledger.errors import Conflict, Forbidden, Invalid
from ledger.events import predicates as p
from ledger.events.statement import Event
from projections.rows import ApprovalRow, Row
from projections.rules.definition import Rule
from projections.rules.reruns import has_expired
from projections.rules.step import Step
from projections.state import State

LONGEST_APPROVAL: Final = timedelta(days=7)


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
    return isinstance(event.predicate, p.QuorumSet | p.LedgerRekeyed | p.LedgerUpgraded)


def approvers(state: State, act: str, *, signer: str, index: int, recorded_at: datetime) -> list[str]:
    """The admins, other than its signer, whose approvals count for an act at that place in the log."""

    def counts(row: ApprovalRow) -> bool:
        key = state.keys[row.admin]
        is_unrevoked = key is not None and (key.revoked_at is None or key.revoked_at >= index)
        return row.admin != signer and is_unrevoked and not has_expired(row.expires_at, recorded_at)

    return list(dict.fromkeys(row.admin for row in state.approvals[act] if counts(row)))


def guarded(rule: Rule) -> Rule:
    """The same rule, which first demands the quorum where the event is a guarded act. Only admins sign those."""

    def with_quorum(step: Step, predicate: Any) -> list[Row]:
        state, event = step.state, step.event
        if is_guarded(state, event):
            needed = min(state.charter.quorum, len(state.holders["admin"]))
            found = 1 + len(
                approvers(state, event.id, signer=event.signer, index=step.index, recorded_at=step.recorded_at)
            )
            if found < needed:
                why = (
                    f"needs {needed} admins and has {found}, its signer included. Have other admins run `kiledger "
                    "approve FILE` on the file that --sign-only writes, and then submit that same file"
                )
                raise Forbidden("QUORUM_NOT_MET", "this act", why)
        return rule(step, predicate)

    return with_quorum
