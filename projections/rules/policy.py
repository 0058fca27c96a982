"""Admission and projection: the one function through which every event passes, live or replayed."""

from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from typing import Any, Final

from ledger.errors import Conflict, Forbidden, Invalid
from ledger.events import predicates as p
from ledger.events.roles import require_role, required_role
from ledger.events.statement import Event
from projections.rows import ActRow, MarkRow, Row
from projections.rules import community, ingestion, keyring, reruns, standing
from projections.rules.step import Step
from projections.state import State

CLOCK_SKEW: Final = timedelta(minutes=10)

_RULES: Final[dict[str, Callable[[Step, Any], list[Row]]]] = {
    p.LedgerCreated.TYPE: keyring.create_ledger,
    p.LedgerUpgraded.TYPE: keyring.upgrade_ledger,
    p.KeyGranted.TYPE: keyring.grant,
    p.KeyRevoked.TYPE: keyring.revoke,
    p.ManifestIngested.TYPE: ingestion.ingest,
    p.SourceChecked.TYPE: ingestion.check_source,
    p.AttestationFiled.TYPE: community.attest,
    p.AttestationWithdrawn.TYPE: community.withdraw,
    p.ReportFiled.TYPE: community.report,
    p.ReportResolved.TYPE: community.resolve,
    p.ContentRedacted.TYPE: community.redact,
    p.RerunRequested.TYPE: reruns.request,
    p.RerunCompleted.TYPE: reruns.complete,
    p.RunRetracted.TYPE: standing.retract,
    p.RunSuperseded.TYPE: standing.supersede,
    p.RunReinstated.TYPE: standing.reinstate,
}


def decide(state: State, event: Event, index: int, recorded_at: datetime) -> list[Row]:
    """The rows that the event adds, or a `Refusal`. Changes nothing: `State.record` does."""
    if (index == 0) != (event.type == p.LedgerCreated.TYPE):
        raise Conflict("GENESIS_ONLY", "predicateType", "ledger.created is the first event, and only the first")
    key = state.keys[event.signer]
    if key and key.revoked_at is not None:
        raise Forbidden("KEY_REVOKED", "predicate.publicKey", f"this key was revoked at event {key.revoked_at}")
    needed = required_role(event.type, signer=event.signer, subject=event.subject)
    if needed:
        require_role(key.role if key else None, needed, action=event.type)
    if event.issued_at and datetime.fromisoformat(event.issued_at) - recorded_at > CLOCK_SKEW:
        why = "is over 10 minutes ahead of the ledger's time; check the signer's clock"
        raise Invalid("ISSUED_IN_FUTURE", "predicate.issuedAt", why)
    rows = _RULES[event.type](Step(state, event, index, recorded_at), event.predicate)
    if needed in ("maintainer", "admin"):
        rows.append(ActRow(index, event.signer))
    return rows


def erased_by(event: Event, rows: Iterable[Row]) -> int | None:
    """The index of the payload that an admitted event erases."""
    if event.type != p.ContentRedacted.TYPE:
        return None
    return next(row.target for row in rows if isinstance(row, MarkRow))
