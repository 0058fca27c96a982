"""`kiledger show`, `history` and `rank`."""

from collections.abc import Sequence

import click
import msgspec

from cli import output
from cli.naming import log_size, run_digest
from cli.options import Target, ledger_options
from cli.output import counted, short
from cli.wording import describe_event, describe_level, describe_standing, rerun_table
from ledger.durations import format_quantity
from ledger.errors import NotFound
from projections import views

_at_option = click.option(
    "--at", metavar="SIZE|DATE", help="As it stood at a log size, a time, or the end of a day (UTC)."
)


@click.command()
@click.argument("run")
@_at_option
@ledger_options
def show(target: Target, run: str, at: str | None) -> None:
    """Show a run's measurement, evidence level and rank.

    RUN is a digest or its prefix, a file that holds the run, or source/externalId.
    """
    client = target.connect()
    view = client.run(run_digest(run, client), log_size(at, client))

    def for_people() -> None:
        identity, primary, source = view.identity, view.primary, view.source
        notes, reports = (
            counted(view.counts.attestations, "attestation"),
            counted(view.counts.open_reports, "open report"),
        )
        output.say(identity.title or identity.name)
        output.fields(
            [
                ("digest", view.digest),
                (
                    "measured",
                    f"{format_quantity(primary.value, primary.unit)} ({primary.metric}, {primary.statistic})"
                    if primary
                    else "nothing",
                ),
                ("status", f"{identity.status}, observed {identity.observed_at[:10]} on {identity.hardware}"),
                ("standing", describe_standing(view.standing)),
                ("rank", _describe_rank(view)),
                ("evidence", describe_level(view.evidence.level, view.evidence.contested)),
                *(("", f"- {reason.detail}") for reason in view.evidence.reasons),
                ("to raise it", view.evidence.next_step),
                ("community", f"{notes}, {reports} (these never change the level)"),
                ("source", "/".join(filter(None, (source.slug, source.external_id))) if source else None),
                ("comparison key", view.cohort.comparison_key if view.cohort else None),
                ("log size", f"{view.at:,}"),
            ]
        )
        if view.counts.reruns:
            output.say()
            rerun_table(client.run_reruns(view.digest, view.at if at else None), primary.unit if primary else None)
        if view.siblings:
            output.say()
            output.say("The same implementation and workload under other protocols, each with its own level:")
            output.table(["Run", ">Value", "Level", "Title"], map(_sibling_row, view.siblings))

    output.result(view, for_people)


@click.command()
@click.argument("run")
@_at_option
@ledger_options
def history(target: Target, run: str, at: str | None) -> None:
    """List every event that touched a run, oldest first, with the level after each."""
    client = target.connect()
    items = list(client.history(run_digest(run, client), log_size(at, client)))
    rows = (
        (
            item.index,
            item.recorded_at[:16].replace("T", " "),
            short(item.event),
            f"{item.role} {short(item.signer)[:8]}",
            describe_level(item.level, item.contested),
            describe_event(item),
        )
        for item in items
    )
    output.result(
        views.Page(items), lambda: output.table([">Index", "Recorded (UTC)", "Event", "Signer", "Level", "What"], rows)
    )


@click.command()
@click.argument("run")
@_at_option
@click.option("--limit", type=click.IntRange(1), help="Show only this many runs.")
@click.option("--records", is_flag=True, help="Show the runs that each set a record in their time.")
@ledger_options
def rank(target: Target, run: str, at: str | None, limit: int | None, records: bool) -> None:
    """Show the ranking of a run's cohort: the runs of the same workload, protocol, environment and metric."""
    client = target.connect()
    view = client.run(run_digest(run, client), log_size(at, client))
    if view.cohort is None:
        raise NotFound("NO_COHORT", f"run {short(view.digest)}", "is a ServingRun, and those are not ranked")
    unit = view.cohort.metric.rpartition(":")[2]
    if records:
        progression = list(client.records(view.cohort.id, view.at))[:limit]
        rows = (
            (each.observed_at[:10], format_quantity(each.value, unit), each.level, short(each.digest), each.title)
            for each in progression
        )
        output.result(
            views.Page(progression), lambda: output.table(["Observed", ">Value", "Level", "Run", "Title"], rows)
        )
        return
    page = client.cohort(view.cohort.id, view.at, limit=min(limit or 1000, 1000))
    items = list(page.items)
    while page.next and (limit is None or len(items) < limit):
        page = client.cohort(view.cohort.id, cursor=page.next, limit=min(limit - len(items), 1000) if limit else 1000)
        items += page.items

    def for_people() -> None:
        output.say(f"{view.identity.title or view.identity.name}: rank {_describe_rank(view)}")
        _ranking_table(items, view.digest, unit)

    cohort = msgspec.to_builtins(msgspec.structs.replace(page, items=items))
    output.result({"run": view.digest, "rank": view.rank, "ineligible": view.ineligible, **cohort}, for_people)


def _sibling_row(sibling: views.Sibling) -> tuple[str | None, ...]:
    value = format_quantity(sibling.primary.value, sibling.primary.unit) if sibling.primary else None
    level = filter(None, (describe_level(sibling.level, sibling.contested), describe_standing(sibling.standing)))
    return short(sibling.digest), value, ", ".join(level), sibling.title


def _ranking_table(items: Sequence[views.RankedRun], marked: str, unit: str) -> None:
    rows = (
        (
            f"{'▶ ' * (each.digest == marked)}{each.rank}",
            format_quantity(each.value, unit),
            each.level,
            short(each.digest),
            each.title,
        )
        for each in items
    )
    output.table([">Rank", ">Value", "Level", "Run", "Title"], rows, empty="No run in this cohort is eligible.")


def _describe_rank(view: views.RunView) -> str:
    if view.rank is None or view.cohort is None:
        return f"none ({', '.join(view.ineligible)})"
    return f"{view.rank} in a cohort of {view.cohort.size:,} ({view.cohort.profile.replace('_', '-')} comparison)"
