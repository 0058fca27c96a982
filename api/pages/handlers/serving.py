"""A serving cohort: runs of one model and load on one kind of machine, side by side."""

from litestar import get

from api.pages import plots
from api.pages.citation import credits_of
from api.pages.facts import RunFacts
from api.pages.site import PAGE_ITEMS, Context, Html, Site, show
from api.problems import AnyRequest
from api.routes.parameters import At, Cursor, Name
from projections.explaining import deviation
from projections.queries import runs, serving
from projections.queries.reader import LedgerReader, cards_of


@get("/serving-cohorts/{key:str}")
async def serving_cohort_page(request: AnyRequest, key: Name, cursor: Cursor = None, at: At = None) -> Html:
    def gather(reader: LedgerReader, _: Site) -> Context:
        cohort = serving.cohort_page(reader, key, PAGE_ITEMS, cursor)
        members = serving.members(reader, key)[1]
        best = next(iter(serving.cohort_page(reader, key, 1, None).items if cursor else cohort.items), None)
        example = runs.run_view(reader, best.digest if best else next(iter(members)))
        unit = cohort.metric.rpartition(":")[2]
        alike = [run for run in cohort.items if run.unit == unit]
        return {
            "cohort": cohort,
            "unit": unit,
            "example": example,
            "facts": RunFacts(reader, example),
            "left_out": len(members) - cohort.size,
            "from_best": {run.digest: deviation(run.value, best.value) for run in alike if best},
            "bars": plots.bars(alike),
            "credits": credits_of(reader, {**cards_of(reader, [run.digest for run in alike]), example.digest: example}),
        }

    return await show(request, "serving_cohort.html", gather, at)
