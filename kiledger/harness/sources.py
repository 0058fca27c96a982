"""Recomputes a run's figures from the file that it was imported from."""

from collections.abc import Iterator
from typing import Any, Final

import msgspec

from kiledger.harness import kernelbench, traces
from kiledger.harness.arithmetic import latency_ns, whole_ns
from kiledger.harness.formats import only_document, reading_file, result_values, traces_among, unknown_format
from kiledger.harness.hardware import describe_hardware, other_hardware
from kiledger.harness.reading import INCOMPLETE, Choice, Original, Reading, listed, no_entry
from ledger.durations import to_ns
from ledger.errors import Unreadable
from ledger.shapes import convert

LEADERBOARD: Final = "SOL-ExecBench leaderboard reply"
_EXPECTED: Final = "KernelBench baseline timings, a SOL-ExecBench leaderboard reply, or traces"


class Figure(msgspec.Struct, frozen=True):
    name: str
    run: Any
    source: Any
    same: bool


class SourceCheck(msgspec.Struct, frozen=True):
    format: str
    entry: str
    figures: list[Figure]
    # Why the source did not pass, and what could not be checked.
    remarks: list[str] = []

    @property
    def differences(self) -> list[str]:
        return [
            f"{each.name}: the run has {spell(each.run)}, the source {spell(each.source)}"[:2000]
            for each in self.figures
            if not each.same
        ]


class _Submission(msgspec.Struct):
    is_disqualified: bool
    disqualification_reason: str | None = None
    kernel_name: str | None = None
    is_correct: bool | None = None
    latency_ms: float | None = None
    gpu_type: str | None = None
    evaluation_stack_version: str | None = None


def check_source(text: str, name: str, original: Original, choice: Choice) -> SourceCheck:
    with reading_file(name):
        values = result_values(text)
        if found := traces_among(values):
            return _against_traces(traces.read_traces(found, original, choice), original)
        document = only_document(values, _EXPECTED)
        if kernelbench.is_baseline(document):
            return _against_baseline(document, original, choice)
        data = document.get("data", document) if isinstance(document, dict) else None
        if isinstance(data, dict) and "submissions" in data:
            return _against_leaderboard(
                convert(data["submissions"], list[dict[str, Any]], "data.submissions"), original
            )
        raise unknown_format(_EXPECTED)


def spell(value: Any) -> str:
    return "nothing" if value is None else value if isinstance(value, str) else msgspec.json.encode(value).decode()


def _against_traces(reading: Reading, original: Original) -> SourceCheck:
    figures, remarks = list(_common_figures(original, reading)), reading.remarks
    is_suite = original.workload is None or original.workload.kind == "WorkloadSuite"
    if not is_suite:
        figures += _metrics(original, reading.metrics)
    elif original.native.metrics:
        remarks = [
            *remarks,
            f"traces lack a suite's metrics, so these are unchecked: {listed(original.native.metrics)}",
        ]
    return SourceCheck(reading.format, reading.entry, figures, remarks)


def _against_baseline(document: dict[str, Any], original: Original, choice: Choice) -> SourceCheck:
    key, timings = kernelbench.baseline_entry(document, original, choice)
    reading = kernelbench.read_baseline(key, timings)
    figures = list(_common_figures(original, reading))
    if timings:
        for stated in original.spec.measurements or ():
            if (stated.metric, stated.statistic, stated.unit) == ("latency", "std", "ns"):
                deviation = None if timings.std is None else whole_ns(to_ns(timings.std, "ms"))
                figures.append(_compare("std (ns)", stated.value, deviation))
        figures += _metrics(original, {f"{name}_ms": getattr(timings, name) for name in ("mean", "std", "min", "max")})
    return SourceCheck(reading.format, reading.entry, figures, reading.remarks)


def _against_leaderboard(submissions: list[dict[str, Any]], original: Original) -> SourceCheck:
    native = original.native
    if native.source != "sol-execbench" or not native.external_id:
        raise no_entry("is a SOL-ExecBench leaderboard reply, but the run names no submission there")
    number = native.external_id.removeprefix("submission/")
    matching, entry = [each for each in submissions if str(each.get("id")) == number], f"submission {number}"
    if not matching:
        present = listed(each.get("id") for each in submissions) or "none"
        raise no_entry(f"has no {entry} (it has {present}); replies are paged, so fetch the page that holds it")
    if any(each != matching[0] for each in matching):
        raise Unreadable("AMBIGUOUS_ENTRY", "", f"has {entry} {len(matching)} times, with different figures; keep one")
    found = convert(matching[0], _Submission, entry)
    statistics = (
        {} if found.latency_ms is None else {"mean": latency_ns(found.latency_ms, "ms", f"{entry}: latency_ms")}
    )
    status = {True: "passed", False: "not correct", None: INCOMPLETE}[found.is_correct]
    standing = f"disqualified: {found.disqualification_reason or 'no reason given'}"
    figures = [
        _compare("benchmark", native.benchmark, found.kernel_name),
        _compare("status", original.spec.status, status),
        _compare("standing", "not disqualified", standing if found.is_disqualified else "not disqualified"),
        *_latencies(original, {name: whole_ns(value) for name, value in statistics.items()}),
        *_hardware(original, [found.gpu_type] if found.gpu_type else []),
        *_metrics(original, matching[0]),
    ]
    libraries = original.platform.software.libraries if original.platform else None
    if libraries and "evaluation_stack" in libraries:
        figures.append(_compare("evaluation_stack", libraries["evaluation_stack"], found.evaluation_stack_version))
    return SourceCheck(LEADERBOARD, entry, figures)


def _common_figures(original: Original, reading: Reading) -> Iterator[Figure]:
    spec = original.spec
    yield _compare("status", spec.status, reading.status)
    latencies: dict[str, Any] = {name: whole_ns(value) for name, value in reading.statistics.items()}
    yield from _latencies(original, latencies | {"confidence95": reading.confidence95})
    if spec.timing and spec.timing.samples:
        yield _compare("samples", spec.timing.samples, reading.count)
    yield from _hardware(original, reading.hardware)


def _latencies(original: Original, recomputed: dict[str, Any]) -> Iterator[Figure]:
    """Every latency that the run states. One that the source cannot give is a difference."""
    timing = original.spec.timing
    for name, stated in msgspec.structs.asdict(timing.latency_ns).items() if timing else ():
        if stated is not None:
            yield _compare(f"{name} (ns)", stated, recomputed.get(name))


def _hardware(original: Original, names: list[str]) -> Iterator[Figure]:
    if original.platform and names:
        stated = original.platform.hardware
        yield Figure("hardware", describe_hardware(stated), listed(names), not other_hardware(names, stated))


def _metrics(original: Original, source: dict[str, Any]) -> list[Figure]:
    return [_compare(name, value, source.get(name)) for name, value in (original.native.metrics or {}).items()]


def _compare(name: str, stated: Any, recomputed: Any) -> Figure:
    return Figure(name, stated, recomputed, stated == recomputed)
