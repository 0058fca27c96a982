"""Two runs side by side."""

from collections import defaultdict
from typing import Final

from litestar import get

from api.pages.citation import credits_of
from api.pages.facts import Fact, RunFacts
from api.pages.site import Context, Html, Site, show
from api.problems import AnyRequest
from api.routes.parameters import At, Filter
from ledger.errors import Refusal
from projections.explaining import deviation
from projections.queries import cohorts, runs
from projections.queries.reader import LedgerReader
from projections.search_words import pasted_id
from projections.views import RunView
from projections.wire import problem_of

_SHARED_TERMS: Final = ("workload", "protocol", "environment")


@get("/compare")
async def compare_page(request: AnyRequest, a: Filter = None, b: Filter = None, at: At = None) -> Html:
    """Without `b`, the run `a` is compared with the best other run of its cohort."""

    def gather(reader: LedgerReader, _: Site) -> Context:
        names, found, refusals = {"a": (a or "").strip(), "b": (b or "").strip()}, {}, {}
        for side in filter(names.get, names):
            try:
                found[side] = runs.run_view(reader, pasted_id(names[side]) or names[side])
            except Refusal as refusal:
                refusals[side] = refusal
        if list(found) == ["a"] and not refusals and (rival := _best_rival(reader, found["a"])):
            found["b"] = runs.run_view(reader, rival)
        if len(found) < 2:
            status = next((problem_of(each).status for each in refusals.values()), 200)
            return {**names, "pair": None, "refusals": refusals, "alone": list(found) == ["a"], "status": status}
        first, second = found["a"], found["b"]
        comparable = bool(first.cohort and second.cohort and first.cohort.id == second.cohort.id)
        values = [
            run.primary.value if run.primary and comparable and not run.has_failed else None for run in (first, second)
        ]
        return {
            "pair": (first, second),
            "a": first.digest,
            "b": second.digest,
            "refusals": refusals,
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
