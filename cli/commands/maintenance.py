"""`kiledger retract`, `supersede`, `reinstate`, `redact` and `resolve`."""

from typing import get_args

import click

from cli import output
from cli.bulk import Planned, Skipped, record_all
from cli.naming import event_of_run, key_id_of, run_digest
from cli.options import dry_run_option
from cli.output import counted
from cli.signing import Signer, signing_options
from ledger.events import predicates as p

_reason_option = click.option("--reason", required=True, help="Why. This is public and permanent.")
_event_argument = click.argument("names", nargs=-1, required=True, metavar="[RUN] EVENT")


@click.command()
@click.argument("run")
@_reason_option
@signing_options
def retract(signer: Signer, run: str, reason: str) -> None:
    """Take a run out of the rankings. Its level and history stay. Needs the role maintainer."""
    signer.record(p.RunRetracted(reason=reason), run_digest(run, signer.client), "Run retracted.")


@click.command()
@click.argument("run")
@click.option("--by", required=True, metavar="RUN", help="The standing run that replaces it.")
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
@click.option("--by-key", metavar="KEY", help="In place of an event: every note and report that this key filed.")
@click.option("--yes", is_flag=True, help="With --by-key: do not ask first.")
@_reason_option
@dry_run_option
@signing_options
def redact(signer: Signer, names: tuple[str, ...], by_key: str | None, yes: bool, reason: str, dry_run: bool) -> None:
    """Erase the text of an attestation or report for good. All proofs still hold. Needs the role maintainer.

    EVENT is an event id, its prefix or its index, as `history` shows them.
    """
    if bool(names) == bool(by_key):
        raise click.UsageError("Give an EVENT, or else --by-key KEY.")
    if by_key:
        client = signer.connected("--by-key")
        key_id = key_id_of(by_key, client)
        filed = [each for kind in sorted(p.ERASABLE) for each in client.events(type=kind, signer=key_id)]
        planned = [
            Planned(
                each.subject,
                p.ContentRedacted(event=each.event, reason=reason),
                f"erase event {each.index}, {each.type}",
            )
            for each in filed
            if each.payload is not None
        ]
        output.note(f"{key_id} has {counted(len(planned), 'note or report', 'notes and reports')} to erase.")
        if planned and not (yes or dry_run):
            click.confirm("Erase them for good?", abort=True, err=True)
        skipped = [Skipped(each.subject, "erased already") for each in filed if each.payload is None]
        record_all(signer, "redaction", planned, skipped, dry_run=dry_run)
        return
    run, event = event_of_run(names, signer.client, *sorted(p.ERASABLE))
    redaction = p.ContentRedacted(event=event, reason=reason)
    if dry_run:
        record_all(signer, "redaction", [Planned(run, redaction, f"erase {event}")], [], dry_run=True)
    else:
        signer.record(redaction, run, "Content erased.")


@click.command()
@_event_argument
@click.option("--outcome", required=True, type=click.Choice(get_args(p.ReportOutcome)))
@click.option("--note", help="What was done. This is public and permanent.")
@signing_options
def resolve(signer: Signer, names: tuple[str, ...], outcome: p.ReportOutcome, note: str | None) -> None:
    """Close a report. Needs the role maintainer."""
    run, event = event_of_run(names, signer.client, p.ReportFiled.TYPE)
    signer.record(p.ReportResolved(event=event, outcome=outcome, note=note), run, f"Report {outcome}.")
