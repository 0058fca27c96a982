"""Rules for attestations (notes) and reports. They change a run's counts, and nothing else about it."""

from ledger.errors import Conflict, Forbidden
from ledger.events import predicates as p
from projections.rows import MarkRow, ReportRow, Row
from projections.rules.step import Step


def attest(step: Step, _: object) -> list[Row]:
    latest = step.latest()
    return [step.touch(latest, attestations=latest.attestations + 1)]


def withdraw(step: Step, withdrawn: p.AttestationWithdrawn) -> list[Row]:
    latest, target = step.latest(), step.referent(withdrawn.event, p.AttestationFiled.TYPE)
    if target.signer != step.event.signer:
        raise Forbidden("NOT_AUTHOR", "predicate.event", "only the key that signed an attestation may withdraw it")
    marks = step.state.marks[target.index]
    if "withdrawn" in marks:
        raise Conflict("ALREADY_WITHDRAWN", "predicate.event", "this attestation is already withdrawn")
    counted = not marks
    return [
        step.touch(latest, attestations=latest.attestations - counted),
        MarkRow(step.index, target.index, "withdrawn"),
    ]


def report(step: Step, _: object) -> list[Row]:
    latest = step.latest()
    return [step.touch(latest, open_reports=latest.open_reports + 1), ReportRow(step.index, latest.run)]


def resolve(step: Step, resolved: p.ReportResolved) -> list[Row]:
    latest, target = step.latest(), step.referent(resolved.event, p.ReportFiled.TYPE)
    if set(step.state.marks[target.index]) - {"redacted"}:
        raise Conflict("ALREADY_RESOLVED", "predicate.event", "this report is already closed")
    return [
        step.touch(latest, open_reports=latest.open_reports - 1),
        MarkRow(step.index, target.index, resolved.outcome),
    ]


def redact(step: Step, redacted: p.ContentRedacted) -> list[Row]:
    latest, target = step.latest(), step.referent(redacted.event, *sorted(p.ERASABLE))
    marks = step.state.marks[target.index]
    if "redacted" in marks:
        raise Conflict("ALREADY_REDACTED", "predicate.event", "this event is already redacted")
    counted = target.type == p.AttestationFiled.TYPE and not marks
    return [
        step.touch(latest, attestations=latest.attestations - counted),
        MarkRow(step.index, target.index, "redacted"),
    ]
