"""Puts levels, verdicts, admins' acts and corrections into words. Nothing here decides anything."""

import json
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any, Final

import msgspec

from ledger.events import predicates as p
from ledger.events.statement import Event
from projections.rows import RerunRow, RunRow
from projections.rules import repeats
from projections.rules.evidence import AGAINST, confirmations, disputes, failures, has_failed_rerun, results
from projections.rules.verdicts import as_fraction

CAUSES: Final = {
    "ORIGINAL_NOT_STANDING": "the original was retracted or superseded by then",
    "PLATFORM_DIFFERS": "it ran on another platform",
    "INCOMPLETE_EVIDENCE": "the harness gave no usable result",
    "NOT_PASSED": "the kernel did not pass",
    "METRIC_DIFFERS": "it measured another metric",
    "OUTSIDE_TOLERANCE": "the value is outside the tolerance",
    "NOISY": "its repeats are too scattered to decide",
    "EARLIER_FAILURE": "the kernel failed an earlier rerun by this operator",
    "OUTWEIGHED": "this operator's earlier measurements outweigh it",
    "WITHIN_TOLERANCE": "the value is within the tolerance",
}
BLOCKS: Final = {
    "RUNNER_REVOKED": "its runner's key is revoked",
    "RUN_NOT_STANDING": "its run is retracted or superseded",
    "REQUEST_PREDATES_POLICY": "it was requested before the upgrade to policy v3",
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
    if has_failed_rerun(reruns):
        found.append(Reason("FAILED_RERUN", "It has no rank, because a rerun failed and no confirmation counts."))
    for row in results(reruns):
        if row.voided_at is not None:
            found.append(Reason("VOIDED", f"{_rerun(row)} {_voiding(row)}."))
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


def next_step(run: RunRow, current_level: str, *, stands: bool, reruns: Sequence[RerunRow] = ()) -> str | None:
    """What would raise the level, or None if nothing can."""
    if run.cohort is None or run.status != "passed" or not stands or current_level == "replicated":
        return None
    step = "One controlled rerun within its announced tolerance would make it verified."
    if current_level == "verified":
        step = "A second confirming rerun, by another operator on another host, would make it replicated."
    if any(row.repeats for row in reruns) and (barred := sorted({row.operator for row in failures(reruns)})):
        step += f" It cannot come from {' or '.join(barred)}, where the kernel failed, unless an admin voids that."
    return step


def explain_verdict(run: RunRow, result: RerunRow, reruns: Sequence[RerunRow], *, under_v3: bool) -> str:
    """Why a result got its verdict, and what would change that. It is meant to answer the kernel's author."""
    who, weighing = result.operator, None
    voidable = ", or an admin voids this one" if under_v3 else ""
    if result.repeats_ns and result.value is not None and result.cause != "PLATFORM_DIFFERS":
        weighing = repeats.weigh(run, result, reruns)
    why = _why_by_repeats(result, weighing) if weighing else _why_by_one_value(run, result)
    if result.voided_at is not None:
        return f"{why} It {_voiding(result)}, so it no longer counts."
    if result.verdict == "confirmed":
        if result not in confirmations(reruns):
            return f"{why} It no longer counts, because a later rerun by {who} failed or diverged."
        return f"{why} It counts until a later rerun by {who} fails or diverges{voidable}."
    if result.verdict == "failed" and under_v3:
        barred = f"Only an operator other than {who} can confirm the run."
        if result.repeats:
            barred = f"The run has no rank unless another operator's confirmation counts, and {who} cannot confirm it."
        return f"{why} {barred} If the failure was not the kernel's fault, an admin can void it."
    if result.verdict in AGAINST:
        if result not in disputes(reruns):
            return f"{why} A later result by {who} has taken its place."
        return f"{why} The run is contested until a later rerun by {who} confirms it{voidable}."
    return f"{why} {_REMEDIES.get(result.cause or '', 'A new rerun could still confirm the run.')}"


_REMEDIES: Final = {
    "NOISY": "A rerun with more repeats, or on a quieter machine, could decide.",
    "EARLIER_FAILURE": "Another operator could still confirm the run, or an admin could void that failure.",
    "OUTWEIGHED": "More repeats within the tolerance would tip that balance, and another operator starts afresh.",
    "ORIGINAL_NOT_STANDING": "A new rerun could confirm the run once an admin has reinstated it.",
    "PLATFORM_DIFFERS": "Only a rerun on the run's own platform can confirm or contest it.",
}


def _why_by_repeats(result: RerunRow, weighing: repeats.Weighing) -> str:
    band = f"±{weighing.tolerance * 100:g}% of the reported value"
    if weighing.tolerance != result.tolerance:
        band += " (the narrowest tolerance at which the run had been measured)"
    count = f"Of its {weighing.size} repeats, {weighing.within} lay within {band}"
    count += f", {weighing.slower} slower and {weighing.faster} faster." if weighing.within < weighing.size else "."
    pool = f"Of all {weighing.pool_size} values that {result.operator} had measured, {weighing.pool_within} lay within"
    match result.cause:
        case "OUTSIDE_TOLERANCE":
            return f"{count} A result diverges if {weighing.needed_to_diverge} lie outside on the same side."
        case "NOISY":
            needed = weighing.needed_to_diverge
            return f"{count} It takes more than half within to confirm, and {needed} on one side to diverge."
        case "EARLIER_FAILURE":
            return f"{count} But the kernel failed at {result.operator} in event {weighing.failures[0].completed_at}."
        case "OUTWEIGHED":
            return f"{count} {pool}, and it takes more than half."
        case "ORIGINAL_NOT_STANDING":
            return f"{count} But the run was retracted or superseded at the time."
    return f"{count} {pool}." if weighing.pool_size > weighing.size else count


def _why_by_one_value(run: RunRow, result: RerunRow) -> str:
    off = deviation(result.value, run.value)
    if result.verdict in ("confirmed", "diverged") and off is not None:
        return f"Its one value was {off:+z.2%} from the reported one, at a tolerance of ±{result.tolerance * 100:g}%."
    if result.verdict == "failed":
        return f"The kernel did not pass: the runner reported {result.status}."
    return f"It has this verdict because {CAUSES[result.cause or '']}."


def deviation(measured: float | Fraction | None, reported: float | Fraction | None) -> float | None:
    """(measured − reported) / reported, for display. Positive is slower."""
    if measured is None or not reported:
        return None
    ratio = as_fraction(measured) / as_fraction(reported) - 1
    return float(ratio) if abs(ratio) < 10**300 else None


def _voiding(row: RerunRow) -> str:
    return (
        f"was voided {'by an admin' if row.voided_singly else 'when its key was distrusted'} at event {row.voided_at}"
    )


def _rerun(row: RerunRow) -> str:
    return f"The rerun by {row.operator} on {row.host} (event {row.completed_at})"


def describe_act(event: Event, name_key: Callable[[str], str] = str) -> str | None:
    """What the event would do, for an admin to approve. None unless it changes a key, the rules or a verdict."""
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
        case p.RerunVoided(request=request, reason=reason):
            return f"void the rerun {request} of the run {event.subject}, because {quoted(reason)}"
        case p.LedgerRekeyed(log_key=log_key, reason=reason):
            return f"replace the {reason} log key with {log_key}, which every reader must then pin"
    return None


def corrected_members(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    return [name for name in {**before, **after} if before.get(name) != after.get(name)]


def describe_correction(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    """One line for each member of a manifest's metadata that differs."""

    def shown(value: object) -> str:
        return "nothing" if value is None else quoted(value)

    names = corrected_members(before, after)
    return [f"{name} {shown(before.get(name))} → {shown(after.get(name))}" for name in names]


def quoted(value: object) -> str:
    """Quote a name, so that it cannot be mistaken for the words around it."""
    return json.dumps(value, ensure_ascii=False)
