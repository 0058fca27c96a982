"""Puts levels, verdicts, admins' acts and corrections into words. Nothing here decides anything."""

import json
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any, Final

import msgspec

from ledger.events import predicates as p
from ledger.events.statement import Event
from projections.rows import RerunRow, RunRow
from projections.rules.evidence import confirmations, disputes, results
from projections.rules.verdicts import as_fraction

CAUSES: Final = {
    "ORIGINAL_NOT_STANDING": "the original was retracted or superseded by then",
    "PLATFORM_DIFFERS": "it ran on another platform",
    "INCOMPLETE_EVIDENCE": "the harness gave no usable result",
    "NOT_PASSED": "the kernel did not pass",
    "METRIC_DIFFERS": "it measured another metric",
    "OUTSIDE_TOLERANCE": "the value is outside the tolerance",
    "WITHIN_TOLERANCE": "the value is within the tolerance",
}
BLOCKS: Final = {
    "RUNNER_REVOKED": "its runner's key is revoked",
    "RUN_NOT_STANDING": "its run is retracted or superseded",
}
_GAPS: Final = {
    "NO_WORKLOAD": "Its workload manifest was not in the ledger when it was ingested.",
    "NO_IMPLEMENTATION": "Its implementation manifest was not in the ledger when it was ingested.",
    "NO_SOURCE": "Its implementation names no repository and no source file.",
    "NO_RAW_EVIDENCE": "It has no raw samples and no logs.",
    "SERVING_RUN": "Serving runs are recorded as reported, and are not rerun.",
}


class Reason(msgspec.Struct, frozen=True):
    code: str
    detail: str


def reasons(run: RunRow, reruns: Sequence[RerunRow]) -> list[Reason]:
    """Why the run has its level, the most important reason first."""
    counted = confirmations(reruns)
    found = [Reason("CONFIRMED", f"{_rerun(row)} confirmed it.") for row in counted]
    found += [Reason("CONTESTED", f"{_rerun(row)} {row.verdict}.") for row in disputes(reruns)]
    for row in results(reruns):
        if row.voided_at is not None:
            why = f"was voided when its key was distrusted at event {row.voided_at}"
            found.append(Reason("VOIDED", f"{_rerun(row)} {why}."))
        elif row.verdict == "confirmed" and row not in counted:
            why = "no longer counts: a later one by that operator disagreed"
            found.append(Reason("WITHDRAWN", f"{_rerun(row)} {why}."))
    if counted:
        return found
    found += [Reason(code, _GAPS[code]) for code in run.gaps.split()]
    if not run.gaps:
        found.append(Reason("COMPLETE", "It was ingested with its workload, its source code and raw evidence."))
    if run.cohort:
        found.append(Reason("NO_CONFIRMATION", "No controlled rerun confirms it."))
    return found


def next_step(run: RunRow, current_level: str, *, stands: bool) -> str | None:
    """What would raise the level, or None if nothing can."""
    if run.cohort is None or run.status != "passed" or not stands or current_level == "replicated":
        return None
    if current_level == "verified":
        return "A second confirming rerun, by another operator on another host, would make it replicated."
    return "One controlled rerun within its announced tolerance would make it verified."


def deviation(measured: float | Fraction | None, reported: float | Fraction | None) -> float | None:
    """(measured − reported) / reported, for display. Positive is slower."""
    if measured is None or not reported:
        return None
    ratio = as_fraction(measured) / as_fraction(reported) - 1
    return float(ratio) if abs(ratio) < 10**300 else None


def _rerun(row: RerunRow) -> str:
    return f"The rerun by {row.operator} on {row.host} (event {row.completed_at})"


def describe_act(event: Event, name_key: Callable[[str], str] = str) -> str | None:
    """What the event would do, for an admin to approve. None unless it changes a key or how the ledger is run."""
    match event.predicate:
        case p.KeyGranted() as grant:
            place = f", run by {grant.operator} on {grant.host}" if grant.operator else ""
            return f"grant the role {grant.role} to the key {event.subject}{place}, named {quoted(grant.name)}"
        case p.KeyRevoked(reason=reason, distrust_from=since):
            voiding = "" if since is None else f", and void its rerun results from event {since} on"
            return f"revoke the key {name_key(event.subject)} as {reason}{voiding}"
        case p.KeyVouched(name=name):
            return f"vouch for the key {event.subject} as {quoted(name)}"
        case p.QuorumSet(admins=admins):
            return f"set the quorum to {admins} admin{'s' * (admins != 1)}"
        case p.ActApproved(expires_at=expires_at):
            return f"approve the act {event.subject} until {expires_at}"
        case p.LedgerUpgraded(policy=policy):
            return f"upgrade the ledger to policy {policy}"
        case p.LedgerRekeyed(log_key=log_key, reason=reason):
            return f"replace the {reason} log key with {log_key}, which every reader must then pin"
    return None


def describe_correction(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    """One line for each member of a manifest's metadata that differs."""

    def shown(value: object) -> str:
        return "nothing" if value is None else quoted(value)

    names = (name for name in {**before, **after} if before.get(name) != after.get(name))
    return [f"{name} {shown(before.get(name))} → {shown(after.get(name))}" for name in names]


def quoted(value: object) -> str:
    """Quote a name, so that it cannot be mistaken for the words around it."""
    return json.dumps(value, ensure_ascii=False)
