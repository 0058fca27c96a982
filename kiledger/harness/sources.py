"""Recomputing figures from the file that they were taken from.

For a run, that is the source's file from which it was imported. For a rerun, it is the harness's raw output.
"""

from collections.abc import Iterable, Iterator
from math import isclose
from typing import Any, Final

import msgspec
from msgspec.structs import replace

from kiledger.harness import gpumode, kernelbench, kernelbot, traces
from kiledger.harness.formats import (
    only_document,
    read_result,
    reading_file,
    result_values,
    traces_among,
    unknown_format,
)
from kiledger.harness.hardware import describe_hardware, other_hardware
from kiledger.harness.reading import INCOMPLETE, Choice, Original, Reading, latency_ns, listed, no_entry, whole_ns
from kiledger.harness.results import figures_of, reported_figure
from ledger.durations import to_ns
from ledger.errors import Invalid, LedgerError, Unreadable
from ledger.files.source import InputFile
from ledger.manifests.benchmarks import BenchmarkRun
from ledger.manifests.comparison import primary_measurement
from ledger.shapes import convert

LEADERBOARD: Final = "SOL-ExecBench leaderboard reply"
_EXPECTED: Final = "KernelBench baseline timings, a SOL-ExecBench leaderboard reply, traces, or GPU Mode results"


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
        if gpumode.is_eval_output(text):
            return _against_gpumode(gpumode.read_eval_output(text, original, choice), original)
        values = result_values(text)
        if rows := kernelbot.rows_among(values):
            return _against_dataset(rows, original, choice)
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
        if isinstance(data, dict) and "rankings" in data:
            return _against_leaderboard(_ranked_submissions(data), original)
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
        deviation = None if timings.std is None else whole_ns(to_ns(timings.std, "ms"))
        figures += (_compare("std (ns)", stated, deviation) for stated in _deviations(original))
        figures += _metrics(original, {f"{name}_ms": getattr(timings, name) for name in ("mean", "std", "min", "max")})
    return SourceCheck(reading.format, reading.entry, figures, reading.remarks)


def _against_dataset(rows: list[kernelbot.Row], original: Original, choice: Choice) -> SourceCheck:
    own = kernelbot.own_submission(original)
    if not any(str(row.submission_id) == own or row.submission_id is None for row in rows):
        raise _not_on_page(own, dict.fromkeys(row.submission_id for row in rows))
    row = kernelbot.choose_row(rows, original, choice)
    reading, reported = kernelbot.read_row(row, original), reported_figure(original.spec)
    if original.spec.timing is None and reported and not reading.statistics and row.run_passed and row.run_score:
        # A score is imported from its own column, so a row whose cases were cut still speaks for it.
        score = {reported[0]: latency_ns(row.run_score, "s", "run_score")}
        caveat = f"the score is the row's own, and was not recomputed: {reading.cause}"
        reading = replace(reading, status="passed", statistics=score, cause=None, caveats=[*reading.caveats, caveat])
    return _against_gpumode(reading, original)


def _against_gpumode(reading: Reading, original: Original) -> SourceCheck:
    figures, reported = list(_common_figures(original, reading)), reported_figure(original.spec)
    if original.spec.timing is None and reported:
        stated, score = float(reported[1]), reading.statistics.get(reported[0])
        same = score is not None and isclose(stated, score, rel_tol=1e-9)  # KernelBot computes in floating point
        figures.append(Figure(f"score, {reported[0]} (ns)", stated, None if score is None else float(score), same))
    figures += (_compare("std (ns)", stated, reading.metrics.get("std_ns")) for stated in _deviations(original))
    metrics = _metrics(original, reading.metrics)
    absent = [each.name for each in metrics if each.source is None]
    remarks = [*reading.remarks, *[f"the file lacks these, so they are unchecked: {listed(absent)}"] * bool(absent)]
    figures += (each for each in metrics if each.source is not None)
    return SourceCheck(reading.format, ", ".join(filter(None, (reading.solution, reading.entry))), figures, remarks)


def _ranked_submissions(data: dict[str, Any]) -> list[dict[str, Any]]:
    """The public reply states the problem and the GPU once, and ranks only what is correct and not disqualified."""
    if data.get("latency_unit", "ms") != "ms":
        raise Unreadable("BAD_TIMING", "data.latency_unit", "must be ms, the unit of `latency_ms`")
    shared = {name: data.get(name) for name in ("kernel_name", "gpu_type", "evaluation_stack_version")}
    rankings = convert(data["rankings"], list[dict[str, Any]], "data.rankings")
    return [
        {"is_correct": True, "is_disqualified": False, **shared, **each, "id": each.get("submission_id")}
        for each in rankings
    ]


def _not_on_page(submission: str, present: Iterable[object]) -> Invalid:
    others = listed(present) or "none"
    return no_entry(f"has no submission {submission} (it has {others}); replies are paged, so fetch the one with it")


def _against_leaderboard(submissions: list[dict[str, Any]], original: Original) -> SourceCheck:
    native = original.native
    if native.source != "sol-execbench" or not native.external_id:
        raise no_entry("is a SOL-ExecBench leaderboard reply, but the run names no submission there")
    number = native.external_id.removeprefix("submission/")
    matching, entry = [each for each in submissions if str(each.get("id")) == number], f"submission {number}"
    if not matching:
        raise _not_on_page(number, (each.get("id") for each in submissions))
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
    yield _compare("status", spec.status, reading.stated_status or reading.status)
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


def _deviations(original: Original) -> list[float]:
    stated = original.spec.measurements or ()
    return [each.value for each in stated if (each.metric, each.statistic, each.unit) == ("latency", "std", "ns")]


def _hardware(original: Original, names: list[str]) -> Iterator[Figure]:
    if original.platform and names:
        stated = original.platform.hardware
        yield Figure("hardware", describe_hardware(stated), listed(names), not other_hardware(names, stated))


def _metrics(original: Original, source: dict[str, Any]) -> list[Figure]:
    return [_compare(name, value, source.get(name)) for name, value in (original.native.metrics or {}).items()]


def _compare(name: str, stated: Any, recomputed: Any) -> Figure:
    return Figure(name, stated, recomputed, stated == recomputed)


class Recheck(msgspec.Struct, frozen=True):
    """In each figure, `run` is what was signed and `source` what the file gives."""

    figures: list[Figure]
    remarks: list[str]


def recheck(signed: BenchmarkRun, output: InputFile, original: Original, choice: Choice) -> Recheck:
    evidence = (signed.evidence.logs, signed.evidence.raw_samples) if signed.evidence else ()
    stated = [each.digest for each in (*evidence, signed.timing.raw_samples if signed.timing else None) if each]
    same_file = output.digest in stated
    figures = [Figure("digest", output.digest if same_file else next(iter(stated), None), output.digest, same_file)]
    if signed.status == INCOMPLETE:  # for a cause that may lie outside the file, such as a crash
        return Recheck(figures, ["the result is incomplete_evidence, so it states no value to recompute"])
    try:
        reading = read_result(output.text(), output.name, original, choice)
    except LedgerError as error:
        if same_file:
            raise
        return Recheck(figures, [str(error)])
    figures.append(Figure("status", signed.status, reading.status, signed.status == reading.status))
    if primary := primary_measurement(signed):
        bare = {**msgspec.to_builtins(signed), "timing": None, "measurements": None, "status": reading.status}
        again = primary_measurement(msgspec.convert(bare | figures_of(reading, original.spec), BenchmarkRun))
        name = f"{primary.metric}, {primary.statistic} ({primary.unit})"
        figures.append(Figure(name, primary.value, again.value if again else None, primary == again))
    return Recheck(figures, reading.remarks)
