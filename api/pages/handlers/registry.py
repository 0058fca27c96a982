"""The lists of reruns and reports, and the API reference."""

import asyncio
from typing import Annotated, get_args

from litestar import get
from litestar.params import QueryParameter

from api import openapi
from api.pages import reference
from api.pages.citation import credits_of
from api.pages.site import PAGE_ITEMS, Context, Html, Site, choice, show
from api.pages.source_code import STORE_PATIENCE_S
from api.problems import AnyRequest
from api.routes.artifacts import plan_with_held
from api.routes.parameters import At, Cursor, Filter
from api.worker.service import Service, service_of
from ledger.errors import Invalid, Unavailable
from projections import views
from projections.planning import most_telling_first
from projections.queries import histories, lookups
from projections.queries.plan import planned_reruns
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
    plan = [] if run or state or cursor or at else await _plan(service_of(request), runner)

    def gather(reader: LedgerReader, _: Site) -> Context:
        if run:
            queue = histories.run_rerun_page(reader, run, PAGE_ITEMS, cursor)
        else:
            key_id = lookups.key(reader, runner).id if runner else None
            queue = histories.rerun_page(reader, PAGE_ITEMS, cursor, runner=key_id, state=state)
        shown = plan[:PAGE_ITEMS]
        planned = {"plan": shown, "planned": len(plan), "plan_cards": cards_of(reader, [each.run for each in shown])}
        return {"states": () if run else states, **planned, **_with_runs(reader, queue)}

    return await show(request, "reruns.html", gather, at)


async def _plan(service: Service, runner: str | None) -> list[views.PlannedRerun]:
    try:
        planned = await service.readers.search(lambda reader: planned_reruns(reader, runner))
    except Invalid:  # the key is no runner's
        return []
    try:
        async with asyncio.timeout(STORE_PATIENCE_S):
            return await plan_with_held(service, planned)
    except (TimeoutError, Unavailable):  # without the store, published code is taken to be held
        return most_telling_first(planned)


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
