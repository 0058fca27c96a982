"""Policy v3's verdict. It weighs several repeats, and all that the same operator measured before.

So noise seldom contests a true figure, and asking again and again seldom confirms a false one.
"""

import statistics
from collections.abc import Sequence
from fractions import Fraction
from typing import Final, NamedTuple

from ledger.durations import to_ns
from ledger.errors import Conflict, Invalid
from ledger.events import predicates as p
from ledger.manifests.benchmarks import BenchmarkRun
from ledger.manifests.comparison import primary_measurement
from projections.rows import RerunRow, RunRow
from projections.rules import evidence, verdicts
from projections.rules.verdicts import Verdict

REPEATS: Final = range(5, 26, 2)
NARROWEST_TOLERANCE: Final = 0.05
# With these causes a result is inconclusive although its values are good, so they count in later pools.
MEASURED_CAUSES: Final = ("ORIGINAL_NOT_STANDING", "NOISY", "EARLIER_FAILURE", "OUTWEIGHED")


class Weighing(NamedTuple):
    """How a result's values lie around the reported one, and how its operator's pool does."""

    tolerance: float
    faster: int
    within: int
    slower: int
    pool_size: int
    pool_within: int
    # The same operator's earlier failures that had not been voided.
    failures: list[RerunRow]

    @property
    def size(self) -> int:
        return self.faster + self.within + self.slower

    @property
    def needed_to_diverge(self) -> int:
        return self.size - self.size // 6


def weigh(run: RunRow, result: RerunRow, reruns: Sequence[RerunRow]) -> Weighing:
    """As things stood when the result was recorded. `reruns` may hold later ones, so that a page can explain it."""
    earlier = unvoided_before(reruns, result.completed_at or 0)
    tolerance, reported = applied_tolerance(result.tolerance, earlier), _in_ns(run, run.value)

    def sides(row: RerunRow) -> list[int]:
        values = row.repeats_ns or [_in_ns(run, row.value)]
        return [verdicts.side_of(value, reported=reported, tolerance=tolerance) for value in values]

    own, others = sides(result), [row for row in earlier if row.operator == result.operator]
    pool = own + [side for row in others if is_measured(row) for side in sides(row)]
    failures = [row for row in others if row.verdict == "failed"]
    return Weighing(tolerance, own.count(-1), own.count(0), own.count(1), len(pool), pool.count(0), failures)


def judge(weighing: Weighing, *, stands: bool) -> tuple[Verdict, str]:
    """The verdict and its cause, by the first rule that fits."""
    if max(weighing.faster, weighing.slower) >= weighing.needed_to_diverge:
        return "diverged", "OUTSIDE_TOLERANCE"
    if not stands:
        return "inconclusive", "ORIGINAL_NOT_STANDING"
    if 2 * weighing.within <= weighing.size:
        return "inconclusive", "NOISY"
    if weighing.failures:
        return "inconclusive", "EARLIER_FAILURE"
    if 2 * weighing.pool_within <= weighing.pool_size:
        return "inconclusive", "OUTWEIGHED"
    return "confirmed", "WITHIN_TOLERANCE"


def is_measured(row: RerunRow) -> bool:
    """Whether a result has values that count, provided that it is not voided."""
    return row.verdict in ("confirmed", "diverged") or (bool(row.repeats) and row.cause in MEASURED_CAUSES)


def unvoided_before(reruns: Sequence[RerunRow], index: int) -> list[RerunRow]:
    """The results that were in the log, and not voided, just before the event at that index."""
    recorded = (row for row in evidence.results(reruns) if (row.completed_at or 0) < index)
    return [row for row in recorded if row.voided_at is None or row.voided_at > index]


def applied_tolerance(asked: float, earlier: Sequence[RerunRow]) -> float:
    """Nobody may widen the tolerance after a look at the data."""
    return max(NARROWEST_TOLERANCE, min([asked, *(row.tolerance for row in earlier if is_measured(row))]))


def require_fair_terms(run: RunRow, requested: p.RerunRequested, earlier: Sequence[RerunRow]) -> None:
    if requested.repeats not in REPEATS:
        raise Invalid("INVALID_FIELD", "predicate.repeats", "must be an odd number from 5 to 25 under policy v3")
    if requested.tolerance < NARROWEST_TOLERANCE:
        raise Invalid("INVALID_FIELD", "predicate.tolerance", "must be from 0.05 to 0.25 under policy v3")
    if run.unrankable:
        raise Invalid("NOT_RERUNNABLE", "subject", "this run's primary value is not a duration, so it has no repeats")
    if (applied := applied_tolerance(requested.tolerance, earlier)) < requested.tolerance:
        why = f"may not be wider than {applied}, because the run has been measured at that tolerance"
        raise Conflict("TOLERANCE_WIDENED", "predicate.tolerance", why)


def require_repeats_agree(run: RunRow, asked: RerunRow, repeats_ns: Sequence[int] | None, result: BenchmarkRun) -> None:
    def disagree(why: str) -> Invalid:
        return Invalid("REPEATS_DISAGREE", "predicate.repeatsNs", why)

    if result.status != "passed":
        if repeats_ns is not None:
            raise disagree(f"belongs only to a passed result, and this one has the status {result.status}")
        return
    if not repeats_ns or len(repeats_ns) != asked.repeats:
        raise disagree(f"has {len(repeats_ns or ())} values, but the request asks for {asked.repeats} repeats")
    if verdicts.same_metric(run, result) and (primary := primary_measurement(result)):
        median, stated = statistics.median_low(repeats_ns), to_ns(primary.value, primary.unit)
        if abs(stated - median) > 1:
            raise disagree(f"has a median of {median} ns, but the run states {round(stated)} ns")


def _in_ns(run: RunRow, value: float | None) -> Fraction:
    """A value in the run's own unit, which ends its metric key."""
    assert value is not None and run.metric is not None
    return to_ns(value, run.metric.rpartition(":")[2])
