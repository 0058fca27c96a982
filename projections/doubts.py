"""Results that break no rule, but that a reader should know about. An audit names them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

import msgspec

from ledger.manifests.benchmarks import BenchmarkRun
from ledger.manifests.manifest import Manifest
from projections.rows import RerunRow, RunRow
from projections.rules.evidence import results
from projections.rules.verdicts import as_fraction, side_of
from projections.state import State


class HandedIn(msgspec.Struct, frozen=True):
    """A result, with the digest of the raw output that it names."""

    run: str
    index: int | None
    operator: str
    status: str | None
    digest: str | None


class SameOutput(msgspec.Struct, frozen=True):
    """Results for one run, from two or more operators, that name the same raw output."""

    run: str
    digest: str
    operators: list[str]
    # The log indexes of the results.
    results: list[int]


class DoubtfulResult(msgspec.Struct, frozen=True):
    """A result that policy v1 or v2 judged by its rules, and that policy v3 would have judged otherwise."""

    code: Literal["HIDDEN_BY_RETRACTION", "LUCKY_CONFIRMATION"]
    run: str
    index: int
    detail: str


def output_digest(result: Manifest) -> str | None:
    """Under policy v3 `logs` names a record, which differs for each request, and `rawSamples` the harness's output."""
    evidence = result.spec_as(BenchmarkRun).evidence
    named = evidence and (evidence.raw_samples or evidence.logs)
    return named.digest if named else None


def shared_outputs(handed_in: Iterable[HandedIn]) -> list[SameOutput]:
    """Each raw output that several operators handed in for one run. Honest failures are often alike, so only passes."""
    operators = defaultdict[tuple[str, str], dict[int, str]](dict)
    for each in handed_in:
        if each.digest and each.index is not None and each.status == "passed":
            operators[each.run, each.digest][each.index] = each.operator
    found = (
        SameOutput(*names, sorted(set(by_index.values())), sorted(by_index)) for names, by_index in operators.items()
    )
    return sorted((each for each in found if len(each.operators) > 1), key=lambda each: each.results)


def describe_same_output(same: SameOutput) -> str:
    operators, events = _listed(same.operators), _listed([str(index) for index in same.results])
    return (
        f"{operators} handed in the same output (events {events}). "
        "The bytes are the same, so these may not be separate measurements."
    )


def doubtful_results(state: State, digest: str) -> Iterator[DoubtfulResult]:
    run, verdicts = state.runs[digest], Counter[str | None]()
    for row in results(state.reruns[digest]):
        if run is None or row.repeats or row.voided_at is not None:
            continue
        index, said = row.completed_at or 0, f"the result by {row.operator}"
        if row.cause == "ORIGINAL_NOT_STANDING" and state.stands(digest) and _speaks_against(run, row):
            detail = f"{said} speaks against the run, but did not count, since the run was withdrawn for a while"
            yield DoubtfulResult("HIDDEN_BY_RETRACTION", digest, index, detail)
        if row.verdict == "confirmed" and verdicts["diverged"] > verdicts["confirmed"]:
            tally = f"{verdicts['diverged']} had diverged and {verdicts['confirmed']} had confirmed"
            yield DoubtfulResult("LUCKY_CONFIRMATION", digest, index, f"{said} confirmed the run after {tally}")
        verdicts[row.verdict] += 1


def _speaks_against(run: RunRow, row: RerunRow) -> bool:
    if row.status != "passed":
        return row.status != "incomplete_evidence"
    if row.value is None or run.value is None:
        return False
    return bool(side_of(as_fraction(row.value), reported=as_fraction(run.value), tolerance=row.tolerance))


def _listed(names: Sequence[str]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}"
