"""Which runs are most worth a rerun. This is advice for maintainers: no rule reads it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Final, NamedTuple, get_args

from projections.rows import KeyRow, RerunRow, RunRow
from projections.rules import evidence, ranking
from projections.rules.ranking import Result
from projections.views import PlannedRerun, Why

# What a rerun is taken to last while no earlier one shows: five repeats of two minutes.
DEFAULT_SECONDS: Final = 600
_OUTLIER_FACTOR: Final = 2


class Candidate(NamedTuple):
    run: RunRow
    why: Why
    # For a leader with a rival, the second's value as a multiple of its own.
    lead: float | None


def candidates(results: list[Result]) -> Iterator[Candidate]:
    """Each run that a rerun could tell something about, with the first reason that fits. `results` is every run."""
    ranks, values = ranking.all_ranks(results), defaultdict[str | None, list[float]](list)
    for run, _, _ in results:
        if run.digest in ranks and run.value is not None:
            values[run.cohort].append(run.value)
    seconds = {cohort: sorted(members)[1] for cohort, members in values.items() if len(members) > 1}
    for run, latest, _ in results:
        if run.unrankable or run.value is None or not latest.stands:
            continue
        second = seconds.get(run.cohort) if ranks.get(run.digest) == 1 else None
        is_open = latest.level != "replicated"
        reasons: dict[Why, bool] = {
            "OUTLIER": is_open and second is not None and second > 0 and _OUTLIER_FACTOR * run.value <= second,
            "CONTESTED": latest.contested,
            "NEEDS_SECOND_OPERATOR": latest.level == "verified",
            "LEADER": is_open and second is not None,
        }
        if why := next((why for why, fits in reasons.items() if fits), None):
            yield Candidate(run, why, min(second / run.value, 1e300) if second and run.value > 0 else None)


def could_help(runner: KeyRow, reruns: Sequence[RerunRow], *, has_repeats: bool) -> bool:
    """Whether this runner's confirmation would raise the level, or end its own operator's dispute."""
    if has_repeats and any(row.operator == runner.operator for row in evidence.failures(reruns)):
        return False
    counted = evidence.confirmations(reruns)
    is_second = any(row.operator != runner.operator and row.host != runner.host for row in counted)
    is_disputing = any(row.operator == runner.operator for row in evidence.disputes(reruns))
    return not counted or is_disputing or (is_second and evidence.level("", reruns) != "replicated")


def describe_why(planned: PlannedRerun) -> str:
    lead = f"{planned.lead:,.1f} times as fast as" if planned.lead else "far faster than"
    return {
        "OUTLIER": f"It is {lead} the second.",
        "CONTESTED": "A rerun contests it.",
        "NEEDS_SECOND_OPERATOR": "A second operator could make it replicated.",
        "LEADER": "It leads, and has a rival.",
    }[planned.why]


def most_telling_first(planned: Iterable[PlannedRerun]) -> list[PlannedRerun]:
    reasons = get_args(Why)
    return sorted(planned, key=lambda each: (reasons.index(each.why), not each.has_source, -(each.lead or 0)))


def within_hours(planned: Iterable[PlannedRerun], hours: float) -> Iterator[PlannedRerun]:
    """In order, each rerun that still fits."""
    left_s = hours * 3600
    for each in planned:
        if each.estimated_seconds <= left_s:
            left_s -= each.estimated_seconds
            yield each
