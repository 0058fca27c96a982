"""A cohort's ranking, its records and its history, and the comparison of a serving cohort."""

from typing import Final

from litestar import get

from api.pages import plots
from api.pages.citation import credits_of
from api.pages.facts import RunFacts
from api.pages.site import PAGE_ITEMS, Context, Html, Site, show
from api.pages.topics import shapes_of, topic_of
from api.problems import AnyRequest
from api.routes.parameters import At, Cursor, Name
from ledger.durations import NS_PER_UNIT
from projections.explaining import deviation
from projections.queries import cohorts, feed, runs, search, serving
from projections.queries.reader import LedgerReader, cards_of
from projections.views import RankedRun, RunView

_RECORDS: Final = 100


@get("/cohorts/{id:str}")
async def cohort_page(
    request: AnyRequest, id: Name, cursor: Cursor = None, records: Cursor = None, at: At = None
) -> Html:

    def gather(reader: LedgerReader, _: Site) -> Context:
        cohort = cohorts.cohort_page(reader, id, PAGE_ITEMS, cursor)
        leader = next(iter(cohorts.cohort_page(reader, id, 1, None).items if cursor else cohort.items), None)
        progression, unit = cohorts.record_page(reader, id, _RECORDS, records), cohort.metric.rpartition(":")[2]
        cards = cards_of(reader, {run.digest for run in cohort.items} | {run.digest for run in progression.items})
        example = example_run(reader, cohort.id, leader)
        facts = RunFacts(reader, example)
        return {
            "cohort": cohort,
            # The profile comes from the ranked runs. If there are none, the example run decides it.
            "is_native": cohort.profile == "source_native" or (not leader and reader.run(example.digest).native),
            "shape": shapes_of(reader, [example.identity])[example.identity.digests["workload"]],
            "unit": unit,
            "timed": unit in NS_PER_UNIT,
            "leader": leader,
            "behind": {run.digest: deviation(run.value, leader.value) for run in cohort.items if leader},
            "facts": facts,
            "records": progression,
            "progress": plots.progress(progression.items, unit),
            "credits": credits_of(reader, {**cards, example.digest: example}),
        }

    return await show(request, "cohort.html", gather, at, cursor_size=cohorts.cursor_size(cursor))


@get("/cohorts/{id:str}/history")
async def history_page(request: AnyRequest, id: Name, cursor: Cursor = None, at: At = None) -> Html:
    def gather(reader: LedgerReader, _: Site) -> Context:
        cohort, history = cohorts.find_cohort(reader, id), feed.ranking_history(reader, id, PAGE_ITEMS, cursor)
        cards = cards_of(reader, {change.run for change in history.items})
        return {
            "cohort": cohort,
            "topic": topic_of(reader, example_run(reader, cohort.id, None)),
            "unit": cohort.metric.rpartition(":")[2],
            "history": history,
            "cards": cards,
            "credits": credits_of(reader, cards),
        }

    return await show(request, "cohort_history.html", gather, at)


@get("/serving-cohorts/{key:str}")
async def serving_cohort_page(request: AnyRequest, key: Name, cursor: Cursor = None, at: At = None) -> Html:
    """Runs of one model and load on one kind of machine, side by side."""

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


def example_run(reader: LedgerReader, cohort_id: str, leader: RankedRun | None) -> RunView:
    """The run that describes a cohort: its leader, or its first run if none is ranked."""
    if leader:
        return runs.run_view(reader, leader.digest)
    return search.run_page(reader, search.RunFilter(cohort=cohort_id), 1, None).items[0]
