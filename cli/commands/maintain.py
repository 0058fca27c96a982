"""A maintainer's commands: `retract`, `supersede`, `reinstate`, `redact`, `reports`, `resolve` and `correct`."""

from typing import Any, get_args

import click

from cli import output
from cli.naming import event_of_run, key_id_of
from cli.options import Target, dry_run_option, ledger_options
from cli.output import counted, minute, short
from cli.signing import Planned, Signer, Skipped, record_all, signing_options
from kiledger.client.client import changed_metadata
from kiledger.names import find_manifest, run_digest
from ledger.errors import errors_within
from ledger.events import predicates as p
from ledger.files.source import InputFile
from ledger.manifests.fields import Metadata
from ledger.shapes import convert
from ledger.strict_json import check_values, parse_json
from projections import views

_reason_option = click.option("--reason", required=True, help="The reason, which is public and permanent.")


@click.command()
@click.argument("run")
@_reason_option
@signing_options
def retract(signer: Signer, run: str, reason: str) -> None:
    """Take a run out of the rankings. Its level and history stay. Needs the role maintainer."""
    signer.record(p.RunRetracted(reason=reason), run_digest(run, signer.client), "Run retracted.")


@click.command()
@click.argument("run")
@click.option("--by", required=True, metavar="RUN", help="The new run. It must not be retracted or superseded.")
@_reason_option
@signing_options
def supersede(signer: Signer, run: str, by: str, reason: str) -> None:
    """Replace a run with another in the rankings. Needs the role maintainer."""
    predicate = p.RunSuperseded(by=run_digest(by, signer.client), reason=reason)
    signer.record(predicate, run_digest(run, signer.client), "Run superseded.")


@click.command()
@click.argument("run")
@_reason_option
@signing_options
def reinstate(signer: Signer, run: str, reason: str) -> None:
    """Undo a run's retraction and supersession. Needs the role admin."""
    signer.record(p.RunReinstated(reason=reason), run_digest(run, signer.client), "Run reinstated.")


@click.command()
@click.argument("names", nargs=-1, metavar="[RUN] EVENT")
@click.option("--by-key", metavar="KEY", help="In place of EVENT, erase every note and report that this key filed.")
@click.option("--yes", is_flag=True, help="With --by-key: do not ask first.")
@_reason_option
@dry_run_option
@signing_options
def redact(signer: Signer, names: tuple[str, ...], by_key: str | None, yes: bool, reason: str, dry_run: bool) -> None:
    """Erase the text of an attestation or report permanently. All proofs stay valid. Needs the role maintainer.

    EVENT is an event id, its prefix or its index, as `history` shows them.
    """
    if bool(names) == bool(by_key):
        raise click.UsageError("Give an EVENT, or else --by-key KEY.")
    if by_key:
        client = signer.connected("--by-key")
        key_id = key_id_of(by_key, client)
        filed = [each for kind in sorted(p.ERASABLE) for each in client.events(type=kind, signer=key_id)]
        planned = [
            Planned(it.subject, p.ContentRedacted(event=it.event, reason=reason), f"erase event {it.index}, {it.type}")
            for it in filed
            if it.payload is not None
        ]
        output.note(f"{key_id} has {counted(len(planned), 'note or report', 'notes and reports')} to erase.")
        if planned and not (yes or dry_run):
            click.confirm("Erase them permanently?", abort=True, err=True)
        skipped = [Skipped(each.subject, "erased already") for each in filed if each.payload is None]
        record_all(signer, "redaction", planned, skipped, dry_run=dry_run)
        return
    run, event = event_of_run(names, signer.client, *sorted(p.ERASABLE))
    redaction = p.ContentRedacted(event=event, reason=reason)
    if dry_run:
        record_all(signer, "redaction", [Planned(run, redaction, f"erase {event}")], [], dry_run=True)
    else:
        signer.record(redaction, run, "Content erased.")
        if signer.client and any(each.event == event for each in signer.client.reports(run=run, state="open")):
            output.note(f"The report stays open. To close it: kiledger resolve {short(event)} --outcome dismissed")


@click.command()
@click.option("--state", type=click.Choice(get_args(views.ReportState)))
@click.option("--run", metavar="RUN", help="List only the reports on this run.")
@ledger_options
def reports(target: Target, state: str | None, run: str | None) -> None:
    """List the reports, oldest first, with who closed each, when and why."""
    client = target.connect()
    items = list(client.reports(run=run and run_digest(run, client), state=state))
    names = {key.id: key.name or "the first admin" for key in client.granted_keys()}
    rows = ((it.index, short(it.event), short(it.run), it.state, _describe_report(it, names)) for it in items)
    headings = [">Index", "Event", "Run", "State", "What"]
    output.result(views.Page(items), lambda: output.table(headings, rows, empty="No reports."))


def _describe_report(report: views.ReportView, names: dict[str, str]) -> str:
    said = "(redacted)" if report.redacted else f"{report.reason}: {report.detail}"
    if (closed := report.resolution) is None:
        return said
    when, why = minute(closed.recorded_at), f": {closed.note}" * bool(closed.note)
    return f"closed by {names.get(closed.signer, short(closed.signer))} at {when} UTC{why}. Reported as {said}"


@click.command()
@click.argument("names", nargs=-1, required=True, metavar="[RUN] EVENT")
@click.option("--outcome", required=True, type=click.Choice(get_args(p.ReportOutcome)))
@click.option("--note", help="What was done. This is public and permanent.")
@signing_options
def resolve(signer: Signer, names: tuple[str, ...], outcome: p.ReportOutcome, note: str | None) -> None:
    """Close a report. Needs the role maintainer."""
    run, event = event_of_run(names, signer.client, p.ReportFiled.TYPE)
    signer.record(p.ReportResolved(event=event, outcome=outcome, note=note), run, f"Report {outcome}.")


@click.command()
@click.argument("manifest", metavar="DIGEST")
@click.option("--title")
@click.option("--name")
@click.option("--description")
@click.option("--author", "authors", multiple=True, metavar="NAME|@GITHUB", help="Replace the authors. Repeatable.")
@click.option("--label", "labels", multiple=True, metavar="KEY=VALUE", help="Set a label; KEY= removes it. Repeatable.")
@click.option("--metadata", "metadata_file", metavar="FILE", help="Replace all metadata with this JSON file first.")
@_reason_option
@signing_options
def correct(
    signer: Signer,
    manifest: str,
    authors: tuple[str, ...],
    labels: tuple[str, ...],
    metadata_file: str | None,
    reason: str,
    **texts: str | None,
) -> None:
    """Correct a manifest's metadata. No digest, level or rank changes. Needs the role maintainer, and policy v2.

    DIGEST is a manifest's digest, or any name for a run. Omitted fields stay, and an empty value removes one.
    """
    shown = find_manifest(manifest, signer.client)
    start = shown.with_metadata(_metadata_in(InputFile(metadata_file))) if metadata_file else shown
    changes: dict[str, Any] = {name: text or None for name, text in texts.items() if text is not None}
    if authors:
        people = [{"github": each[1:]} if each[0] == "@" else {"name": each} for each in authors if each]
        changes["authors"] = people or None
    if labels:
        changes["labels"] = _with_labels(start.metadata.labels or {}, labels) or None
    metadata = changed_metadata(start, changes)
    if metadata == shown.metadata:
        if not (changes or metadata_file):
            raise click.UsageError("Give what to change, such as --title or --author.")
        output.result({"new": False, "digest": shown.digest}, "The metadata already says that; nothing was appended.")
        return
    signer.record(p.ManifestCorrected(metadata=metadata, reason=reason), shown.digest, "Metadata corrected.")


def _metadata_in(file: InputFile) -> Metadata:
    with errors_within(file.name):
        document = parse_json(file.text().encode(), "metadata")
        check_values([document], "metadata")
        return convert(document, Metadata, "metadata")


def _with_labels(labels: dict[str, str], given: tuple[str, ...]) -> dict[str, str]:
    if any("=" not in each for each in given):
        raise click.BadParameter("must be KEY=VALUE", param_hint="--label")
    changed = labels | dict(each.split("=", 1) for each in given)
    return {name: value for name, value in changed.items() if value or labels.get(name) == value}
