"""A cohort's ranking and records, and two runs side by side."""

from collections import defaultdict
from typing import Any, Final

from litestar import get

from api.pages import plots
from api.pages.facts import Fact, RunFacts
from api.pages.site import PAGE_ITEMS, Context, Html, Site, show
from api.pages.sources import credits_of
from api.problems import AnyRequest
from api.routes.parameters import At, Cursor, Filter, Name
from ledger.durations import NS_PER_UNIT
from projections.explaining import deviation
from projections.queries import cohorts, runs
from projections.queries.cards import cards_of
from projections.queries.reader import LedgerReader
from projections.views import RunView

_RECORDS: Final = 100
_SHARED_TERMS: Final = ("workload", "protocol", "environment")


@get("/cohorts/{id:str}")
async def cohort_page(
    request: AnyRequest, id: Name, cursor: Cursor = None, records: Cursor = None, at: At = None
) -> Html:

    def gather(reader: LedgerReader, _: Site) -> Context:
        cohort = cohorts.cohort_page(reader, id, PAGE_ITEMS, cursor)
        leader = next(iter(cohorts.cohort_page(reader, id, 1, None).items if cursor else cohort.items), None)
        progression, unit = cohorts.record_page(reader, id, _RECORDS, records), cohort.metric.rpartition(":")[2]
        cards = cards_of(reader, {run.digest for run in cohort.items} | {run.digest for run in progression.items})
        return {
            "cohort": cohort,
            "unit": unit,
            "timed": unit in NS_PER_UNIT,
            "leader": leader,
            "behind": {run.digest: deviation(run.value, leader.value) for run in cohort.items if leader},
            "facts": RunFacts(reader, runs.run_view(reader, leader.digest)) if leader else None,
            "records": progression,
            "progress": plots.progress(progression.items, unit),
            "credits": credits_of(reader, cards),
        }

    return await show(request, "cohort.html", gather, at, cursor_size=cohorts.cursor_size(cursor))


@get("/compare")
async def compare_page(request: AnyRequest, a: Filter = None, b: Filter = None, at: At = None) -> Html:
    """Without `b`, the run `a` is compared with the best other run of its cohort."""

    def gather(reader: LedgerReader, _: Site) -> Context:
        first = runs.run_view(reader, a.strip()) if a else None
        other = b.strip() if b else first and _best_rival(reader, first)
        if not first or not other:
            return {"pair": None, "a": a or "", "b": b or "", "alone": first is not None}
        second = runs.run_view(reader, other)
        comparable = bool(first.cohort and second.cohort and first.cohort.id == second.cohort.id)
        values = [run.primary.value if run.primary and comparable else None for run in (first, second)]
        return {
            "pair": (first, second),
            "a": first.digest,
            "b": second.digest,
            "comparable": comparable,
            "difference": deviation(*values),
            "unlike": [
                term for term in _SHARED_TERMS if first.identity.digests.get(term) != second.identity.digests.get(term)
            ],
            "sections": _side_by_side(RunFacts(reader, first), RunFacts(reader, second)),
            "credits": credits_of(reader, {first.digest: first, second.digest: second}),
        }

    return await show(request, "compare.html", gather, at)


def _best_rival(reader: LedgerReader, run: RunView) -> str | None:
    ranked = cohorts.cohort_page(reader, run.cohort.id, 2, None).items if run.cohort else []
    return next((each.digest for each in ranked if each.digest != run.digest), None)


def _side_by_side(first: RunFacts, second: RunFacts) -> dict[str, list[tuple[str, str, str]]]:
    sections = {
        "Identity": (first.identity + first.origin, second.identity + second.origin),
        "Measurements": (first.measurements + first.native_metrics, second.measurements + second.native_metrics),
        "Correctness": (first.correctness, second.correctness),
        "Workload": (first.workload, second.workload),
        "Protocol": (first.protocol, second.protocol),
        "Environment": (first.environment, second.environment),
    }
    return {name: _aligned(*sides) for name, sides in sections.items() if any(sides)}


def _aligned(first: list[Fact], second: list[Fact]) -> list[tuple[str, str, str]]:
    texts: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for side, facts in enumerate((first, second)):
        for fact in facts:
            texts[fact.label][side].append(fact.text)
    return [(label, "; ".join(left), "; ".join(right)) for label, (left, right) in texts.items()]


ROUTES: list[Any] = [cohort_page, compare_page]
