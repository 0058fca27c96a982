"""Ranks and records within a cohort, and the results root that a seal signs.

A run's result line states its level, standing and rank. The results root is the Merkle root of all the lines.
"""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from math import inf
from typing import Final, Literal, NamedTuple, TypeVar

from ledger.canonical import canonical_json, plain_number
from ledger.tlog import merkle
from projections.rows import CohortRow, HistoryRow, RunRow
from projections.rules.evidence import LEVELS
from projections.state import State

_SHARES: Final = 256

Profile = Literal["source_native", "strict_exact"]
# (value, digest, low, high): the value, and the 95% interval if there is one. A cohort has one unit.
Contender = tuple[float, str, int | None, int | None]
# A run, its newest history row, and its cohort's newest row.
Result = tuple[RunRow, HistoryRow, CohortRow | None]


class Entrant(NamedTuple):
    """The fields that order runs within a rank, and in a list of records."""

    digest: str
    value: float
    observed: str
    level: str


E = TypeVar("E", bound=Entrant)


def ineligible(run: RunRow, latest: HistoryRow) -> list[str]:
    reasons = {"RETRACTED": latest.retracted, "SUPERSEDED": latest.superseded_by, "FAILED_RERUN": latest.failed_rerun}
    return run.unrankable.split() + [code for code, applies in reasons.items() if applies]


def profile(cohort: CohortRow) -> Profile:
    return profile_with(cohort.native)


def profile_with(eligible_natives: int) -> Profile:
    return "source_native" if eligible_natives else "strict_exact"


def ranked(contenders: Iterable[Contender], ranking: Profile, first_rank: int = 1) -> Iterator[tuple[int, Contender]]:
    """Dense ranks for runs given in (value, digest) order. A run's rank depends only on those before it.

    A run joins the current rank if it ties with every member. Members of its own value always tie. It overlaps
    each smaller one exactly if it reaches their highest `low` and their lowest `high`, so one pass is enough.
    """
    rank, current = first_rank - 1, None
    floor = ceiling = 0.0  # over the smaller members
    rank_floor, rank_ceiling = inf, -inf  # over all members
    for contender in contenders:
        value, _, stated_low, stated_high = contender
        low, high = inf, -inf  # overlaps nothing
        if ranking == "strict_exact" and stated_low is not None and stated_high is not None:
            low, high = stated_low, stated_high
        if value != current:
            floor, ceiling, current = rank_floor, rank_ceiling, value
        if floor <= high and low <= ceiling:
            rank_floor, rank_ceiling = max(rank_floor, low), min(rank_ceiling, high)
        else:
            rank, floor, ceiling, rank_floor, rank_ceiling = rank + 1, -inf, inf, low, high
        yield rank, contender


def in_display_order(tied: Iterable[E]) -> list[E]:
    """Within a rank: higher evidence, then newer, then by digest."""
    by_digest = sorted(tied, key=lambda run: run.digest)
    return sorted(by_digest, key=lambda run: (LEVELS.index(run.level), run.observed), reverse=True)


def records(eligible: Iterable[E]) -> list[E]:
    """In order of observation, each run that was strictly better than all before it."""
    progression: list[E] = []
    for run in sorted(eligible, key=lambda run: (run.observed, run.digest)):
        if not progression or run.value < progression[-1].value:
            progression.append(run)
    return progression


def result_line(result: Result, ranks: Mapping[str, int]) -> bytes:
    run, latest, cohort = result
    return canonical_json(
        {
            "run": run.digest,
            "status": run.status,
            "metric": run.metric,
            "value": None if run.value is None else plain_number(run.value),
            "level": latest.level,
            "contested": latest.contested,
            "retracted": latest.retracted,
            "supersededBy": latest.superseded_by,
            "cohort": run.cohort,
            "rank": ranks.get(run.digest),
            "cohortSize": cohort.size if cohort else None,
        }
    )


def result_lines(results: list[Result]) -> Iterator[bytes]:
    """`results` is every run, in the order of ingestion."""
    ranks = all_ranks(results)
    return (result_line(result, ranks) for result in results)


def results_root(results: list[Result]) -> bytes:
    return merkle.root_of(map(merkle.leaf_hash, result_lines(results)))


def all_ranks(results: Iterable[Result]) -> dict[str, int]:
    """The eligible runs' ranks, by digest. `results` must hold every run of each cohort in it."""
    cohorts: dict[CohortRow, list[Contender]] = defaultdict(list)
    for run, latest, cohort in results:
        if cohort and run.value is not None and not ineligible(run, latest):
            cohorts[cohort].append((run.value, run.digest, run.low, run.high))
    return {
        contender[1]: rank
        for cohort, contenders in cohorts.items()
        for rank, contender in ranked(sorted(contenders), profile(cohort))
    }


def replayed_results(state: State) -> list[Result]:
    """`state` must hold a whole log, as a replay's does."""
    return [result_of(state, run) for run in state.runs.in_order()]


def replayed_root(state: State) -> bytes:
    """The results root of a replay. Its rows may not fit in memory, so it ranks a few cohorts at a time."""
    runs, shares = state.runs.in_order(), defaultdict[int, "array[int]"](lambda: array("I"))
    for place, run in enumerate(runs):
        shares[hash(run.cohort) % _SHARES].append(place)
    ranks = array("I", [0]) * len(runs)
    for places in shares.values():
        found = all_ranks(result_of(state, runs[place]) for place in places)
        for place in places:
            ranks[place] = found.get(runs[place].digest, 0)
    lines = (
        result_line(result_of(state, run), {run.digest: rank} if rank else {})
        for run, rank in zip(runs, ranks, strict=True)
    )
    return merkle.root_of(map(merkle.leaf_hash, lines))


def result_of(state: State, run: RunRow) -> Result:
    latest = state.latest[run.digest]
    assert latest is not None
    return run, latest, state.cohorts[run.cohort] if run.cohort else None
