"""Ranks and records within one cohort."""

from collections.abc import Iterable, Iterator
from math import inf
from typing import Literal, NamedTuple, TypeVar

from projections.rows import CohortRow, HistoryRow, RunRow
from projections.rules.evidence import LEVELS

Profile = Literal["source_native", "strict_exact"]
# (value, digest, low, high): the value, and the 95% interval if there is one. A cohort has one unit.
Contender = tuple[float, str, int | None, int | None]


class Entrant(NamedTuple):
    """What orders runs within a rank, and through time."""

    digest: str
    value: float
    observed: str
    level: str


E = TypeVar("E", bound=Entrant)


def ineligible(run: RunRow, latest: HistoryRow) -> list[str]:
    return run.unrankable.split() + ["RETRACTED"] * latest.retracted + ["SUPERSEDED"] * bool(latest.superseded_by)


def profile(cohort: CohortRow) -> Profile:
    return "source_native" if cohort.native else "strict_exact"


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
