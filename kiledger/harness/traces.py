"""SOL-ExecBench and FlashInfer traces: one for each case that a solution was run on."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from math import ceil
from typing import Any, Final, cast, get_args

import msgspec
from msgspec.structs import replace

from kiledger.adapters.faults import machine_fault
from kiledger.harness.blame import SHARED_STATUSES, excuse_for, failure
from kiledger.harness.reading import (
    INCOMPLETE,
    Axes,
    Choice,
    Original,
    Reading,
    ambiguous,
    describe_axes,
    distinct,
    geometric_mean,
    latency_ns,
    listed,
    no_entry,
    no_workload,
)
from ledger.errors import LedgerError, Unreadable
from ledger.manifests.benchmarks import RunStatus
from ledger.manifests.operations import WorkloadCase, WorkloadSuite
from ledger.shapes import convert

TRACES: Final = "SOL-ExecBench or FlashInfer traces"

_FLASHINFER: Final = "flashinfer-bench"


class _Workload(msgspec.Struct):
    axes: dict[str, int]
    uuid: str | None = None


class _Environment(msgspec.Struct):
    hardware: str | None = None
    device: str | None = None  # where older FlashInfer traces name the GPU
    libs: dict[str, str | float | None] | None = None


class _Performance(msgspec.Struct):
    latency_ms: float


class _Evaluation(msgspec.Struct):
    status: str
    environment: _Environment | None = None
    # Parsed only for a case that passed: a failed one may hold anything here.
    performance: Any = None
    log: Any = None


class _Trace(msgspec.Struct):
    definition: str
    workload: _Workload
    solution: str | None = None
    evaluation: _Evaluation | None = None


class _Case(msgspec.Struct):
    """A trace that has been evaluated."""

    place: str
    definition: str
    solution: str
    axes: Axes
    uuid: str
    evaluation: _Evaluation


def is_trace(document: Any) -> bool:
    return isinstance(document, dict) and "definition" in document and "workload" in document


def read_traces(documents: Sequence[tuple[str, Any]], original: Original, choice: Choice) -> Reading:
    """`documents` are the traces, each with its place in the file."""
    cases = [case for place, document in documents if (case := _parse(place, document))]
    if not cases:
        raise no_entry("holds only workloads that were never evaluated")
    cases = _of_workload(_of_solution(_of_problem(cases, original, choice), original, choice), original)
    workload = original.workload.spec if original.workload else None
    if isinstance(workload, WorkloadCase | WorkloadSuite):
        expected = workload.cases if isinstance(workload, WorkloadSuite) else [workload]
        return _match_axes(cases, Counter(frozenset(each.axes.items()) for each in expected), choice)
    return _match_count(cases, original, choice)


def _parse(place: str, document: Any) -> _Case | None:
    try:
        trace = convert(document, _Trace, "")
    except LedgerError as error:
        raise error.within(place) from None
    # Harnesses write `M`; a manifest's axis names are lowercase.
    axes = frozenset((name.lower(), size) for name, size in trace.workload.axes.items())
    if trace.evaluation is None:
        return None
    uuid = (trace.workload.uuid or "").lower()
    return _Case(place, trace.definition, trace.solution or "", axes, uuid, trace.evaluation)


def _of_problem(cases: list[_Case], original: Original, choice: Choice) -> list[_Case]:
    present, own = distinct(case.definition for case in cases), original.native.benchmark
    if own and choice.problem not in (None, own):
        raise no_entry(f"the run is of {own}, so --problem {choice.problem} would be another problem")
    wanted = own or choice.problem
    if wanted is None:
        raise ambiguous("the run does not say which of these problems it is", present, "--problem")
    if wanted not in present:
        raise no_entry(f"holds traces of another problem: {listed(present)}, not {wanted}")
    return [case for case in cases if case.definition == wanted]


def own_solution(original: Original) -> str | None:
    """Only FlashInfer's runs name their solution, and only in the title."""
    title = original.run.metadata.title if original.native.source == _FLASHINFER else None
    return (title or "").partition(" · ")[0] or None


def _of_solution(cases: list[_Case], original: Original, choice: Choice) -> list[_Case]:
    present = list(dict.fromkeys(case.solution for case in cases))
    wanted = own_solution(original) if choice.solution is None else choice.solution
    if wanted is None and present[1:]:
        raise ambiguous(f"holds {len(present)} solutions", present, "--solution")
    if wanted is not None and wanted not in present:
        raise no_entry(f"has no solution {wanted}, only {listed(present)}; if that is the same kernel, use --solution")
    return [case for case in cases if wanted in (None, case.solution)]


def _of_workload(cases: list[_Case], original: Original) -> list[_Case]:
    """FlashInfer workloads can share their axes, and even their manifest. The run's name ends in its own one's uuid."""
    own = re.search(r"-([0-9a-f]{8})\Z", original.run.metadata.name)
    if original.native.source != _FLASHINFER or own is None:
        return cases
    if fitting := [case for case in cases if case.uuid[:8] in ("", own[1])]:
        return fitting
    raise no_entry(
        f"holds traces of other workloads: {listed(distinct(case.uuid[:8] for case in cases))}, not {own[1]}"
    )


def _match_axes(cases: list[_Case], expected: Counter[Axes], choice: Choice) -> Reading:
    """A trace gives only the variable axes, so it fits the one case that has all of its values."""
    groups: dict[Axes, list[_Case]] = defaultdict(list)
    for case in cases:
        fitting = [case.axes] if case.axes in expected else [axes for axes in expected if case.axes <= axes]
        if len(fitting) == 1 and (case.axes or not fitting[0]):  # no axes would fit anything
            groups[fitting[0]].append(case)
    if not groups:
        found = listed(dict.fromkeys(f"({describe_axes(case.axes)})" for case in cases))
        raise no_entry(f"has no trace of the run's case ({describe_axes(next(iter(expected)))}), only of {found}")
    chosen = _one_repeat([(groups[axes], count) for axes, count in expected.items()], choice)
    missing = [f"({describe_axes(axes)})" for axes, count in expected.items() for _ in range(count - len(groups[axes]))]
    gap = f"lacks {len(missing)} of {expected.total()} cases: {listed(missing)}" if missing else None
    strays = len(cases) - sum(map(len, groups.values()))
    caveats = (
        [f"traces that fit no case of the suite were left out: {strays}"] if strays and expected.total() > 1 else []
    )
    return _summarise(cases[0].definition, chosen, gap, caveats)


def _match_count(cases: list[_Case], original: Original, choice: Choice) -> Reading:
    total = (original.native.metrics or {}).get("fast_1_total")
    if not isinstance(total, int) or total < 1:
        raise no_workload()
    # Suites repeat axes, so only a uuid tells a second case from a second measurement. Without one, order must.
    by_order = not all(case.uuid for case in cases) and len({case.axes for case in cases}) > 1
    groups: dict[object, list[_Case]] = defaultdict(list)
    for position, case in enumerate(cases):
        groups[position % total if by_order else (case.uuid, case.axes)].append(case)
    if len(groups) > total:
        raise no_entry(f"holds {len(groups)} different cases, but the run's suite has {total}")
    lacking: list[tuple[list[_Case], int]] = [([], total - len(groups))] if len(groups) < total else []
    chosen = _one_repeat([(group, 1) for group in groups.values()] + lacking, choice)
    gap = f"lacks {total - len(chosen)} of {total} cases" if len(chosen) < total else None
    caveat = f"the run's workload is missing, so cases were counted against fast_1_total ({total}), not matched by axes"
    return _summarise(cases[0].definition, chosen, gap, [caveat])


def _one_repeat(groups: list[tuple[list[_Case], int]], choice: Choice) -> list[_Case]:
    """Harnesses append, so a file can hold several measurements. A group is a case's traces and how many one takes."""
    repeats = max(ceil(len(cases) / count) for cases, count in groups)
    if repeats > 1 and any(len(cases) != repeats * count for cases, count in groups):
        again = next(cases[count] for cases, count in groups if cases[count:])
        why = f"measures some cases more often than others (again at {again.place}); keep one harness run's traces"
        raise Unreadable("AMBIGUOUS_ENTRY", "", why)
    if repeats > 1 and choice.repeat is None:
        cases, count = groups[0]
        starts = (f"{number}: from {case.place}" for number, case in enumerate(cases[::count], 1))
        raise ambiguous(f"holds {repeats} measurements", starts, "--repeat")
    repeat = choice.repeat or 1
    if repeat > repeats:
        raise no_entry(f"has no repeat {repeat}; the last is {repeats}")
    return [case for cases, count in groups for case in cases[(repeat - 1) * count : repeat * count]]


def _summarise(definition: str, cases: list[_Case], gap: str | None, caveats: list[str]) -> Reading:
    environments = [case.evaluation.environment for case in cases if case.evaluation.environment]
    reading = Reading(
        TRACES,
        f"{definition}, {len(cases)} case{'s' * (len(cases) != 1)}",
        INCOMPLETE,
        hardware=distinct(map(_hardware, environments)),
        libraries={
            name: str(version) for each in environments for name, version in (each.libs or {}).items() if version
        },
        caveats=caveats,
        solution=cases[0].solution[:200] if cases else None,
    )
    # A failure stands even if the harness then stopped short of the other cases, or lost the device over it.
    if failed := [case for case in cases if _status(case) != "passed"]:
        first = _first_to_blame(failed)
        cause = (
            f"{len(failed)} of {len(cases)} cases did not pass, first ({describe_axes(first.axes)}) at {first.place}"
        )
        return failure(reading, _status(first), cause, _log(first))
    if gap:
        return replace(reading, cause=f"the file {gap}")
    latencies = []
    for case in cases:
        where = f"{case.place}: evaluation.performance"
        if case.evaluation.performance is None:
            return replace(reading, cause=f"the case at {case.place} passed, but was not timed")
        milliseconds = convert(case.evaluation.performance, _Performance, where).latency_ms
        latencies.append(latency_ns(milliseconds, "ms", f"{where}.latency_ms"))
    # The leaderboard calls a suite's latency its mean, but computes the geometric one.
    statistics = dict.fromkeys(("mean", "geomean"), geometric_mean(latencies))
    metrics = {} if cases[1:] else cases[0].evaluation.performance
    return replace(reading, status="passed", statistics=statistics, metrics=metrics)


def _first_to_blame(failed: list[_Case]) -> _Case:
    """The first failure that is the kernel's, or else the first. An error after a machine's fault may stem from it."""
    in_order, machine_failed = sorted(failed, key=lambda case: int(case.place.rpartition(" ")[2])), False
    for case in in_order:
        status, log = _status(case), _log(case)
        if not excuse_for(status, log) and not (machine_failed and status in SHARED_STATUSES):
            return case
        machine_failed |= status in SHARED_STATUSES and machine_fault(log) is not None
    return in_order[0]


def _hardware(environment: _Environment) -> str | None:
    is_slot = re.fullmatch(r"(?:cuda|gpu|hip)(?::[0-9]+)?|[0-9]+", environment.device or "")
    return environment.hardware or (None if is_slot else environment.device)


def _log(case: _Case) -> str:
    return str(case.evaluation.log or "")


def _status(case: _Case) -> RunStatus:
    name = case.evaluation.status.lower()
    status = "suspected_reward_hack" if name == "reward_hack" else name
    if status not in get_args(RunStatus):
        why = f"{case.evaluation.status[:40]!r} is not a status that these harnesses write"
        raise Unreadable("UNKNOWN_STATUS", f"{case.place}: evaluation.status", why)
    return cast(RunStatus, status)
