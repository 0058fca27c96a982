"""The feed of changes: as JSON for programs, and as Atom for feed readers."""

from collections.abc import Callable, Collection
from typing import Annotated, Final, TypeVar

from litestar import Response, get
from litestar.params import QueryParameter

from api.pages.assets import ASSET_HEADERS
from api.pages.formats import bare, count
from api.pages.handlers.cohorts import example_run
from api.pages.rendering import render
from api.pages.topics import topic_of
from api.problems import AnyRequest
from api.public_url import public_url
from api.routes.parameters import DEFAULT_LIMIT, At, Cursor, Filter, Limit, Name
from api.worker.service import service_of
from ledger.limits import SAFE_INTEGER
from projections.changes import FOLLOWED_RUNS, INCLUDABLE, About, ChangePage, ChangeType, RankingChange
from projections.queries import feed
from projections.queries.feed_words import headline
from projections.queries.reader import LedgerReader, cards_of
from projections.views import Page

T = TypeVar("T")

_ATOM: Final = "application/atom+xml"
_ATOM_ENTRIES: Final = 100

Since = Annotated[int, QueryParameter(ge=0, le=SAFE_INTEGER, description="Leave out the events below this log size")]
Type = Annotated[ChangeType | None, QueryParameter(name="type", description="The type of the event")]
Runs = Annotated[
    list[str] | None, QueryParameter(name="run", description=f"Only this run. Repeat it for up to {FOLLOWED_RUNS}")
]
Include = Annotated[
    list[str] | None,
    QueryParameter(description=f"Also list any of {', '.join(INCLUDABLE)}, or all. Ranks need `run` or `cohort`"),
]


@get("/v1/changes", operation_id="listChanges", summary="Changes in runs' levels, disputes and standing")
async def list_changes(
    request: AnyRequest,
    since: Since = 0,
    runs: Runs = None,
    cohort: Filter = None,
    kind: Type = None,
    include: Include = None,
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
    at: At = None,
) -> ChangePage:
    """Oldest first. Follow `next` until it is null; that page's `size` is the `since` to ask with next time."""
    kinds = feed.kinds_asked(runs or (), cohort, include or ())

    def read(reader: LedgerReader) -> ChangePage:
        wanted = feed.change_filter(reader, runs or (), cohort, kind, kinds)
        return feed.change_page(reader, wanted, since, limit, cursor)

    return await _read(request, read, at, kinds)


@get("/changes.atom", operation_id="getChangesFeed", media_type=_ATOM, summary="The newest changes, as Atom")
async def get_atom(
    request: AnyRequest,
    runs: Runs = None,
    cohort: Filter = None,
    kind: Type = None,
    include: Include = None,
    at: At = None,
) -> Response[str]:
    """Notes and reports never displace other items. Ingestions are left out, unless `type` asks for them."""
    url = public_url(request)
    kinds = feed.kinds_asked(runs or (), cohort, include or ())
    filters = {"run": runs or (), "cohort": [cohort], "type": [kind], "include": include or (), "at": [at]}

    def read(reader: LedgerReader) -> str:
        wanted = feed.change_filter(reader, runs or (), cohort, kind, kinds)
        changes = feed.newest_changes(reader, wanted, _ATOM_ENTRIES)
        context = {
            "url": url,
            "origin": reader.log_key.name,
            "title": _feed_title(reader, wanted),
            "filters": [(name, value) for name, values in filters.items() for value in values if value],
            "updated": changes[0].recorded_at if changes else reader.log.recorded_at(0),
            "entries": [(change, headline(change)) for change in changes],
            "cards": cards_of(reader, {change.run for change in changes}),
        }
        return render("changes.atom", context)

    text = await _read(request, read, at, kinds)
    return Response(text, media_type=_ATOM, headers=ASSET_HEADERS)


async def _read(request: AnyRequest, query: Callable[[LedgerReader], T], at: int | None, kinds: Collection[About]) -> T:
    """Ranks are replayed from whole cohorts, however short the page, so they wait among the searches."""
    readers = service_of(request).readers
    return await (readers.search if "rank" in kinds else readers.read)(query, at)


def _feed_title(reader: LedgerReader, wanted: feed.ChangeFilter) -> str:
    """Titles and topics recur among runs and cohorts, so each comes with the start of its id."""
    scopes = []
    if wanted.runs:
        first, *others = (run.digest for run in wanted.runs)
        identity = cards_of(reader, [first])[first].identity
        more = f" and {count(len(others), 'other run')}" if others else ""
        scopes.append(f"{identity.title or identity.name} (run {bare(first)[:12]}){more}")
    if wanted.cohort:
        example = example_run(reader, wanted.cohort, None)
        topic, hardware = topic_of(reader, example), example.identity.hardware
        scopes.append(f"{topic.name if topic else 'Runs'} on {hardware} (group {bare(wanted.cohort)[:12]})")
    *kinds, last = ["evidence", *(f"{each}s" for each in wanted.listed)]
    what = f"{', '.join(kinds)} and {last}" if kinds else "changes"
    what += f" by {wanted.type}" if wanted.type else ""
    return f"{', among '.join(scopes) or 'All runs'}: {what} in {reader.log_key.name}"


@get("/v1/cohorts/{id:str}/history", operation_id="getCohortHistory", summary="The events that changed a ranking")
async def get_cohort_history(
    request: AnyRequest, id: Name, since: Since = 0, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None, at: At = None
) -> Page[RankingChange]:
    """`before` and `after` are the leaders."""
    return await service_of(request).read(
        lambda reader: feed.ranking_history(reader, id, limit, cursor, since=since), at
    )


ROUTES = [list_changes, get_atom, get_cohort_history]
