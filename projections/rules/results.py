"""Result lines and their root: how every run stands, in one hash. No community event can change it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Final

from ledger.canonical import canonical_json, plain_number
from ledger.events import predicates as p
from ledger.tlog import merkle
from projections.rows import CohortRow, HistoryRow, RunRow
from projections.rules import ranking
from projections.state import State

# Besides a run's ingestion, only these events can change a line.
CHANGING_TYPES: Final = tuple(
    shape.TYPE for shape in (p.RerunCompleted, p.KeyRevoked, p.RunRetracted, p.RunSuperseded, p.RunReinstated)
)
# A run, its newest history row, and its cohort's newest row.
Result = tuple[RunRow, HistoryRow, CohortRow | None]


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
    """By digest, for the eligible runs. No cohort may be given in part."""
    cohorts: dict[CohortRow, list[ranking.Contender]] = defaultdict(list)
    for run, latest, cohort in results:
        if cohort and run.value is not None and not ranking.ineligible(run, latest):
            cohorts[cohort].append((run.value, run.digest, run.low, run.high))
    return {
        contender[1]: rank
        for cohort, contenders in cohorts.items()
        for rank, contender in ranking.ranked(sorted(contenders), ranking.profile(cohort))
    }


def replayed_results(state: State) -> list[Result]:
    """`state` must hold a whole log, as a replay's does."""
    return [
        (run, latest, state.cohorts[run.cohort] if run.cohort else None)
        for run in state.runs.values()
        if run and (latest := state.latest[run.digest])
    ]
