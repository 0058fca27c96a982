"""A run's page and its badge."""

from typing import Any, Final

from litestar import Response, get

from api.pages import plots
from api.pages.citation import cite, verdict_words
from api.pages.facts import RunFacts
from api.pages.handlers.parameters import Before
from api.pages.rendering import ASSET_HEADERS, render
from api.pages.site import PAGE_ITEMS, Context, Html, Site, show
from api.pages.sources import credits_of
from api.pages.timeline import timeline_of
from api.problems import AnyRequest
from api.routes.parameters import At, Name
from api.worker.service import service_of
from ledger.limits import SAFE_INTEGER
from ledger.times import now
from projections.changes import RunChange, describe_change, run_state
from projections.queries import browsing, histories, runs
from projections.queries.cards import cards_of
from projections.queries.reader import LedgerReader
from projections.views import RunView

_PLOTTED_NOTES: Final = 100


@get("/runs/{digest:str}")
async def run_page(
    request: AnyRequest, digest: Name, notes: Before = None, events: Before = None, at: At = None
) -> Html:

    def gather(reader: LedgerReader, site: Site) -> Context:
        run = runs.run_view(reader, digest)
        credits = credits_of(reader, {run.digest: run})
        replications, timeline = _replications(reader, run, notes), timeline_of(reader, run.digest, events)
        listed = [*replications["notes"], *(step.item for step in timeline.steps)]
        root = reader.log.root_at(reader.size)
        return {
            "run": run,
            "facts": RunFacts(reader, run),
            "credits": credits,
            "citation": cite(run, credits, origin=site.origin, root=root, url=site.url, accessed=now().date()),
            "since": _since(reader, run) if site.size < site.present_size else [],
            "siblings": cards_of(reader, [each.digest for each in run.siblings]),
            "timeline": timeline,
            "redactions": browsing.redactions(reader, [each.index for each in listed if each.redacted]),
            **replications,
        }

    return await show(request, "run.html", gather, at)


@get("/runs/{digest:str}/badge.svg")
async def badge(request: AnyRequest, digest: Name, at: At = None) -> Response[str]:
    service = service_of(request)
    run = await service.read(lambda reader: runs.run_view(reader, digest), at)
    image = render("badge.svg", {"run": run, "verdict": verdict_words(run), "at": at})
    # Image proxies keep what they may, and a badge must not outlive a retraction.
    return Response(image, media_type="image/svg+xml", headers={**ASSET_HEADERS, "Cache-Control": "no-cache"})


def _replications(reader: LedgerReader, run: RunView, before: int | None) -> Context:
    reruns = histories.run_rerun_page(reader, run.digest, SAFE_INTEGER, None).items[::-1]
    newest = browsing.newest_attestations(reader, run.digest, _PLOTTED_NOTES + 1)
    notes = newest if before is None else browsing.newest_attestations(reader, run.digest, PAGE_ITEMS + 1, before)
    return {
        "reruns": reruns[:PAGE_ITEMS],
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
    if len(present.state.corrections[then.digest]) > len(reader.state.corrections[then.digest]):
        said.append("its title or attribution corrected")
    return said


ROUTES: list[Any] = [run_page, badge]
