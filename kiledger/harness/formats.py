"""Tells harness files apart by their content, and hands each to its reader."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePath
from typing import Any

from msgspec.structs import replace

from kiledger.harness import gpumode, kernelbench, kernelbot, popcorn, samples, traces
from kiledger.harness.reading import Choice, Original, Reading, distinct, listed
from kiledger.harness.results import reported_figure
from kiledger.readers.json_values import is_one_value, json_values
from ledger.errors import Invalid, LedgerError, Unreadable
from ledger.files.source import InputFile
from ledger.manifests.benchmarks import BenchmarkProtocol

# JSON values, each with its line.
Values = list[tuple[int, Any]]

_NOISY = 0.1
_EXPECTED = (
    "KernelBench timings or eval results, SOL-ExecBench or FlashInfer traces, "
    "GPU Mode's eval.py output or dataset rows, what popcorn-cli saves with --output, "
    "or plain samples (a bare array must be the whole text)"
)


def read_result(text: str, name: str, original: Original, choice: Choice, values: Values | None = None) -> Reading:
    """What the file called `name` says about the run. Raises unless one entry is that run's.

    `values` are its `result_values`, for a caller that asks about many runs.
    """
    with reading_file(name):
        reading = _read(text, original, choice, values)
    caveats = []
    if reading.samples_ns and original.workload and original.workload.kind == "WorkloadSuite":
        caveats.append("each sample is taken as a figure for the whole suite, not for one case")
    if reading.solution and not choice.solution and not is_own_solution(reading, original):
        caveats.append(f"the file times {reading.solution}, which may not be this run's kernel")
    # Plain samples are the user's own figures, and the GPU Mode reader has said so already.
    if not reading.hardware and reading.format not in (samples.SAMPLES, gpumode.EVAL_OUTPUT):
        caveats.append("the file names no hardware, so that was not checked")
    wanted = original.protocol.spec_as(BenchmarkProtocol).measurement.samples if original.protocol else None
    if wanted and reading.count and reading.count != wanted:
        caveats.append(f"the file has {reading.count:,} samples, but the run's protocol takes {wanted:,}")
    if reading.noise and reading.noise >= _NOISY:
        caveats.append(f"the timings are noisy, since the standard error is {reading.noise:.0%} of the mean")
    reading, reported = replace(reading, caveats=[*reading.caveats, *caveats]), reported_figure(original.spec)
    return samples.with_statistic(reading, reported[0]) if reported else reading


def reading_of(file: InputFile, original: Original, choice: Choice) -> Reading:
    return with_variant(read_result(file.text(), file.name, original, choice), file, original)


def with_variant(reading: Reading, file: InputFile, original: Original) -> Reading:
    if reading.format == kernelbench.BASELINE:
        # Eager and compiled timings look alike. Only the file's name tells them apart.
        given, cited = map(_baseline_name, (file.name, original.native.benchmark or ""))
        if given and cited and given != cited:
            caveat = f"the run is from {cited}.json, and {given}.json may time another variant"
            return replace(reading, caveats=[*reading.caveats, caveat], other_variant=True)
    return reading


def _baseline_name(path: str) -> str | None:
    """Without what saving a copy adds, such as " (1)" or ".gz"."""
    name = re.match(r"baseline_time_\w+", PurePath(path).name.lower())
    return name[0] if name else None


def is_own_solution(reading: Reading, original: Original) -> bool:
    own = (traces.own_solution(original), f"submission {kernelbot.own_submission(original)}")
    return reading.solution is not None and reading.solution in own


def searches_for(values: Values) -> list[dict[str, str]]:
    """Filters of the list of runs that together find every run which a file may measure."""
    if found := traces_among(values):
        return [{"benchmark": name} for name in distinct(str(trace.get("definition") or "") for _, trace in found)]
    if rows := kernelbot.rows_among(values):
        return [{"externalId": f"submission/{number}"} for number in distinct(row.submission_id for row in rows)]
    if submissions := _scores_among(values):
        return [{"externalId": f"submission/{each['submission_id']}"} for each in submissions]
    if any(kernelbench.is_baseline(document) for _, document in values):
        return [{"source": "kernelbench"}]
    why = "names no kernel; --all takes KernelBench baseline timings, traces, KernelBot dataset rows or scores"
    raise Unreadable("UNKNOWN_FORMAT", "", why)


def _read(text: str, original: Original, choice: Choice, values: Values | None) -> Reading:
    if popcorn.is_report(text):
        return popcorn.read_report(text, original, choice)
    if gpumode.is_eval_output(text):
        return gpumode.read_eval_output(text, original, choice)
    values = values or result_values(text)
    if found := traces_among(values):
        return traces.read_traces(found, original, choice)
    if rows := kernelbot.rows_among(values):
        return kernelbot.read_row(kernelbot.choose_row(rows, original, choice), original)
    if submissions := _scores_among(values):
        return popcorn.read_scores(submissions, original, choice)
    reported = reported_figure(original.spec)
    reported_ns = reported[1] if reported else None
    if not values and samples.is_sample_text(text):
        return samples.read_text(text, reported_ns)
    document = only_document(values, _EXPECTED)
    if kernelbench.is_baseline(document):
        return kernelbench.read_baseline(*kernelbench.baseline_entry(document, original, choice))
    if kernelbench.is_evaluation(document):
        return kernelbench.read_evaluation(document, original, choice)
    if samples.is_report(document):
        return samples.read_report(document)
    if isinstance(document, list) and not isinstance(document[0], dict):
        return samples.read_array(document, reported_ns)
    if isinstance(document, dict) and document.keys() & {"apiVersion", "run"}:
        why = "is a manifest, not a harness's result; `kiledger rerun submit` takes one as --result"
        raise Unreadable("UNKNOWN_FORMAT", "", why)
    raise unknown_format(_EXPECTED)


def result_values(text: str) -> Values:
    """Among other text, an array that holds no object is a log line, such as a tensor's shape."""
    values = json_values(text, member="definition")
    if len(values) == 1 and is_one_value(text):
        return values
    return [
        (line, value)
        for line, value in values
        if isinstance(value, dict) or any(isinstance(item, dict) for item in value)
    ]


def traces_among(values: Values) -> list[tuple[str, Any]]:
    """If any value is a trace, every object with its place, so that a damaged trace is not passed over."""
    placed: list[tuple[str, Any]] = []
    for line, value in values:
        if isinstance(value, list):
            placed += [(f"trace {number}", item) for number, item in enumerate(value, 1) if isinstance(item, dict)]
        else:
            placed.append((f"line {line}", value))
    return placed if any(traces.is_trace(value) for _, value in placed) else []


def _scores_among(values: Values) -> list[Any]:
    """All the values or none, so that a kernel cannot replace another harness's result by printing a score."""
    documents = [document for _, document in values]
    return documents if all(map(popcorn.is_scores, documents)) else []


def only_document(values: Values, expected: str) -> Any:
    if not values:
        raise unknown_format(expected)
    if values[1:]:
        why = f"holds {len(values)} JSON values (from lines {listed(line for line, _ in values)}); keep only the result"
        raise Unreadable("SEVERAL_RESULTS", "", why)
    return values[0][1]


def unknown_format(expected: str) -> Unreadable:
    return Unreadable("UNKNOWN_FORMAT", "", f"holds no result; expected {expected}")


@contextmanager
def reading_file(name: str) -> Iterator[None]:
    """Places errors in the file. A field of the wrong shape makes it unreadable, which is not a refusal."""
    try:
        yield
    except LedgerError as error:
        if isinstance(error, Invalid) and error.code in ("INVALID_FIELD", "UNKNOWN_FIELD"):
            raise Unreadable(error.code, error.where, error.why).within(name) from None
        raise error.within(name) from None
