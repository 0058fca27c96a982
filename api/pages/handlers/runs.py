"""A run's page, its badge, and its forms for a browser that cannot sign."""

from typing import Any, Final, get_args
from urllib.parse import parse_qsl

from litestar import Response, get, post

from api.pages import commands, plots
from api.pages.citation import cite, verdict_words
from api.pages.facts import RunFacts
from api.pages.handlers.parameters import Before, choice
from api.pages.rendering import ASSET_HEADERS, render
from api.pages.site import PAGE_ITEMS, Context, Html, Site, show
from api.pages.sources import credits_of
from api.problems import AnyRequest
from api.routes.parameters import At, Name
from api.worker.bodies import Body
from api.worker.service import service_of
from ledger.events.predicates import AttestationKind, ReportReason
from ledger.limits import KIB, SAFE_INTEGER
from ledger.times import now
from projections.queries import browsing, histories, runs
from projections.queries.reader import LedgerReader
from projections.views import RunView

_PLOTTED_NOTES: Final = 100
_FORM_BYTES: Final = 96 * KIB


@get("/runs/{digest:str}")
async def run_page(
    request: AnyRequest, digest: Name, notes: Before = None, events: Before = None, at: At = None
) -> Html:

    def gather(reader: LedgerReader, site: Site) -> Context:
        run = runs.run_view(reader, digest)
        credits = credits_of(reader, {run.digest: run})
        replications, timeline = _replications(reader, run, notes), _timeline(reader, run, events)
        listed = [*replications["notes"], *(item for item, _ in timeline["timeline"])]
        return {
            "run": run,
            "facts": RunFacts(reader, run),
            "credits": credits,
            "citation": cite(run, credits, origin=site.origin, url=site.url, accessed=now().date()),
            "kinds": get_args(AttestationKind),
            "reasons": get_args(ReportReason),
            "redactions": browsing.redactions(reader, [each.index for each in listed if each.redacted]),
            **replications,
            **timeline,
        }

    return await show(request, "run.html", gather, at)


@get("/runs/{digest:str}/badge.svg")
async def badge(request: AnyRequest, digest: Name, at: At = None) -> Response[str]:
    service = service_of(request)
    run = await service.read(lambda reader: runs.run_view(reader, digest), at)
    image = render("badge.svg", {"run": run, "verdict": verdict_words(run)})
    # Image proxies keep what they may, and a badge must not outlive a retraction.
    return Response(image, media_type="image/svg+xml", headers={**ASSET_HEADERS, "Cache-Control": "no-cache"})


@post("/runs/{digest:str}/command", status_code=200)
async def command_page(request: AnyRequest, digest: Name) -> Html:
    """Changes nothing. It is a POST to keep an unpublished note out of URLs."""
    service = service_of(request)
    with Body(service.bulk_bodies) as body:
        data = await body.read(request.scope, request.receive, limit=_FORM_BYTES, code="BODY_TOO_LARGE")
    form = dict(parse_qsl(data.decode(errors="replace")))
    verb = choice("verb", form.get("verb"), commands.FLAGS) or "attest"

    def gather(reader: LedgerReader, site: Site) -> Context:
        run = runs.run_view(reader, digest)
        url = "URL-OF-A-WRITABLE-NODE" if site.read_only else site.url
        command = commands.command_for(verb, run.digest, form, url=url, log_key=site.log_key)
        return {"run": run, "command": command, "credits": credits_of(reader, {run.digest: run})}

    return await show(request, "command.html", gather)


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


def _timeline(reader: LedgerReader, run: RunView, before: int | None) -> Context:
    """Each event is paired with the one before it, to show what it changed."""
    items = browsing.newest_history(reader, run.digest, PAGE_ITEMS + 1, before)
    return {
        "timeline": list(zip(items[:PAGE_ITEMS], [*items[1:], None], strict=False)),
        "older_events": items[PAGE_ITEMS - 1].index if len(items) > PAGE_ITEMS else None,
    }


ROUTES: list[Any] = [run_page, badge, command_page]
