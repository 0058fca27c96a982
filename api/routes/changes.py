"""The feed of changes: as JSON for programs, and as Atom for feed readers."""

from typing import Annotated, Final

from litestar import Response, get
from litestar.params import QueryParameter

from api.pages.rendering import ASSET_HEADERS, render
from api.problems import AnyRequest
from api.public_url import public_url
from api.routes.parameters import DEFAULT_LIMIT, At, Cursor, Filter, Limit, Name
from api.worker.service import service_of
from ledger.limits import SAFE_INTEGER
from projections.changes import ChangePage, ChangeType, RankingChange, describe_change
from projections.queries import feed
from projections.queries.reader import LedgerReader, cards_of
from projections.views import Page

_ATOM: Final = "application/atom+xml"
_ATOM_ENTRIES: Final = 100

Since = Annotated[int, QueryParameter(ge=0, le=SAFE_INTEGER, description="Leave out the events below this log size")]
Type = Annotated[ChangeType | None, QueryParameter(name="type", description="The type of the event")]


@get("/v1/changes", operation_id="listChanges", summary="Changes in runs' levels, disputes and standing")
async def list_changes(
    request: AnyRequest,
    since: Since = 0,
    run: Filter = None,
    cohort: Filter = None,
    kind: Type = None,
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
    at: At = None,
) -> ChangePage:
    """Oldest first. Follow `next` until it is null; that page's `size` is the `since` to ask with next time."""
    wanted = feed.ChangeFilter(run, cohort, kind)
    return await service_of(request).read(lambda reader: feed.change_page(reader, wanted, since, limit, cursor), at)


@get("/changes.atom", operation_id="getChangesFeed", media_type=_ATOM, summary="The newest changes, as Atom")
async def get_atom(
    request: AnyRequest, run: Filter = None, cohort: Filter = None, kind: Type = None, at: At = None
) -> Response[str]:
    """Ingestions are left out, unless `type` asks for them."""
    url, wanted = public_url(request), feed.ChangeFilter(run, cohort, kind)
    filters = {"run": run, "cohort": cohort, "type": kind, "at": at}

    def read(reader: LedgerReader) -> str:
        changes = feed.newest_changes(reader, wanted, _ATOM_ENTRIES)
        context = {
            "url": url,
            "origin": reader.log_key.name,
            "filters": {name: value for name, value in filters.items() if value},
            "updated": changes[0].recorded_at if changes else reader.log.recorded_at(0),
            "entries": [(change, ", ".join(describe_change(change).values())) for change in changes],
            "cards": cards_of(reader, {change.run for change in changes}),
        }
        return render("changes.atom", context)

    return Response(await service_of(request).read(read, at), media_type=_ATOM, headers=ASSET_HEADERS)


@get("/v1/cohorts/{id:str}/history", operation_id="getCohortHistory", summary="The events that changed a ranking")
async def get_cohort_history(
    request: AnyRequest, id: Name, since: Since = 0, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None, at: At = None
) -> Page[RankingChange]:
    """`before` and `after` are the leaders."""
    return await service_of(request).read(
        lambda reader: feed.ranking_history(reader, id, limit, cursor, since=since), at
    )


ROUTES = [list_changes, get_atom, get_cohort_history]
