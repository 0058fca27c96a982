"""The commands that any key may use: `attest`, `report` and `withdraw`."""

from typing import Any, get_args

import click
import msgspec

from cli import output
from cli.measuring import choice_options, original_of, refuse_without_from
from cli.naming import event_of_run
from cli.options import dry_run_option, duration_ns, fraction
from cli.signing import Planned, Signer, Skipped, record_all, signing_options
from cli.wording import describe_deviation
from kiledger.attest import Finding, filed_before, finding_of, measured_runs, plan_attestations
from kiledger.client.client import Submitted, new_nonce
from kiledger.harness.formats import reading_of
from kiledger.harness.reading import Choice
from kiledger.names import run_digest
from ledger.durations import NS_PER_UNIT, UNIT_SLIP, show_quantity, suggests_wrong_unit, to_ns
from ledger.events import predicates as p
from ledger.files.source import InputFile
from ledger.manifests.comparison import Primary
from ledger.shapes import convert

_evidence_option = click.option("--evidence-url", metavar="URL", help="An https link to logs or code.")


@click.command()
@click.argument("run", required=False)
@click.option("--all", "every_run", is_flag=True, help="In place of RUN, attest to every run that --from measures.")
@click.option("--kind", type=click.Choice(get_args(p.AttestationKind)), help="With --from, this is optional.")
@click.option("--body", help="What you found, in up to 2,000 characters. With --from, this is optional.")
@click.option("--from", "harness_file", metavar="FILE", help="Take the measurement from your harness's result file.")
@click.option("--observed", type=duration_ns, metavar="DURATION", help="What you measured, such as 198us.")
@click.option(
    "--environment", "--environment-summary", "environment_summary", help="Where you measured, in up to 200 characters."
)
@click.option("--author", help="A name to show. It is marked as self-declared.")
@click.option("--artifact-digest", metavar="DIGEST", help="The digest of your result file.")
@click.option(
    "--tolerance",
    type=fraction,
    metavar="FRACTION",
    default=0.05,
    show_default=True,
    help="With --from and no --kind: the largest deviation that counts as reproduced.",
)
@dry_run_option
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
        client, file = signer.connected("--all"), InputFile(harness_file or "")
        measured = measured_runs(file, client, choice)
        notes, skipped = plan_attestations(client, signer.key.id, file, measured, tolerance=tolerance, given=said)
        planned = [Planned(digest, note, f"{note.kind}: {note.body}") for digest, note in notes.items()]
        record_all(signer, "attestation", planned, [Skipped(*each) for each in skipped.items()], dry_run=dry_run)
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
        digest, said = original.run.digest, finding.members(file, said)
    predicate = p.AttestationFiled(nonce=new_nonce(), **said)
    if dry_run:
        _show_draft(predicate, digest, finding)
    elif submitted := _file_once(signer, predicate, digest):
        figures = _figures(predicate, finding) if finding else {}
        headline = "Attestation recorded. It changes no level or rank."
        signer.show(submitted, headline, lambda: _print_figures(predicate, finding) if finding else None, **figures)


@click.command()
@click.argument("run")
@click.option("--reason", required=True, type=click.Choice(get_args(p.ReportReason)))
@click.option("--detail", required=True, help="What is wrong, in up to 4,000 characters.")
@_evidence_option
@signing_options
def report(signer: Signer, run: str, **members: Any) -> None:
    """Report a problem with a run to the maintainers. Reports are public."""
    if submitted := _file_once(signer, p.ReportFiled(nonce=new_nonce(), **members), run_digest(run, signer.client)):
        signer.show(submitted, "Report recorded.")


@click.command()
@click.argument("names", nargs=-1, required=True, metavar="[RUN] EVENT")
@signing_options
def withdraw(signer: Signer, names: tuple[str, ...]) -> None:
    """Withdraw your own attestation. It stays visible, marked as withdrawn, and is no longer counted."""
    run, event = event_of_run(names, signer.client, p.AttestationFiled.TYPE)
    signer.record(p.AttestationWithdrawn(event=event, nonce=new_nonce()), run, "Attestation withdrawn.")


def _file_once(signer: Signer, predicate: p.AttestationFiled | p.ReportFiled, run: str) -> Submitted | None:
    earlier = filed_before(signer.client, signer.key.id, run, predicate) if signer.client else None
    return earlier or signer.send(predicate, run)


def _warn_of_a_wrong_unit(observed_ns: int, primary: Primary | None) -> None:
    if primary and primary.unit in NS_PER_UNIT and suggests_wrong_unit(observed_ns, to_ns(primary.value, primary.unit)):
        reported = show_quantity(primary.value, primary.unit)
        advice = "if your unit is wrong, withdraw this attestation"
        output.note(f"warning: the run reports {reported}, which is over {UNIT_SLIP} times off your value; {advice}")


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
