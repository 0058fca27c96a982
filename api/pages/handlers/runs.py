"""A run's page, with its timeline and its badge."""

from collections.abc import Sequence
from typing import Final, NamedTuple

from litestar import Response, get

from api.pages import plots
from api.pages.assets import ASSET_HEADERS
from api.pages.citation import cite, credits_of, verdict_words
from api.pages.corrections import OWN, Correction, corrections_of, count_related, summarise
from api.pages.facts import RunFacts
from api.pages.rendering import render
from api.pages.site import PAGE_ITEMS, Before, Context, Html, Site, show
from api.pages.source_code import files_of
from api.problems import AnyRequest
from api.routes.parameters import At, Name
from api.worker.service import service_of
from ledger.events import predicates as p
from ledger.limits import SAFE_INTEGER
from ledger.times import now
from projections.changes import RunChange, describe_change, run_state
from projections.queries import artifacts, histories, lookups, runs
from projections.queries.reader import LedgerReader, cards_of
from projections.replications import referee_caveat, same_outputs
from projections.rules.evidence import LEVELS
from projections.views import HistoryItem, KeyView, RunView

_PLOTTED_NOTES: Final = 100
# The first page also lists this many older events that affect evidence or standing, so that notes cannot hide them.
_LANDMARKS: Final = 100


class Grant(NamedTuple):
    """A runner's key, with the admins who granted it."""

    runner: KeyView
    admin: KeyView
    approvers: list[KeyView]


class Step(NamedTuple):
    item: HistoryItem
    # The run's state before this event. The level is None for the ingestion.
    level: str | None
    contested: bool
    # This is set only if the event raised the level.
    grant: Grant | None


class Timeline(NamedTuple):
    # Newest first: the run's own events, and the corrections of the manifests that it names.
    entries: list[Step | Correction]
    # The next page continues below this index.
    older: int | None
    landmarks: list[Step | Correction]
    # The newest event of each type that affects evidence or standing.
    newest: dict[str, HistoryItem]


def timeline_of(reader: LedgerReader, run: str, before: int | None, corrections: Sequence[Correction]) -> Timeline:
    items = lookups.newest_history(reader, run, PAGE_ITEMS + 1, before)
    evidence = lookups.newest_history(reader, run, _LANDMARKS + 1, evidence=True)
    older = items[PAGE_ITEMS - 1].index if len(items) > PAGE_ITEMS else None
    starting_level = reader.run(run).starting_level

    def steps(newest_first: Sequence[HistoryItem], limit: int) -> list[Step]:
        earlier = [*((item.level, item.contested) for item in newest_first[1:]), (starting_level, False)]
        return [_step(reader, item, *state) for item, state in zip(newest_first[:limit], earlier, strict=False)]

    related = [each for each in corrections if each.role != OWN]
    entries = _between([*steps(items, PAGE_ITEMS), *related], older or 0, before or reader.size)
    landmarks = _between([*steps(evidence, _LANDMARKS), *related], 0, older) if older and not before else []
    return Timeline(entries, older, landmarks, {item.type: item for item in reversed(evidence)})


def _between(entries: Sequence[Step | Correction], start: int, end: int) -> list[Step | Correction]:
    """Those from the log index `start` up to `end`, newest first."""
    by_index = {each.item.index if isinstance(each, Step) else each.event.index: each for each in entries}
    return [by_index[index] for index in sorted(by_index, reverse=True) if start <= index < end]


def _step(reader: LedgerReader, item: HistoryItem, level: str, contested: bool) -> Step:
    if item.type == p.ManifestIngested.TYPE:
        return Step(item, None, False, None)
    rose = LEVELS.index(item.level) > LEVELS.index(level)
    return Step(item, level, contested, _grant(reader, item.signer) if rose else None)


def _grant(reader: LedgerReader, runner_id: str) -> Grant:
    runner = lookups.key(reader, runner_id)
    (event,) = lookups.events_at(reader, [runner.granted_at or 0])
    return Grant(runner, lookups.key(reader, event.signer), [lookups.key(reader, each) for each in event.approved_by])


@get("/runs/{digest:str}")
async def run_page(
    request: AnyRequest, digest: Name, notes: Before = None, events: Before = None, at: At = None
) -> Html:
    service = service_of(request)
    files = await files_of(service.artifacts, await service.read(lambda reader: artifacts.of_run(reader, digest), at))

    def gather(reader: LedgerReader, site: Site) -> Context:
        run = runs.run_view(reader, digest)
        credits = credits_of(reader, {run.digest: run})
        corrections = corrections_of(reader, run)
        replications, timeline = _replications(reader, run, notes), timeline_of(reader, run.digest, events, corrections)
        listed = [*replications["notes"], *(step.item for step in timeline.entries if isinstance(step, Step))]
        root = reader.log.root_at(reader.size)
        return {
            "run": run,
            "facts": RunFacts(reader, run),
            "files": files,
            "credits": credits,
            "citation": cite(run, credits, origin=site.origin, root=root, url=site.url, accessed=now().date()),
            "since": _since(reader, run) if site.size < site.present_size else [],
            "siblings": cards_of(reader, [each.digest for each in run.siblings]),
            "corrected": summarise(corrections),
            "related_corrections": count_related(reader, run),
            "timeline": timeline,
            "redactions": lookups.redactions(reader, [each.index for each in listed if each.redacted]),
            **replications,
        }

    return await show(request, "run.html", gather, at)


@get("/runs/{digest:str}/badge.svg")
async def badge(request: AnyRequest, digest: Name, at: At = None) -> Response[str]:
    service = service_of(request)
    run = await service.read(lambda reader: runs.run_view(reader, digest), at)
    image = render("badge.svg", {"run": run, "verdict": verdict_words(run), "at": at})
    # Image proxies cache whatever they are allowed to, and a cached badge would hide a retraction.
    return Response(image, media_type="image/svg+xml", headers={**ASSET_HEADERS, "Cache-Control": "no-cache"})


def _replications(reader: LedgerReader, run: RunView, before: int | None) -> Context:
    reruns = histories.run_rerun_page(reader, run.digest, SAFE_INTEGER, None).items[::-1]
    newest = lookups.newest_attestations(reader, run.digest, _PLOTTED_NOTES + 1)
    notes = newest if before is None else lookups.newest_attestations(reader, run.digest, PAGE_ITEMS + 1, before)
    return {
        "reruns": reruns[:PAGE_ITEMS],
        "referee_caveat": referee_caveat(reruns),
        "same_outputs": same_outputs(reruns),
        "notes": notes[:PAGE_ITEMS],
        "older_notes": notes[PAGE_ITEMS - 1].index if len(notes) > PAGE_ITEMS else None,
        "spread": plots.spread(run.primary, reruns, newest[:_PLOTTED_NOTES]),
        "plotted_notes": _PLOTTED_NOTES if len(newest) > _PLOTTED_NOTES else None,
        "results": {rerun.result_index: rerun for rerun in reruns},
    }


def _since(reader: LedgerReader, then: RunView) -> list[str]:
    """What has become of a run since the size at which a permalink shows it."""
    present = reader.at(reader.head.size)
    states = (run_state(each.latest(then.digest)) for each in (reader, present))
    said = list(describe_change(RunChange(then.digest, *states)).values())
    if (rank := runs.run_view(present, then.digest).rank) != then.rank:
        said.append(f"now rank {rank:,}" if rank else "no longer ranked")
    return said + [f"{each.what} corrected" for each in summarise(corrections_of(present, then, reader.size))]
