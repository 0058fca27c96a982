"""The home page, which searches for runs."""

from typing import Final

from litestar import get
from msgspec.structs import replace

from api.pages.citation import credits_of
from api.pages.handlers.cohorts import example_run
from api.pages.handlers.events import event_list
from api.pages.site import PAGE_ITEMS, Context, Html, Site, choice, show
from api.pages.topics import harnesses_of, shapes_of, topic_of
from api.problems import AnyRequest
from api.routes.parameters import At, Cursor, Filter
from projections.citations import credit_for
from projections.queries import search
from projections.queries.reader import LedgerReader
from projections.rules.evidence import LEVELS
from projections.views import Page

_RECENT_EVENTS: Final = 8
_OPENING_RUNS: Final = 10
_COHORTS: Final = 10
_MOST_COUNTED: Final = 10_000
_SORTS: Final = {"fastest": "Fastest first", "-observed": "Newest first", "observed": "Oldest first"}


@get("/")
async def home_page(
    request: AnyRequest,
    q: Filter = None,
    source: Filter = None,
    level: Filter = None,
    hardware: Filter = None,
    cohort: Filter = None,
    benchmark: Filter = None,
    sort: Filter = None,
    cursor: Cursor = None,
    groups: Cursor = None,
    at: At = None,
) -> Html:
    asked = search.RunFilter(
        q=q,
        source=source,
        level=choice("level", level, LEVELS),
        hardware=hardware,
        cohort=cohort,
        benchmark=benchmark,
        sort=choice("sort", "fastest" if sort == "value" else sort, _SORTS),  # older links say `value`
    )
    searching = any((q, source, level, hardware, cohort, benchmark))
    opening = not (searching or cursor or sort)

    def gather(reader: LedgerReader, _: Site) -> Context:
        totals = search.totals(reader)
        # A name from the drop-down list means that product, and not others whose names contain it.
        wanted = replace(asked, hardware=None, product=hardware) if hardware in totals.hardware else asked
        found = search.run_page(reader, wanted, _OPENING_RUNS if opening else PAGE_ITEMS, cursor)
        recent = event_list(reader, _RECENT_EVENTS if opening else 0)
        runs, cohorts = search.count_matches(reader, wanted, _MOST_COUNTED) if searching else (0, 0)
        leading = search.cohort_list(reader, wanted, _COHORTS, groups) if cohorts > 1 and not cursor else Page([])
        examples = {each.id: example_run(reader, each.id, each.leader) for each in leading.items}
        shown = {run.digest: run for run in (*found.items, *examples.values())}
        return {
            **recent,
            "matches": {"runs": runs, "cohorts": cohorts, "more": runs == _MOST_COUNTED},
            "cohorts": leading,
            "examples": examples,
            "topics": {run.digest: topic_of(reader, run) for run in examples.values()},
            "shapes": shapes_of(reader, [run.identity for run in shown.values()]),
            "harnesses": harnesses_of(reader, [run.identity for run in examples.values()]),
            "sorts": _SORTS,
            "wanted": asked,
            "searching": searching,
            "opening": opening,
            "found": found,
            "totals": totals,
            "source_names": {slug: credit_for(slug).name for slug in sorted(totals.sources) if slug},
            "credits": credits_of(reader, shown | recent["cards"]),
        }

    return await show(request, "home.html", gather, at, searches=not opening)
