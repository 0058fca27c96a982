"""Evidence levels. The inputs are a run's ingestion and its controlled reruns, and nothing else."""

from collections.abc import Sequence
from itertools import combinations
from typing import Final, Literal, get_args

from ledger.manifests.benchmarks import BenchmarkRun
from projections.rows import RerunRow

Level = Literal["reported", "reproducible", "verified", "replicated"]
LEVELS: Final[tuple[str, ...]] = get_args(Level)

AGAINST: Final = ("failed", "diverged")


def starting_gaps(run: BenchmarkRun, *, has_workload: bool, has_source: bool | None) -> list[str]:
    """Why a run starts as `reported`."""
    raw = (run.timing and run.timing.raw_samples) or (run.evidence and (run.evidence.raw_samples or run.evidence.logs))
    return gaps_in_log(has_workload=has_workload, has_source=has_source) + ([] if raw else ["NO_RAW_EVIDENCE"])


def gaps_in_log(*, has_workload: bool, has_source: bool | None) -> list[str]:
    """The gaps that depend on other manifests. `has_source` is None where the implementation itself is missing."""
    gaps = {"NO_WORKLOAD": not has_workload, "NO_IMPLEMENTATION": has_source is None, "NO_SOURCE": has_source is False}
    return [code for code, missing in gaps.items() if missing]


def confirmations(reruns: Sequence[RerunRow]) -> list[RerunRow]:
    """The confirmations that count. An operator's later failure or divergence cancels its own, even once voided."""
    standing: list[RerunRow] = []
    for row in results(reruns):
        if row.verdict in AGAINST:
            standing = [earlier for earlier in standing if earlier.operator != row.operator]
        elif row.verdict == "confirmed" and row.voided_at is None:
            standing.append(row)
    return standing


def disputes(reruns: Sequence[RerunRow]) -> list[RerunRow]:
    """Each operator's latest result that is neither voided nor inconclusive, if it failed or diverged."""
    latest = {row.operator: row for row in results(reruns) if row.voided_at is None and row.verdict != "inconclusive"}
    return [row for row in latest.values() if row.verdict in AGAINST]


def failures(reruns: Sequence[RerunRow]) -> list[RerunRow]:
    return [row for row in results(reruns) if row.verdict == "failed" and row.voided_at is None]


def has_failed_rerun(reruns: Sequence[RerunRow]) -> bool:
    """Whether the run is kept out of the ranks. Only a failure under policy v3 does that."""
    return any(row.repeats for row in failures(reruns)) and not confirmations(reruns)


def level(starting_level: str, reruns: Sequence[RerunRow]) -> str:
    runners = {(row.operator, row.host) for row in confirmations(reruns)}
    if any(one[0] != other[0] and one[1] != other[1] for one, other in combinations(runners, 2)):
        return "replicated"
    return "verified" if runners else starting_level


def results(reruns: Sequence[RerunRow]) -> list[RerunRow]:
    """The answered requests, in the order of their answers."""
    return sorted((row for row in reruns if row.completed_at is not None), key=lambda row: row.completed_at or 0)
