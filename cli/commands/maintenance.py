"""`kiledger retract`, `supersede`, `reinstate`, `redact` and `resolve`."""

from typing import get_args

import click

from cli.naming import event_of_run, run_digest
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
@_event_argument
@_reason_option
@signing_options
def redact(signer: Signer, names: tuple[str, ...], reason: str) -> None:
    """Erase the text of an attestation or report for good. All proofs still hold. Needs the role maintainer.

    EVENT is an event id, its prefix or its index, as `history` shows them.
    """
    run, event = event_of_run(names, signer.client, *sorted(p.ERASABLE))
    signer.record(p.ContentRedacted(event=event, reason=reason), run, "Content erased.")


@click.command()
@_event_argument
@click.option("--outcome", required=True, type=click.Choice(get_args(p.ReportOutcome)))
@click.option("--note", help="What was done. This is public and permanent.")
@signing_options
def resolve(signer: Signer, names: tuple[str, ...], outcome: p.ReportOutcome, note: str | None) -> None:
    """Close a report. Needs the role maintainer."""
    run, event = event_of_run(names, signer.client, p.ReportFiled.TYPE)
    signer.record(p.ReportResolved(event=event, outcome=outcome, note=note), run, f"Report {outcome}.")
