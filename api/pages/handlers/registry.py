"""The lists of reruns and reports, and the API reference."""

from typing import Annotated, get_args

from litestar import get
from litestar.params import QueryParameter

from api import openapi
from api.pages import reference
from api.pages.citation import credits_of
from api.pages.site import PAGE_ITEMS, Context, Html, Site, choice, show
from api.problems import AnyRequest
from api.routes.parameters import At, Cursor, Filter
from projections import views
from projections.queries import histories, lookups
from projections.queries.reader import LedgerReader, cards_of

# Litestar keeps the name `state` for itself.
State = Annotated[str | None, QueryParameter(name="state", max_length=100)]


@get("/reruns")
async def reruns_page(
    request: AnyRequest,
    wanted: State = None,
    runner: Filter = None,
    run: Filter = None,
    cursor: Cursor = None,
    at: At = None,
) -> Html:
    """With `run`, this lists all of that run's reruns and ignores the other filters."""
    states = get_args(views.RerunState)
    state = choice("state", wanted, states)

    def gather(reader: LedgerReader, _: Site) -> Context:
        if run:
            queue = histories.run_rerun_page(reader, run, PAGE_ITEMS, cursor)
        else:
            key_id = lookups.key(reader, runner).id if runner else None
            queue = histories.rerun_page(reader, PAGE_ITEMS, cursor, runner=key_id, state=state)
        return {"states": () if run else states, **_with_runs(reader, queue)}

    return await show(request, "reruns.html", gather, at)


@get("/reports")
async def reports_page(
    request: AnyRequest, wanted: State = None, run: Filter = None, cursor: Cursor = None, at: At = None
) -> Html:
    states = get_args(views.ReportState)
    state = choice("state", wanted, states)

    def gather(reader: LedgerReader, _: Site) -> Context:
        queue = histories.report_page(reader, PAGE_ITEMS, cursor, state=state, run=run or None)
        return {"states": states, **_with_runs(reader, queue)}

    return await show(request, "reports.html", gather, at)


@get("/docs")
async def reference_page(request: AnyRequest) -> Html:
    document = openapi.document(request.app)

    def gather(*_: object) -> Context:
        sections, schemas = reference.operations_by_tag(document), reference.schemas(document)
        return {"info": document["info"], "sections": sections, "schemas": schemas}

    return await show(request, "reference.html", gather)


def _with_runs(reader: LedgerReader, queue: views.Page[views.RerunView] | views.Page[views.ReportView]) -> Context:
    cards = cards_of(reader, {item.run for item in queue.items})
    return {"queue": queue, "cards": cards, "credits": credits_of(reader, cards)}
