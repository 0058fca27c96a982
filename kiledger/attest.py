"""Turns a harness's result into an attestation: a signed note on a run that never changes its evidence level.

Only a complete, passing measurement can be called a reproduction. `notes_of` lists what a key has filed.
"""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import Any, Final

import msgspec

from kiledger.client.client import LedgerClient, Submitted
from kiledger.harness import kernelbench
from kiledger.harness.formats import (
    is_own_solution,
    read_result,
    reading_file,
    result_values,
    searches_for,
    with_variant,
)
from kiledger.harness.hardware import describe_hardware, other_hardware
from kiledger.harness.reading import INCOMPLETE, Choice, Original, Reading, listed
from kiledger.harness.results import measured_figure, reported_figure
from ledger.canonical import exact
from ledger.durations import format_quantity
from ledger.errors import Invalid, LedgerError, NotFound
from ledger.events.predicates import (
    ERASABLE,
    AttestationFiled,
    AttestationKind,
    AttestationWithdrawn,
    Predicate,
    ReportFiled,
)
from ledger.events.statement import read_predicate
from ledger.files.source import InputFile
from projections.explaining import deviation

_FROM_THE_FILE: Final = ("kind", "body", "observed_ns", "environment_summary")


class Finding(msgspec.Struct, frozen=True):
    """What a harness's result says about a run."""

    kind: AttestationKind
    body: str
    observed_ns: int | None
    environment_summary: str | None
    warnings: list[str]
    # These two are None if the measurement cannot be compared with the run's.
    reported_ns: int | None = None
    deviation: float | None = None

    def members(self, file: InputFile, given: dict[str, Any]) -> dict[str, Any]:
        """The members of the attestation. Those that the user has `given` replace what the file says."""
        found = {name: getattr(self, name) for name in _FROM_THE_FILE if given.get(name) is None}
        return given | found | {"artifact_digest": file.digest}


def finding_of(
    reading: Reading, original: Original, *, kind: AttestationKind | None, tolerance: float, where: str
) -> Finding:
    """Compare a reading with the run. If the user chose no `kind`, the comparison decides it."""
    warnings, platform = list(reading.caveats), original.platform
    others = other_hardware(reading.hardware, platform.hardware) if platform else []
    if platform and others:
        used = describe_hardware(platform.hardware)
        warnings.append(f"the hardware differs: {listed(others)}, but the run used {used}")
    elsewhere = bool(others) or reading.other_variant
    libraries = (f"{name} {version}" for name, version in sorted(reading.libraries.items()))
    summary = ", ".join([*reading.hardware, *libraries])[:200] or None
    # A repeated note is recognised by its body, so new wording here would make nightly jobs file every note again.
    solution = f", of {reading.solution}" if reading.solution else ""
    source = f"Read from {reading.format} ({reading.entry[:500]}){solution}."
    measured, reported = measured_figure(reading, original.spec), reported_figure(original.spec)
    if measured is None:
        # If the run itself reports the same failure, this one does not contradict it.
        contradicts = not elsewhere and reading.status not in (INCOMPLETE, original.spec.status)
        fitting: AttestationKind = "could_not_reproduce" if contradicts else "environment_note"
        if kind == "reproduced" or (kind is None and reading.status == INCOMPLETE):
            why = f"does not reproduce the run ({reading.status}): {reading.cause}; it can be filed as {fitting}"
            raise Invalid("NOT_A_REPRODUCTION", where, why)
        failure = f"{reading.status}: {reading.cause}"
        return Finding(kind or fitting, f"Status {failure}. {source}"[:2000], None, summary, [*warnings, failure])
    statistic, observed = measured
    body = f"Measured a {'time' if statistic == 'unspecified' else statistic} of {format_quantity(observed, 'ns')}"
    if reported is None or reported[0] != statistic:
        warnings.append(f"the file gives a {statistic}, which is not what the run reports, so they are not compared")
        return Finding(kind or "environment_note", f"{body}. {source}", observed, summary, warnings)
    value, off = reported[1], deviation(observed, reported[1])
    within = abs(observed - value) <= Fraction(exact(tolerance)) * value
    if kind == "reproduced" and not within:
        warnings.append(f"the value is more than {tolerance:.2%} from the reported one")
    kind = kind or ("environment_note" if elsewhere else "reproduced" if within else "could_not_reproduce")
    change = "n/a" if off is None else f"{off:+z.2%}"
    body += f" against the reported {format_quantity(round(value), 'ns')} ({change}). {source}"
    return Finding(kind, body, observed, summary, warnings, round(value), off)


def measured_runs(file: InputFile, client: LedgerClient, choice: Choice) -> Iterator[tuple[Original, Reading | str]]:
    """Each run that the file has an entry for, with the reading, or else why that is no measurement of this run."""
    with reading_file(file.name):
        searches = searches_for(values := result_values(text := file.text()))
    runs = {run.digest: run for search in searches for run in client.runs(**search) if run.cohort}
    manifests = client.manifests(
        list({*runs, *(each for run in runs.values() for each in run.identity.digests.values())})
    )
    manifests |= {each.digest: each for each in client.as_ingested([manifests[digest] for digest in runs])}
    for original in (Original.among(manifests, digest) for digest in runs):
        try:
            reading = with_variant(read_result(text, file.name, original, choice, values), file, original)
        except LedgerError as error:
            if error.code == "AMBIGUOUS_ENTRY":
                yield original, error.why
            elif error.code != "NO_ENTRY":
                raise
        else:
            yield original, _why_not_its_own(reading, original) or reading


def _why_not_its_own(reading: Reading, original: Original) -> str | None:
    if reading.other_variant or not (reading.format == kernelbench.BASELINE or is_own_solution(reading, original)):
        return "the file does not show that it timed this run's kernel; attest to the run by name if it did"
    if original.platform and other_hardware(reading.hardware, original.platform.hardware):
        return "the run used other hardware"
    return "the harness gave no usable result" if reading.status == INCOMPLETE else None


def plan_attestations(
    client: LedgerClient,
    key_id: str,
    file: InputFile,
    measured: Iterable[tuple[Original, Reading | str]],
    *,
    tolerance: float,
    given: dict[str, Any],
) -> tuple[dict[str, AttestationFiled], dict[str, str]]:
    """The attestations that a key should file and the reasons to skip the other runs, both by the run's digest.

    `measured` has each run that the file mentions, with its reading or the reason why it has none.
    """
    # Withdrawn and erased notes count as filed, or a nightly job would bring them back.
    notes = [each for each in notes_of(client, key_id) if each.type == AttestationFiled.TYPE]
    filed = {(each.run, each.said and _content(each.said)) for each in notes}
    planned, skipped = {}, {}
    for original, reading in measured:
        run = original.run.digest
        if isinstance(reading, str):
            skipped[run] = reading
            continue
        try:
            finding = finding_of(reading, original, kind=given.get("kind"), tolerance=tolerance, where=file.name)
        except Invalid as unfit:
            skipped[run] = unfit.why
            continue
        note = AttestationFiled(**finding.members(file, given))
        if (run, _content(note)) in filed:
            skipped[run] = "this key has already filed the same note"
        elif (run, None) in filed:
            skipped[run] = "a maintainer erased this key's note on the run; to file another, attest to that run alone"
        else:
            planned[run] = note
    if not planned and not skipped:
        raise NotFound("NO_ENTRY", file.name, "has no measurement of any run in this ledger")
    return planned, skipped


def filed_before(client: LedgerClient, key_id: str, run: str, new: AttestationFiled | ReportFiled) -> Submitted | None:
    """The key's standing attestation or open report that says the same, so that a CI job can safely run twice."""
    earlier: Iterable[Any]
    if isinstance(new, ReportFiled):
        earlier = (each for each in client.reports(run=run, state="open") if each.signer == key_id)
    else:
        earlier = (each for each in client.attestations(run, signer=key_id) if not each.withdrawn)
    same = next((each for each in earlier if _content(new, each) == _content(new)), None)
    return Submitted(client.event(same.event)[1], new=False) if same else None


def _content(predicate: Predicate, source: object = None) -> tuple[object, ...]:
    """The members that are particular to this type of predicate, read from `source` if there is one."""
    names = (name for name in predicate.__struct_fields__ if name not in Predicate.__struct_fields__)
    return tuple(getattr(source or predicate, name) for name in names)


class Note(msgspec.Struct, rename="camel", frozen=True):
    event: str
    index: int
    run: str
    type: str
    recorded_at: str
    withdrawn: bool
    # None if it was erased.
    said: Predicate | None


def notes_of(client: LedgerClient, key_id: str) -> list[Note]:
    """A key's attestations and reports, oldest first."""
    kinds = (*ERASABLE, AttestationWithdrawn.TYPE)
    events = sorted(
        (each for kind in kinds for each in client.events(type=kind, signer=key_id)), key=lambda each: each.index
    )
    said = {each.event: read_predicate(each.payload) for each in events if each.payload}
    withdrawn = {each.event for each in said.values() if isinstance(each, AttestationWithdrawn)}
    return [
        Note(e.event, e.index, e.subject, e.type, e.recorded_at, e.event in withdrawn, said.get(e.event))
        for e in events
        if e.type in ERASABLE
    ]
