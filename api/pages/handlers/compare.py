"""Two runs side by side."""

from collections import defaultdict
from typing import Final

from litestar import get

from api.pages.citation import credits_of
from api.pages.facts import Fact, RunFacts
from api.pages.formats import bare
from api.pages.site import Context, Html, Site, show
from api.pages.topics import shapes_of
from api.problems import AnyRequest
from api.routes.parameters import At, Filter
from ledger.errors import Conflict, Invalid, NotFound, Refusal
from ledger.manifests.comparison import metric_key
from projections.explaining import deviation
from projections.queries import cohorts, runs, search, serving
from projections.queries.indexer import storable
from projections.queries.reader import LedgerReader
from projections.search_words import pasted_id
from projections.views import RunView
from projections.wire import problem_of

_SHARED_TERMS: Final = ("workload", "protocol", "environment")
_CANDIDATES: Final = 10


@get("/compare")
async def compare_page(request: AnyRequest, a: Filter = None, b: Filter = None, at: At = None) -> Html:
    """Without `b`, the run `a` is compared with the best other run of its cohort."""

    def gather(reader: LedgerReader, _: Site) -> Context:
        names, found, refusals, candidates = {"a": (a or "").strip(), "b": (b or "").strip()}, {}, {}, {}
        for side in filter(names.get, names):
            try:
                candidates[side] = _runs_named(reader, names[side])
                found[side] = _only(candidates[side], names[side])
            except Refusal as refusal:
                refusals[side] = refusal
        if list(found) == ["a"] and not refusals and (rival := _best_rival(reader, found["a"])):
            found["b"] = runs.run_view(reader, rival)
        if len(found) < 2:
            status = next((problem_of(each).status for each in refusals.values()), 200)
            offered = {run.digest: run for side in refusals for run in candidates.get(side, ())}
            return {
                **names,
                "pair": None,
                "refusals": refusals,
                "candidates": {side: each for side, each in candidates.items() if side in refusals},
                "shapes": shapes_of(reader, [run.identity for run in offered.values()]),
                "alone": list(found) == ["a"],
                "credits": credits_of(reader, offered),
                "status": status,
            }
        first, second = found["a"], found["b"]
        comparable = _group_page(first) is not None and _group_page(first) == _group_page(second)
        # A serving cohort's runs may lead with different measurements.
        alike = comparable and metric_key(first.primary) == metric_key(second.primary)
        values = [
            run.primary.value if run.primary and alike and not run.has_failed else None for run in (first, second)
        ]
        return {
            "pair": (first, second),
            "a": first.digest,
            "b": second.digest,
            "refusals": refusals,
            "group": _group_page(first) if comparable else None,
            "difference": deviation(*values),
            "unlike": [
                term for term in _SHARED_TERMS if first.identity.digests.get(term) != second.identity.digests.get(term)
            ],
            "sections": _side_by_side(RunFacts(reader, first), RunFacts(reader, second)),
            "credits": credits_of(reader, {first.digest: first, second.digest: second}),
        }

    has_words = any(name and not pasted_id(name) for name in (a, b))
    return await show(request, "compare.html", gather, at, searches=has_words)


def _runs_named(reader: LedgerReader, name: str) -> list[RunView]:
    """The run with this digest, or else the first few that a search for the name finds."""
    try:
        return [runs.run_view(reader, pasted_id(name) or name)]
    except (Invalid, NotFound):
        return search.run_page(reader, search.RunFilter(q=name), _CANDIDATES, None).items


def _only(found: list[RunView], name: str) -> RunView:
    where = storable(name[:80])
    if not found:
        raise NotFound("UNKNOWN_RUN", where, "matches no run in this ledger")
    if len(found) > 1:
        raise Conflict("AMBIGUOUS_NAME", where, "fits more than one run; choose one below, or add words")
    return found[0]


def _group_page(run: RunView) -> str | None:
    if run.cohort:
        return f"/cohorts/{bare(run.cohort.id)}"
    return f"/serving-cohorts/{bare(run.serving.cohort_key)}" if run.serving and run.serving.cohort_key else None


def _best_rival(reader: LedgerReader, run: RunView) -> str | None:
    best: list[str] = []
    if run.cohort:
        best = [each.digest for each in cohorts.cohort_page(reader, run.cohort.id, 2, None).items]
    elif run.serving and run.serving.cohort_key:
        best = [each.digest for each in serving.cohort_page(reader, run.serving.cohort_key, 2, None).items]
    return next((digest for digest in best if digest != run.digest), None)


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
