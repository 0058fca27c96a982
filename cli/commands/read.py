"""The commands that read a ledger: `runs`, `show`, `history`, `rank` and `changes`."""

from contextlib import suppress
from itertools import islice
from typing import Any, Final, get_args

import click
import msgspec

from cli import output
from cli.options import Target, at_option, ledger_options
from cli.output import counted, minute, short
from cli.wording import describe_event, describe_level, describe_standing, rerun_table
from kiledger.client.client import LedgerClient
from kiledger.names import log_size, run_digest, size_before
from ledger.durations import show_quantity
from ledger.errors import NotFound
from ledger.limits import PAGE_ITEMS
from ledger.manifests.comparison import Primary
from ledger.manifests.serving_comparison import show_per_accelerator
from projections import views
from projections.changes import ChangeType, RankingChange, describe_change
from projections.replications import referee_caveat
from projections.search_words import pasted_id

_SCREENFUL: Final = 50
_cohort_option = click.option("--cohort", metavar="ID", help="A cohort's id or comparison key.")


def _filter_options(command: Any) -> Any:
    """An option for each filter but `q`, which the arguments give."""
    for field in msgspec.structs.fields(views.RunFilter)[:0:-1]:
        (kind, about), name = get_args(field.type), field.name.replace("_", "-")
        flag = f"--{name}/--no-{name}" if kind == bool | None else f"--{name}"
        values = click.Choice(about.choices) if about.choices else click.IntRange(1) if kind == int | None else None
        command = click.option(flag, type=values, default=None, metavar=about.placeholder, help=about.help)(command)
    return command


@click.command()
@click.argument("words", nargs=-1)
@_filter_options
@click.option("--limit", type=click.IntRange(1), metavar="N", help="[default: 50; all with --digests or --json]")
@click.option("--digests", is_flag=True, help="Print only the digests, one per line.")
@at_option
@ledger_options
def runs(
    target: Target, words: tuple[str, ...], limit: int | None, digests: bool, at: str | None, **filters: Any
) -> None:
    """Find runs. Each of the WORDS must start a word of a run's title, ids, authors, project, workload or hardware."""
    client = target.connect()
    shown = limit or (None if digests or output.wants_json() else _SCREENFUL)
    page = min(shown + 1, PAGE_ITEMS) if shown else PAGE_ITEMS
    found = client.runs(q=" ".join(words) or None, at=log_size(at, client, "--at"), limit=page, **filters)
    items = list(islice(found, shown))

    def for_people() -> None:
        if digests:
            output.write_bytes("".join(f"{run.digest}\n" for run in items).encode())
            return
        headings = ["Run", ">Value", ">Rank", "Level", "Hardware", "Title"]
        output.table(headings, map(_run_row, items), empty="No run matches.")
        if limit is None and next(found, None):
            output.note(f"These are the first {shown}. For more, give --limit.")

    output.result(views.Page(items), for_people)


def _run_row(run: views.RunView) -> tuple[object, ...]:
    identity, failure = run.identity, run.identity.status if run.has_failed else None
    level = describe_level(run.evidence.level, run.evidence.contested, failure, describe_standing(run.standing))
    value, hardware = _value(run.primary), identity.hardware
    if run.serving:
        hardware = f"{run.serving.accelerators:,} × {hardware}"
        value = f"{value} ({share} each)" if (share := _share(run)) else value
    return short(run.digest), value, run.rank, level, hardware, identity.title or identity.name


def _share(run: views.RunView) -> str | None:
    primary, serving = run.primary, run.serving
    return show_per_accelerator(primary.value, primary.unit, serving.accelerators) if primary and serving else None


def _serving_fields(run: views.RunView) -> list[tuple[str, str | None]]:
    if not (serving := run.serving):
        return []
    return [
        ("accelerators", f"{serving.accelerators:,}" + (f", {share} each" if (share := _share(run)) else "")),
        ("stack", serving.stack),
        ("dtype", serving.dtype),
        ("serving cohort", serving.cohort_key),
    ]


def _value(primary: Primary | None) -> str | None:
    return show_quantity(primary.value, primary.unit) if primary else None


@click.command()
@click.argument("run")
@at_option
@ledger_options
def show(target: Target, run: str, at: str | None) -> None:
    """Show a run's measurement, evidence level and rank.

    RUN is a digest or its prefix, a file that holds the run, its URL, its KernelIndex id, or source/externalId.
    """
    client = target.connect()
    view = client.run(run_digest(run, client), log_size(at, client, "--at"))

    def for_people() -> None:
        identity, primary, source = view.identity, view.primary, view.source
        notes = counted(view.counts.attestations, "attestation")
        reports = counted(view.counts.open_reports, "open report")
        reruns = list(client.run_reruns(view.digest, view.at if at else None)) if view.counts.reruns else []
        output.say(identity.title or identity.name)
        output.fields(
            [
                ("digest", view.digest),
                ("measured", f"{_value(primary)} ({primary.metric}, {primary.statistic})" if primary else "nothing"),
                ("status", f"{identity.status}, observed {identity.observed_at[:10]} on {identity.hardware}"),
                *_serving_fields(view),
                ("standing", describe_standing(view.standing)),
                ("rank", _describe_rank(view)),
                ("evidence", describe_level(view.evidence.level, view.evidence.contested, referee_caveat(reruns))),
                *(("", f"- {reason.detail}") for reason in view.evidence.reasons),
                ("to raise it", view.evidence.next_step),
                ("community", f"{notes}, {reports} (these never change the level)"),
                ("source", "/".join(filter(None, (source.slug, source.external_id))) if source else None),
                ("comparison key", view.cohort.comparison_key if view.cohort else None),
                ("log size", f"{view.at:,}"),
            ]
        )
        if reruns:
            output.say()
            rerun_table(reruns, primary.unit if primary else None)
        if view.siblings:
            output.say()
            output.say("The same implementation and workload under other protocols, each with its own level:")
            output.table(["Run", ">Value", "Level", "Title"], map(_sibling_row, view.siblings))

    output.result(view, for_people)


def _sibling_row(sibling: views.Sibling) -> tuple[str | None, ...]:
    level = describe_level(sibling.level, sibling.contested, describe_standing(sibling.standing))
    return short(sibling.digest), _value(sibling.primary), level, sibling.title


def _describe_rank(view: views.RunView) -> str:
    if view.rank is None or view.cohort is None:
        return f"none ({', '.join(view.ineligible)})"
    return f"{view.rank} in a cohort of {view.cohort.size:,} ({view.cohort.profile.replace('_', '-')} comparison)"


@click.command()
@click.argument("run")
@at_option
@ledger_options
def history(target: Target, run: str, at: str | None) -> None:
    """List every event that touched a run, oldest first, with the level after each."""
    client = target.connect()
    items = list(client.history(run_digest(run, client), log_size(at, client, "--at")))
    rows = (
        (
            item.index,
            minute(item.recorded_at),
            short(item.event),
            f"{item.role} {short(item.signer)[:8]}",
            describe_level(item.level, item.contested),
            describe_event(item),
        )
        for item in items
    )
    headings = [">Index", "Recorded (UTC)", "Event", "Signer", "Level", "What"]
    output.result(views.Page(items), lambda: output.table(headings, rows))


@click.command()
@click.argument("run", metavar="RUN|COHORT")
@at_option
@click.option("--limit", type=click.IntRange(1), help="Show only this many runs.")
@click.option("--records", is_flag=True, help="Show the runs that were the best so far when they were observed.")
@click.option("--since", metavar="SIZE|DATE", help="Also list the events that have changed the ranking since then.")
@ledger_options
def rank(target: Target, run: str, at: str | None, limit: int | None, records: bool, since: str | None) -> None:
    """Show the ranking of a run's cohort: the runs of the same workload, protocol, environment and metric.

    COHORT is a cohort's id or its comparison key.
    """
    client = target.connect()
    view, page = _run_or_cohort(run, client, log_size(at, client, "--at"), min(limit or 1000, 1000))
    unit = page.metric.rpartition(":")[2]

    def cells(run: Any) -> tuple[object, ...]:
        level = describe_level(run.level, run.contested)
        return show_quantity(run.value, unit), level, short(run.digest), run.title

    headings = [">Value", "Level", "Run", "Title"]
    if records:
        best = list(client.records(page.id, page.at))[:limit]
        rows = ((each.observed_at[:10], *cells(each)) for each in best)
        output.result(views.Page(best), lambda: output.table(["Observed", *headings], rows))
        return
    items = list(page.items)
    while page.next and (limit is None or len(items) < limit):
        page = client.cohort(page.id, cursor=page.next, limit=min(limit - len(items), 1000) if limit else 1000)
        items += page.items
    moves = None if since is None else _moves(client, view, page, size_before(since, client, "--since"))

    def for_people() -> None:
        title, marked = (view.identity.title or view.identity.name, view.digest) if view else ("", "")
        output.say(f"{title}: rank {_describe_rank(view)}" if view else f"Cohort {page.id}")
        ranked = ((f"{'▶ ' * (each.digest == marked)}{each.rank}", *cells(each)) for each in items)
        output.table([">Rank", *headings], ranked, empty="No run in this cohort is eligible.")
        if moves is not None:
            output.say()
            moved = map(_move_row, moves)
            output.table([">Index", "Event", "Run", "What changed"], moved, empty="No event changed the ranking.")

    own = {"run": view.digest, "rank": view.rank, "ineligible": view.ineligible} if view else {}
    cohort = msgspec.to_builtins(msgspec.structs.replace(page, items=items))
    output.result({**own, **cohort, **({} if moves is None else {"history": moves})}, for_people)


class _Move(RankingChange, frozen=True):
    """An event that changed the ranking, with the rank that the user's run had before and after it."""

    rank_before: int | None
    rank_after: int | None


def _run_or_cohort(
    name: str, client: LedgerClient, at: int | None, limit: int
) -> tuple[views.RunView | None, views.CohortPage]:
    try:
        view = client.run(run_digest(name, client), at)
    except NotFound:
        if (digits := pasted_id(name)) and "-" not in digits:
            with suppress(NotFound):
                return None, client.cohort(digits, at, limit=limit)
        raise
    if view.cohort is None:
        key = view.serving.cohort_key if view.serving else None
        advice = f"; `kiledger runs {short(key)} --sort fastest` lists its serving cohort" if key else ""
        raise NotFound("NO_COHORT", f"run {short(view.digest)}", f"is a ServingRun, and those are not ranked{advice}")
    return view, client.cohort(view.cohort.id, view.at, limit=limit)


def _moves(client: LedgerClient, view: views.RunView | None, cohort: views.CohortPage, since: int) -> list[_Move]:
    def rank_at(size: int) -> int | None:
        return client.run(view.digest, size).rank if view and size > view.index else None

    changes = client.cohort_history(cohort.id, since, cohort.at)
    return [
        _Move(**msgspec.structs.asdict(each), rank_before=rank_at(each.index), rank_after=rank_at(each.index + 1))
        for each in changes
    ]


def _move_row(move: _Move) -> tuple[object, ...]:
    before, after = (short(leader.digest) if leader else "none" for leader in (move.before, move.after))
    ranks = f"this run's rank {move.rank_before or 'none'} → {move.rank_after or 'none'}"
    said = [ranks] * (move.rank_before != move.rank_after)
    said += [f"leader {before} → {after}"] * (before != after)
    return move.index, move.type, short(move.run), "; ".join(said) or "other ranks only"


@click.command()
@click.option("--since", default="0", metavar="SIZE|DATE", help="A log size, a time, or the start of a day (UTC).")
@click.option("--until", metavar="SIZE|DATE", help="A log size, a time, or the end of a day.  [default: now]")
@click.option("--run", metavar="RUN", help="List only the changes to this run.")
@_cohort_option
@click.option("--type", "kind", type=click.Choice(get_args(ChangeType)))
@ledger_options
def changes(
    target: Target, since: str, until: str | None, run: str | None, cohort: str | None, kind: str | None
) -> None:
    """List changes of level, disputes, retractions and supersessions, oldest first, and the --since to use next."""
    client = target.connect()
    start, end = size_before(since, client, "--since"), log_size(until, client, "--until")
    if end is not None and start > end:
        raise click.BadParameter("is after --until", param_hint="--since")
    page = client.changes(start, run=run and run_digest(run, client), cohort=cohort, type=kind, at=end)
    rows = (
        (each.index, minute(each.recorded_at), short(each.run), each.type, "; ".join(describe_change(each).values()))
        for each in page.items
    )

    def for_people() -> None:
        output.table([">Index", "Recorded (UTC)", "Run", "Event", "Change"], rows, empty="No changes.")
        output.note(f"To go on from here: --since {page.size}")

    output.result(page, for_people)
