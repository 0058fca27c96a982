"""`kiledger rerun`: planning, requesting, voiding and listing controlled reruns."""

import math
import os
from typing import get_args

import click

from cli import output
from cli.commands.results import check, submit
from cli.commands.runner import calibrate, work
from cli.measuring import environments_option, stated_or_probed
from cli.naming import event_of_run, key_id_of
from cli.options import Target, dry_run_option, expiry, fraction, ledger_options
from cli.output import counted
from cli.signing import Planned, Signer, Skipped, record_all, signing_options
from cli.wording import percent, rerun_table
from kiledger.client.client import Submitted, new_nonce
from kiledger.names import run_digest, run_digests
from kiledger.runner.job import fitting
from ledger.events import predicates as p
from ledger.files.source import STDIN
from projections import views
from projections.planning import describe_why, within_hours
from projections.rules.repeats import REPEATS


@click.group()
def rerun() -> None:
    """Controlled reruns: the only events that can raise an evidence level."""


@rerun.command()
@click.option("--runner", required=True, metavar="KEY", help="The runner's name, key id or key file.")
@environments_option
@click.option("--hours", type=click.FloatRange(0, min_open=True), metavar="H", help="Only as many as fit this time.")
@click.option("--with-source", is_flag=True, help="Only the runs whose code the ledger holds.")
@click.option("--digests", is_flag=True, help="Print only digests, for `kiledger rerun request -`.")
@ledger_options
def plan(
    target: Target, runner: str, environments: tuple[str, ...], hours: float | None, with_source: bool, digests: bool
) -> None:
    """List the runs that fit a runner's machine, the most telling first. Needs no key.

    Outliers come first, then contested runs, those that need a second operator, and leaders with a rival. Within each,
    the runs whose code is held come first. Times are those of this runner's earlier reruns, or else ten minutes.
    """
    machines, client = stated_or_probed(environments, os.environ), target.connect()
    offered = client.rerun_plan(key_id_of(runner, client))
    items = [each for each in fitting(client, offered, machines) if each.has_source or not with_source]
    items = list(within_hours(items, hours)) if hours else items

    def for_people() -> None:
        if digests:
            output.write_bytes("".join(f"{each.run}\n" for each in items).encode())
            return
        rows = (
            (output.short(e.run), "held" if e.has_source else "not held", f"{e.estimated_seconds:,}", describe_why(e))
            for e in items
        )
        output.table(["Run", "Code", ">Seconds", "Why"], rows, empty="No run that is worth a rerun fits this machine.")
        if not offered:
            return
        seconds = sum(each.estimated_seconds for each in items)
        time = f"{seconds / 3600:,.1f} hours" if seconds >= 3600 else counted(math.ceil(seconds / 60), "minute")
        output.note(f"{len(items):,} of the {len(offered):,} runs worth a rerun on any hardware, in about {time}.")

    output.result(views.Page(items), for_people)


@rerun.command()
@click.argument("runs", nargs=-1, required=True, metavar="RUN...")
@click.option("--runner", required=True, metavar="KEY", help="The runner's name, key id or key file.")
@click.option(
    "--tolerance",
    type=fraction,
    metavar="FRACTION",
    default=0.05,
    show_default=True,
    help="How far the result may differ, up to 0.25 or 25%.",
)
@click.option("--repeats", type=int, metavar="N", help="Under policy v3: an odd number from 5 to 25.  [default: 5]")
@click.option(
    "--expires", default="7d", show_default=True, metavar="WHEN", help="A span such as 90m, 12h or 7d, or a time."
)
@click.option("--again", is_flag=True, help="Also where the runner has an open request for the run already.")
@dry_run_option
@signing_options
def request(
    signer: Signer,
    runs: tuple[str, ...],
    runner: str,
    tolerance: float,
    repeats: int | None,
    expires: str,
    again: bool,
    dry_run: bool,
) -> None:
    """Announce reruns and their tolerance before they are measured. Needs the role maintainer.

    A RUN of - reads names from standard input, one a line, as `kiledger runs --digests` prints them. If a run is
    unknown, or the list is empty, nothing is requested.
    """
    client, expires_at = signer.client, expiry(expires, signer.time())
    if client and p.includes(client.ledger().policy, "v3"):
        repeats = REPEATS[0] if repeats is None else repeats
    elif client and repeats is not None:
        output.note("warning: --repeats needs policy v3, so this request is for one measurement")
        repeats = None
    elif not client and repeats is None:
        output.note("If the ledger is under policy v3, it will refuse this request unless you give --repeats.")
    asked = p.RerunRequested(
        runner=key_id_of(runner, client), tolerance=tolerance, repeats=repeats, expires_at=expires_at, nonce=new_nonce()
    )
    digests = run_digests(runs, client)
    queue = client.reruns(runner=asked.runner, state="open") if client and not again else ()
    waiting = {each.run: each.request for each in queue if not each.blocked}
    if len(runs) != 1 or STDIN in runs or dry_run:
        terms = f"rerun within {percent(tolerance)}{f' in {repeats} repeats' if repeats else ''}, by {expires_at}"
        planned = [Planned(run, asked, terms) for run in digests if run not in waiting]
        skipped = [Skipped(run, "the runner has an open request for it") for run in digests if run in waiting]
        record_all(signer, "rerun request", planned, skipped, dry_run=dry_run)
    elif client and digests[0] in waiting:
        output.note("The runner has an open request for this run. To add another, use --again.")
        signer.show(Submitted(client.event(waiting[digests[0]])[1], new=False), "")
    else:
        signer.record(asked, digests[0], f"Rerun requested, open until {expires_at}.")


@rerun.command()
@click.argument("names", nargs=-1, required=True, metavar="[RUN] REQUEST")
@click.option("--reason", required=True, help="Why. It stays in the log beside the result.")
@signing_options
def void(signer: Signer, names: tuple[str, ...], reason: str) -> None:
    """Void a request's result, or close the request if it has none. Needs the role admin, and policy v3.

    Both stay visible. A confirmation that the result took away does not come back. Under a quorum, use --sign-only,
    and have other admins run `kiledger approve`.
    """
    run, request_id = event_of_run(names, signer.reader(), p.RerunRequested.TYPE)
    signer.record(p.RerunVoided(request=request_id, reason=reason), run, "The rerun is voided.")


@rerun.command("list")
@click.argument("run", required=False)
@click.option("--runner", metavar="KEY", help="Only this runner's requests.")
@click.option("--state", type=click.Choice(get_args(views.RerunState)))
@ledger_options
def list_reruns(target: Target, run: str | None, runner: str | None, state: str | None) -> None:
    """List rerun requests and their verdicts, for one run or for all."""
    client = target.connect()
    key_id = key_id_of(runner, client) if runner else None
    found = client.run_reruns(run_digest(run, client)) if run else client.reruns(runner=key_id, state=state)
    items = [each for each in found if key_id in (None, each.runner) and state in (None, each.state)]
    output.result(views.Page(items), lambda: rerun_table(items))


for command in (work, calibrate, submit, check):
    rerun.add_command(command)
