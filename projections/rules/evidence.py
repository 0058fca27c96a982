"""Evidence levels. The inputs are a run's ingestion and its controlled reruns, and nothing else."""

from collections.abc import Sequence
from itertools import combinations
from typing import Final, Literal, get_args

import msgspec

from ledger.manifests.benchmarks import BenchmarkRun
from projections.rows import RerunRow, RunRow

Level = Literal["reported", "reproducible", "verified", "replicated"]
LEVELS: Final[tuple[str, ...]] = get_args(Level)

_AGAINST: Final = ("failed", "diverged")
_GAPS: Final = {
    "NO_WORKLOAD": "Its workload manifest was not in the ledger when it was ingested.",
    "NO_IMPLEMENTATION": "Its implementation manifest was not in the ledger when it was ingested.",
    "NO_SOURCE": "Its implementation names no repository and no source file.",
    "NO_RAW_EVIDENCE": "It has no raw samples and no logs.",
    "SERVING_RUN": "Serving runs are recorded as reported, and are not rerun.",
}


class Reason(msgspec.Struct, frozen=True):
    code: str
    detail: str


def starting_gaps(run: BenchmarkRun, *, has_workload: bool, has_source: bool | None) -> list[str]:
    """Why a run starts as `reported`. `has_source` is None where the implementation itself is missing."""
    raw = (run.timing and run.timing.raw_samples) or (run.evidence and (run.evidence.raw_samples or run.evidence.logs))
    gaps = {
        "NO_WORKLOAD": not has_workload,
        "NO_IMPLEMENTATION": has_source is None,
        "NO_SOURCE": has_source is False,
        "NO_RAW_EVIDENCE": not raw,
    }
    return [code for code, missing in gaps.items() if missing]


def confirmations(reruns: Sequence[RerunRow]) -> list[RerunRow]:
    """The confirmations that count. One that was withdrawn stays so, even if what withdrew it is voided."""
    standing: list[RerunRow] = []
    for row in _results(reruns):
        if row.verdict in _AGAINST:
            standing = [earlier for earlier in standing if earlier.operator != row.operator]
        elif row.verdict == "confirmed" and row.voided_at is None:
            standing.append(row)
    return standing


def disputes(reruns: Sequence[RerunRow]) -> list[RerunRow]:
    """Each operator's latest unvoided, conclusive result, where that speaks against the run."""
    latest = {row.operator: row for row in _results(reruns) if row.voided_at is None and row.verdict != "inconclusive"}
    return [row for row in latest.values() if row.verdict in _AGAINST]


def level(starting_level: str, reruns: Sequence[RerunRow]) -> str:
    runners = {(row.operator, row.host) for row in confirmations(reruns)}
    if any(one[0] != other[0] and one[1] != other[1] for one, other in combinations(runners, 2)):
        return "replicated"
    return "verified" if runners else starting_level


def reasons(run: RunRow, reruns: Sequence[RerunRow]) -> list[Reason]:
    """Why the run has its level, the weightiest first."""
    counted = confirmations(reruns)
    found = [Reason("CONFIRMED", f"{_rerun(row)} confirmed it.") for row in counted]
    found += [Reason("CONTESTED", f"{_rerun(row)} {row.verdict}.") for row in disputes(reruns)]
    for row in _results(reruns):
        if row.voided_at is not None:
            found.append(
                Reason("VOIDED", f"{_rerun(row)} was voided when its key was distrusted at event {row.voided_at}.")
            )
        elif row.verdict == "confirmed" and row not in counted:
            found.append(
                Reason("WITHDRAWN", f"{_rerun(row)} no longer counts: a later one by that operator disagreed.")
            )
    if counted:
        return found
    found += [Reason(code, _GAPS[code]) for code in run.gaps.split()]
    if not run.gaps:
        found.append(Reason("COMPLETE", "It was ingested with its workload, its source code and raw evidence."))
    if run.cohort:
        found.append(Reason("NO_CONFIRMATION", "No controlled rerun confirms it."))
    return found


def next_step(run: RunRow, current_level: str, *, stands: bool) -> str | None:
    """What would raise the level, or None if nothing can."""
    if run.cohort is None or run.status != "passed" or not stands or current_level == "replicated":
        return None
    if current_level == "verified":
        return "A second confirming rerun, by another operator on another host, would make it replicated."
    return "One controlled rerun within its announced tolerance would make it verified."


def _results(reruns: Sequence[RerunRow]) -> list[RerunRow]:
    return sorted((row for row in reruns if row.completed_at is not None), key=lambda row: row.completed_at or 0)


def _rerun(row: RerunRow) -> str:
    return f"The rerun by {row.operator} on {row.host} (event {row.completed_at})"
