"""`kiledger runs`, `changes`, `reports` and `tables`."""

from itertools import islice
from pathlib import Path
from typing import Any, Final, get_args

import click

from cli import output
from cli.naming import log_size, run_digest, size_before
from cli.options import Target, at_option, ledger_options
from cli.output import counted, short
from cli.wording import describe_level, describe_standing
from ledger.limits import PAGE_ITEMS
from ledger.typed_durations import show_quantity
from projections import views
from projections.changes import ChangeType, describe_change
from projections.rules.evidence import LEVELS

_SCREENFUL: Final = 50

_cohort_option = click.option("--cohort", metavar="ID", help="A cohort's id or comparison key.")
_run_option = click.option("--run", metavar="RUN", help="Only this run's.")


@click.command()
@click.argument("words", nargs=-1)
@click.option("--level", type=click.Choice(LEVELS))
@click.option("--rank", type=click.IntRange(1), metavar="N")
@click.option("--contested/--no-contested", default=None)
@click.option("--status", metavar="STATUS", help="Such as passed.")
@click.option("--hardware", metavar="WORDS", help="Whole words, so B200 does not find a GB200.")
@click.option("--source", metavar="SLUG")
@click.option("--external-id", metavar="ID")
@click.option("--benchmark", metavar="NAME", help="The source's exact name for the problem.")
@click.option("--implementation", metavar="DIGEST")
@_cohort_option
@click.option("--sort", type=click.Choice(get_args(views.RunOrder)), help="[default: the order of ingestion]")
@click.option("--limit", type=click.IntRange(1), metavar="N", help="[default: 50; all with --digests or --json]")
@click.option("--digests", is_flag=True, help="Print only the digests, one a line, for a pipe.")
@at_option
@ledger_options
def runs(
    target: Target, words: tuple[str, ...], limit: int | None, digests: bool, at: str | None, **filters: Any
) -> None:
    """Find runs. Each of the WORDS must start a word of a run's title, ids, authors, project, workload or hardware."""
    client = target.connect()
    shown = limit or (None if digests or output.wants_json() else _SCREENFUL)
    page = min(shown + 1, PAGE_ITEMS) if shown else PAGE_ITEMS
    found = client.runs(q=" ".join(words) or None, at=log_size(at, client), limit=page, **filters)
    items = list(islice(found, shown))

    def for_people() -> None:
        if digests:
            output.write_bytes("".join(f"{run.digest}\n" for run in items).encode())
            return
        output.table(
            ["Run", ">Value", ">Rank", "Level", "Hardware", "Title"], map(_run_row, items), empty="No run matches."
        )
        if limit is None and next(found, None):
            output.note(f"These are the first {shown}. For more, give --limit.")

    output.result(views.Page(items), for_people)


@click.command()
@click.option("--since", default="0", metavar="SIZE|DATE", help="A log size, a time, or the start of a day (UTC).")
@click.option("--until", metavar="SIZE|DATE", help="A log size, a time, or the end of a day.  [default: now]")
@_run_option
@_cohort_option
@click.option("--type", "kind", type=click.Choice(get_args(ChangeType)))
@ledger_options
def changes(
    target: Target, since: str, until: str | None, run: str | None, cohort: str | None, kind: str | None
) -> None:
    """List each change in a run's level, dispute or standing, oldest first. It ends with the --since to use next."""
    client = target.connect()
    start, end = size_before(since, client), log_size(until, client, "--until")
    if end is not None and start > end:
        raise click.BadParameter("is after --until", param_hint="--since")
    page = client.changes(start, run=run and run_digest(run, client), cohort=cohort, type=kind, at=end)
    rows = (
        (
            each.index,
            each.recorded_at[:16].replace("T", " "),
            short(each.run),
            each.type,
            "; ".join(describe_change(each).values()),
        )
        for each in page.items
    )

    def for_people() -> None:
        output.table([">Index", "Recorded (UTC)", "Run", "Event", "Change"], rows, empty="No changes.")
        output.note(f"To go on from here: --since {page.size}")

    output.result(page, for_people)


@click.command()
@click.option("--state", type=click.Choice(get_args(views.ReportState)))
@_run_option
@ledger_options
def reports(target: Target, state: str | None, run: str | None) -> None:
    """List the reports, oldest first, with who closed each, when and why."""
    client = target.connect()
    items = list(client.reports(run=run and run_digest(run, client), state=state))
    names = {key.id: key.name or "the first admin" for key in client.granted_keys()}
    rows = (
        (each.index, short(each.event), short(each.run), each.state, _describe_report(each, names)) for each in items
    )
    output.result(
        views.Page(items), lambda: output.table([">Index", "Event", "Run", "State", "What"], rows, empty="No reports.")
    )


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@at_option
@ledger_options
def tables(target: Target, folder: Path, at: str | None) -> None:
    """Replay the log with every check of an audit, and write its runs, reruns, notes, histories and keys as CSV."""
    from kiledger.watch.tables import write_tables  # the other commands here need no database

    client = target.connect()
    with output.progress("Replaying") as advance:
        written = write_tables(client, folder, at=log_size(at, client), progress=advance)

    def for_people() -> None:
        output.say(f"Wrote {folder}, as the ledger stood at size {written.size:,}.")
        output.fields((name, counted(count, "row")) for name, count in written.rows.items())

    output.result(written, for_people)


def _run_row(run: views.RunView) -> tuple[object, ...]:
    value = show_quantity(run.primary.value, run.primary.unit) if run.primary else None
    failure = run.identity.status if run.has_failed else None
    level = filter(
        None, (describe_level(run.evidence.level, run.evidence.contested), failure, describe_standing(run.standing))
    )
    return (
        short(run.digest),
        value,
        run.rank,
        ", ".join(level),
        run.identity.hardware,
        run.identity.title or run.identity.name,
    )


def _describe_report(report: views.ReportView, names: dict[str, str]) -> str:
    said = "(redacted)" if report.redacted else f"{report.reason}: {report.detail}"
    if (closed := report.resolution) is None:
        return said
    when, why = closed.recorded_at[:16].replace("T", " "), f": {closed.note}" * bool(closed.note)
    return f"closed by {names.get(closed.signer, short(closed.signer))} at {when} UTC{why}. Reported as {said}"
