"""Admission and projection: the one function through which every event passes, live or replayed."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Final

from ledger.errors import Conflict, Forbidden, Invalid, NeedsUpgrade
from ledger.events import predicates as p
from ledger.events.roles import require_role
from ledger.events.statement import Event
from projections.rows import MarkRow, Row
from projections.rules.definition import Policy
from projections.rules.step import Step
from projections.rules.v1 import V1
from projections.rules.v2 import V2
from projections.state import State

CLOCK_SKEW: Final = timedelta(minutes=10)
POLICIES: Final = {policy.name: policy for policy in (V1, V2)}


def in_force(state: State) -> Policy:
    if (name := state.policy) not in POLICIES:  # a later version upgraded the database under this one
        raise NeedsUpgrade("UPGRADE_REQUIRED", "the ledger", f"is under policy {name}; upgrade kiledger")
    return POLICIES[name]


def decide(state: State, event: Event, index: int, recorded_at: datetime) -> list[Row]:
    """The rows that the event adds, or a `Refusal`. Changes nothing: `State.record` does."""
    if (index == 0) != (event.type == p.LedgerCreated.TYPE):
        raise Conflict("GENESIS_ONLY", "predicateType", "ledger.created is the first event, and only the first")
    policy = in_force(state)
    if event.type not in policy.events:
        why = f"policy {policy.name} has no event {event.type}; an admin must run `kiledger upgrade` first"
        raise Invalid("TYPE_NOT_IN_FORCE", "predicateType", why)
    key = state.keys[event.signer]
    if key and key.revoked_at is not None:
        raise Forbidden("KEY_REVOKED", "predicate.publicKey", f"this key was revoked at event {key.revoked_at}")
    if needed := policy.required_role(event.type, signer=event.signer, subject=event.subject):
        require_role(key.role if key else None, needed, action=event.type)
    if event.issued_at and datetime.fromisoformat(event.issued_at) - recorded_at > CLOCK_SKEW:
        why = "is over 10 minutes ahead of the ledger's time; check the signer's clock"
        raise Invalid("ISSUED_IN_FUTURE", "predicate.issuedAt", why)
    _, rule = policy.events[event.type]
    return rule(Step(state, event, index, recorded_at), event.predicate)


def erased_by(event: Event, rows: Iterable[Row]) -> int | None:
    """The index of the payload that an admitted event erases."""
    if event.type != p.ContentRedacted.TYPE:
        return None
    return next(row.target for row in rows if isinstance(row, MarkRow))
