"""`kiledger attest`, `report` and `withdraw`: what any key may do."""

from collections.abc import Iterable
from typing import Any, get_args

import click
import msgspec

from cli import output
from cli.attesting import Finding, finding_of
from cli.measuring import choice_options, measured_runs, original_of, reading_of, refuse_without_from
from cli.naming import event_of_run, run_digest
from cli.options import duration_ns, fraction
from cli.signing import Planned, Signer, Skipped, record_all, signing_options
from cli.wording import describe_deviation
from kiledger.client.client import Submitted, new_nonce, notes_of
from kiledger.harness.reading import Choice
from ledger.durations import NS_PER_UNIT, UNIT_SLIP, show_quantity, suggests_wrong_unit, to_ns
from ledger.errors import Invalid, NotFound
from ledger.events import predicates as p
from ledger.files.source import InputFile
from ledger.manifests.comparison import Primary
from ledger.shapes import convert
from projections.views import AttestationView, ReportView

# What a harness file fills in, unless a flag has.
_FOUND = ("kind", "body", "observed_ns", "environment_summary")
_evidence_option = click.option("--evidence-url", metavar="URL", help="An https link to logs or code.")


@click.command()
@click.argument("run", required=False)
@click.option("--all", "every_run", is_flag=True, help="In place of RUN: every run that the --from file measures.")
@click.option("--kind", type=click.Choice(get_args(p.AttestationKind)), help="With --from, the file can decide.")
@click.option("--body", help="What you found, in up to 2,000 characters. With --from, the figures by default.")
@click.option("--from", "harness_file", metavar="FILE", help="Take the measurement from your harness's result file.")
@click.option("--observed", type=duration_ns, metavar="DURATION", help="What you measured, such as 198us.")
@click.option(
    "--environment",
    "--environment-summary",
    "environment_summary",
    metavar="TEXT",
    help="Where you measured it, in up to 200 characters.",
)
@click.option("--author", help="A name to show. It is marked as self-declared.")
@click.option("--artifact-digest", metavar="DIGEST", help="The digest of your result file.")
@click.option(
    "--tolerance",
    type=fraction,
    metavar="FRACTION",
    default=0.05,
    show_default=True,
    help="With --from and no --kind: how far off still counts as reproduced.",
)
@click.option("--dry-run", is_flag=True, help="Show what would be filed, and send nothing.")
@_evidence_option
@choice_options
@signing_options
def attest(
    signer: Signer,
    run: str | None,
    every_run: bool,
    harness_file: str | None,
    observed: int | None,
    tolerance: float,
    dry_run: bool,
    choice: Choice,
    **said: Any,
) -> None:
    """Sign a reproduction or a note on a run. It never changes the evidence level.

    Give --kind and --body, or a KernelBench, SOL-ExecBench, FlashInfer, GPU Mode or plain samples file as --from.
    """
    if every_run == bool(run) or (every_run and harness_file is None):
        raise click.UsageError("Give a RUN, or else --from FILE with --all.")
    if harness_file and (observed or said["artifact_digest"]):
        raise click.UsageError("--from supplies --observed and --artifact-digest; leave them out.")
    if run is None:
        _attest_to_all(signer, InputFile(harness_file or ""), choice, tolerance, said, dry_run=dry_run)
        return
    finding = None
    if harness_file is None:
        if said["kind"] is None or said["body"] is None:
            raise click.UsageError("Give --kind and --body, or a harness's result file as --from FILE.")
        refuse_without_from("tolerance")
        said["observed_ns"] = observed
        digest = run_digest(run, signer.client)
        if observed and signer.client:
            _warn_of_a_wrong_unit(observed, signer.client.run(digest).primary)
    else:
        original, file = original_of(run, signer.client), InputFile(harness_file)
        reading = reading_of(file, original, choice)
        finding = finding_of(reading, original, kind=said["kind"], tolerance=tolerance, where=file.name)
        for warning in finding.warnings:
            output.note(f"warning: {warning}")
        digest, said = original.run.digest, _filled_in(said, finding, file)
    predicate = p.AttestationFiled(nonce=new_nonce(), **said)
    if dry_run:
        _show_draft(predicate, digest, finding)
        return
    own = signer.client.attestations(digest, signer=signer.key.id) if signer.client else ()
    if submitted := _file_once(signer, predicate, digest, (each for each in own if not each.withdrawn)):
        _show_attestation(signer, submitted, predicate, finding)


@click.command()
@click.argument("run")
@click.option("--reason", required=True, type=click.Choice(get_args(p.ReportReason)))
@click.option("--detail", required=True, help="What is wrong, in up to 4,000 characters.")
@_evidence_option
@signing_options
def report(signer: Signer, run: str, **members: Any) -> None:
    """Report a problem with a run to the maintainers. Reports are public."""
    digest = run_digest(run, signer.client)
    reports = signer.client.reports(run=digest, state="open") if signer.client else ()
    own = (each for each in reports if each.signer == signer.key.id)
    if submitted := _file_once(signer, p.ReportFiled(nonce=new_nonce(), **members), digest, own):
        signer.show(submitted, "Report recorded.")


@click.command()
@click.argument("names", nargs=-1, required=True, metavar="[RUN] EVENT")
@signing_options
def withdraw(signer: Signer, names: tuple[str, ...]) -> None:
    """Withdraw your own attestation. It stays visible, flagged and not counted."""
    run, event = event_of_run(names, signer.client, p.AttestationFiled.TYPE)
    signer.record(p.AttestationWithdrawn(event=event, nonce=new_nonce()), run, "Attestation withdrawn.")


def _filled_in(said: dict[str, Any], finding: Finding, file: InputFile) -> dict[str, Any]:
    return (
        said
        | {name: getattr(finding, name) for name in _FOUND if said.get(name) is None}
        | {"artifact_digest": file.digest}
    )


def _attest_to_all(
    signer: Signer, file: InputFile, choice: Choice, tolerance: float, said: dict[str, Any], *, dry_run: bool
) -> None:
    client, planned, skipped = signer.connected("--all"), [], []
    # Withdrawn and erased ones count too, or a nightly job would bring them back.
    notes = [each for each in notes_of(client, signer.key.id) if each.type == p.AttestationFiled.TYPE]
    filed = {(each.run, each.said and _members(each.said)) for each in notes}
    for original, reading in measured_runs(file, client, choice):
        run = original.run.digest
        try:
            if isinstance(reading, str):
                raise Invalid("NO_ENTRY", file.name, reading)
            finding = finding_of(reading, original, kind=said["kind"], tolerance=tolerance, where=file.name)
        except Invalid as unfit:
            skipped.append(Skipped(run, unfit.why))
            continue
        note = p.AttestationFiled(**_filled_in(said, finding, file))
        if (run, _members(note)) in filed:
            skipped.append(Skipped(run, "this key has filed the same note"))
        elif (run, None) in filed:
            skipped.append(Skipped(run, "a maintainer erased a note by this key here; attest to this run by itself"))
        else:
            planned.append(Planned(run, note, f"{note.kind}: {note.body}"))
    if not planned and not skipped:
        raise NotFound("NO_ENTRY", file.name, "measures no run of this ledger")
    record_all(signer, "attestation", planned, skipped, dry_run=dry_run)


def _members(predicate: p.Predicate, source: object = None) -> tuple[object, ...]:
    """What it says, without what every predicate has. With a `source`, that one's members of the same names."""
    names = (name for name in predicate.__struct_fields__ if name not in p.Predicate.__struct_fields__)
    return tuple(getattr(source or predicate, name) for name in names)


def _file_once(
    signer: Signer, predicate: p.Predicate, run: str, standing: Iterable[AttestationView | ReportView]
) -> Submitted | None:
    """A CI job that runs twice should not say the same thing twice."""
    for earlier in standing:
        if signer.client and _members(predicate, earlier) == _members(predicate):
            return Submitted(signer.client.event(earlier.event)[1], new=False)
    return signer.send(predicate, run)


def _warn_of_a_wrong_unit(observed_ns: int, primary: Primary | None) -> None:
    if primary and primary.unit in NS_PER_UNIT and suggests_wrong_unit(observed_ns, to_ns(primary.value, primary.unit)):
        reported = show_quantity(primary.value, primary.unit)
        output.note(
            f"warning: the run reports {reported}, over {UNIT_SLIP} times off; if your unit is wrong, withdraw this"
        )


def _show_attestation(signer: Signer, submitted: Submitted, said: p.AttestationFiled, finding: Finding | None) -> None:
    headline = "Attestation recorded. It changes no level or rank."
    if finding is None:
        signer.show(submitted, headline)
    else:
        signer.show(submitted, headline, lambda: _print_figures(said, finding), **_figures(said, finding))


def _show_draft(said: p.AttestationFiled, run: str, finding: Finding | None) -> None:
    convert(msgspec.to_builtins(said), p.AttestationFiled, "predicate")  # refuse what the ledger would

    def for_people() -> None:
        output.say(f"Dry run: nothing was sent. This would be filed on {run}:")
        _print_figures(said, finding, ("note", said.body), ("author", said.author), ("evidence", said.evidence_url))

    output.result({"dryRun": True, "run": run, "body": said.body, **_figures(said, finding)}, for_people)


def _figures(said: p.AttestationFiled, finding: Finding | None) -> dict[str, Any]:
    return {
        "kind": said.kind,
        "observedNs": said.observed_ns,
        "reportedNs": finding.reported_ns if finding else None,
        "deviation": finding.deviation if finding else None,
        "environmentSummary": said.environment_summary,
        "artifactDigest": said.artifact_digest,
        "warnings": finding.warnings if finding else [],
    }


def _print_figures(said: p.AttestationFiled, finding: Finding | None, *more: tuple[str, object]) -> None:
    output.say()
    output.fields(
        [
            ("kind", said.kind),
            ("measured", said.observed_ns and f"{said.observed_ns:,} ns"),
            ("reported", finding and finding.reported_ns and f"{finding.reported_ns:,} ns"),
            ("deviation", describe_deviation(finding.deviation) if finding else None),
            ("environment", said.environment_summary),
            ("file", said.artifact_digest),
            *more,
        ]
    )
