"""Finding a run."""

from typing import Any, Final

from litestar import get

from api.pages.handlers.events import event_list
from api.pages.handlers.parameters import choice
from api.pages.site import PAGE_ITEMS, Context, Html, Site, show
from api.pages.sources import credit_for, credits_of
from api.problems import AnyRequest
from api.routes.parameters import At, Cursor, Filter
from projections.queries import search
from projections.queries.reader import LedgerReader
from projections.rules.evidence import LEVELS

_RECENT_EVENTS: Final = 8
_OPENING_RUNS: Final = 10


@get("/")
async def home_page(
    request: AnyRequest,
    q: Filter = None,
    source: Filter = None,
    level: Filter = None,
    hardware: Filter = None,
    cohort: Filter = None,
    cursor: Cursor = None,
    at: At = None,
) -> Html:
    wanted = search.RunFilter(
        q=q, source=source, level=choice("level", level, LEVELS), hardware=hardware, cohort=cohort
    )
    searching = any((q, source, level, hardware, cohort))
    opening = not (searching or cursor)

    def gather(reader: LedgerReader, _: Site) -> Context:
        found = search.run_page(reader, wanted, _OPENING_RUNS if opening else PAGE_ITEMS, cursor)
        totals = search.totals(reader)
        recent = event_list(reader, _RECENT_EVENTS if opening else 0)
        return {
            **recent,
            "wanted": wanted,
            "searching": searching,
            "opening": opening,
            "found": found,
            "totals": totals,
            "source_names": {slug: credit_for(slug).name for slug in sorted(totals.sources) if slug},
            "credits": credits_of(reader, {run.digest: run for run in found.items} | recent["cards"]),
        }

    return await show(request, "home.html", gather, at)


ROUTES: list[Any] = [home_page]
