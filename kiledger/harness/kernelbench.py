"""KernelBench's baseline timings and its `eval_results.json`. Both are in milliseconds."""

import re
from math import isfinite
from typing import Annotated, Any, Final

import msgspec
from msgspec.structs import replace

from kiledger.adapters.faults import machine_fault
from kiledger.harness.blame import failure
from kiledger.harness.reading import (
    INCOMPLETE,
    Choice,
    Original,
    Reading,
    ambiguous,
    contradiction,
    distinct,
    interval_of_mean,
    latency_ns,
    listed,
    no_entry,
    noise_of,
    without_pass,
)
from ledger.durations import to_ns
from ledger.errors import Unreadable
from ledger.manifests.benchmarks import RunStatus
from ledger.shapes import convert

BASELINE: Final = "KernelBench baseline timings"
EVALUATION: Final = "KernelBench eval results"

_EXTERNAL_ID = re.compile(r"[^/]+/[^/]+/(level[^/]*/[^/]+)")
_NOT_TIMED: Final = -1


class Timings(msgspec.Struct):
    mean: float
    std: float | None = None
    min: float | None = None
    max: float | None = None
    num_trials: Annotated[int, msgspec.Meta(gt=0, le=10**12)] | None = None
    hardware: str | None = None


class _Sample(msgspec.Struct):
    compiled: bool
    correctness: bool
    sample_id: int = 0
    runtime: float | None = None
    runtime_stats: dict[str, Any] | None = None
    metadata: dict[str, Any] | None = None


def is_baseline(document: Any) -> bool:
    return isinstance(document, dict) and any(re.match(r"level[0-9]", key) for key in document)


def is_evaluation(document: Any) -> bool:
    return isinstance(document, dict) and any(key.isdecimal() for key in document)


def baseline_entry(document: dict[str, Any], original: Original, choice: Choice) -> tuple[str, Timings | None]:
    """The run's `level/problem file`, and its timings. The harness writes null for a problem that raised."""
    entries = {
        f"{level}/{problem}": entry
        for level, problems in document.items()
        if isinstance(problems, dict)
        for problem, entry in problems.items()
    }
    name = _problem_of(original, choice, entries)
    matching = [key for key in entries if _means(name, key)]
    if not matching:
        raise no_entry(f"has no timing for {name}")
    if matching[1:]:
        raise ambiguous(f"has {len(matching)} problems that {name} could mean", matching, "--problem")
    (key,) = matching
    return key, None if entries[key] is None else convert(entries[key], Timings, key)


def read_baseline(key: str, timings: Timings | None) -> Reading:
    if timings is None:
        return Reading(BASELINE, key, INCOMPLETE, cause="the harness could not time this problem")
    return timed(BASELINE, key, timings)


def read_evaluation(document: dict[str, Any], original: Original, choice: Choice) -> Reading:
    name = _problem_of(original, choice, document)
    number = _number(name)
    if not document.get(number):
        raise no_entry(f"has no result for problem {name}, only for {listed(key for key in document if document[key])}")
    sample = _sample(document[number], number, choice)
    entry = f"problem {number}, sample {sample.sample_id}"
    details, stats = sample.metadata or {}, sample.runtime_stats or {}
    hardware = distinct(each["hardware"] for each in (stats, details) if isinstance(each.get("hardware"), str))
    caveat = f"eval results name neither the level nor the kernel, so problem {number} is taken to be {name}"
    if not (sample.compiled and sample.correctness) or sample.runtime in (None, _NOT_TIMED):
        return failure(Reading(EVALUATION, entry, INCOMPLETE, hardware=hardware, caveats=[caveat]), *_failure(sample))
    timings = convert(stats | {"mean": stats.get("mean", sample.runtime)}, Timings, f"{entry}: runtime_stats")
    if timings.mean != sample.runtime:
        why = f"has the runtime {sample.runtime}, but runtime_stats.mean is {timings.mean}; both are in milliseconds"
        raise Unreadable("BAD_TIMING", entry, why)
    is_flagged = bool(details.get("excessive_speedup"))
    caveats = [caveat, *["KernelBench flagged the kernel with excessive_speedup"] * is_flagged]
    return replace(timed(EVALUATION, entry, timings), hardware=hardware, caveats=caveats, needs_referee=is_flagged)


def timed(form: str, entry: str, timings: Timings) -> Reading:
    stated = {"mean": timings.mean, "minimum": timings.min, "maximum": timings.max}
    statistics = {name: latency_ns(ms, "ms", f"{entry}: {name}") for name, ms in stated.items() if ms is not None}
    interval = None
    if timings.std is not None and not (isfinite(timings.std) and timings.std >= 0):
        raise Unreadable("BAD_TIMING", f"{entry}: std", f"{timings.std} is not a standard deviation")
    if timings.std is not None and timings.num_trials:
        interval = interval_of_mean(statistics["mean"], to_ns(timings.std, "ms"), timings.num_trials)
    hardware, noise = distinct([timings.hardware]), noise_of(timings.mean, timings.std, timings.num_trials)
    reading = Reading(form, entry, "passed", statistics, interval, timings.num_trials, hardware=hardware, noise=noise)
    cause = contradiction(statistics["mean"], statistics.get("minimum"), statistics.get("maximum"))
    return without_pass(reading, cause) if cause else reading


def _problem_of(original: Original, choice: Choice, entries: dict[str, Any]) -> str:
    native = original.native
    if own := _EXTERNAL_ID.fullmatch(native.external_id or ""):
        if choice.problem and not _means(choice.problem, own[1]):
            raise no_entry(f"the run is of {own[1]}, so --problem {choice.problem} would be another problem")
        return own[1]
    if native.benchmark and native.source != "kernelbench":
        raise no_entry(f"is from KernelBench, but the run is of {native.benchmark} from {native.source}")
    if choice.problem is None:
        raise ambiguous("the run does not say which of these problems it is", entries, "--problem")
    return choice.problem


def _means(name: str, key: str) -> bool:
    """`level1/12_Matmul.py` may be named without its level, and by its number alone."""
    level, _, problem = key.partition("/")
    return name.removeprefix(f"{level}/") in (problem, _number(key))


def _number(name: str) -> str:
    return name.rpartition("/")[2].partition("_")[0]


def _sample(entry: Any, number: str, choice: Choice) -> _Sample:
    # Older versions of the harness keep one sample a problem, outside a list.
    samples = convert(entry if isinstance(entry, list) else [entry], list[_Sample], f"problem {number}")
    ids = [each.sample_id for each in samples]
    chosen = [each for each in samples if choice.sample in (None, each.sample_id)]
    if not chosen:
        raise no_entry(f"has no sample {choice.sample} of problem {number}, only {listed(ids)}")
    if len({each.sample_id for each in chosen}) > 1:
        raise ambiguous(f"has {len(ids)} samples of problem {number}", ids, "--sample")
    if chosen[1:] and choice.repeat is None:
        what = f"has sample {chosen[0].sample_id} of problem {number} {len(chosen)} times"
        raise ambiguous(what, (f"{place}: {each.runtime} ms" for place, each in enumerate(chosen, 1)), "--repeat")
    if (choice.repeat or 1) > len(chosen):
        raise no_entry(f"has no repeat {choice.repeat} of problem {number}")
    return chosen[(choice.repeat or 1) - 1]


def _failure(sample: _Sample) -> tuple[RunStatus, str, str]:
    """The status, its cause, and the harness's message. Only the keys of `metadata` show that the kernel failed."""
    details = {name: str(value) for name, value in (sample.metadata or {}).items()}
    if sample.compiled and sample.correctness:
        return INCOMPLETE, "the kernel was correct, but was not timed", ""
    if "compilation_error" in details:
        return "compile_error", "the kernel did not compile", details["compilation_error"]
    if "runtime_error" in details:
        return "runtime_error", "the kernel raised an error", details["runtime_error"]
    if "correctness_issue" in details:
        wrong_shape = "shape" in details["correctness_issue"].lower()
        return "incorrect_shape" if wrong_shape else "incorrect_numerical", "the kernel's output was wrong", ""
    why = machine_fault(" ".join(details.values())) or "the file shows no fault of the kernel's"
    return INCOMPLETE, f"the harness did not finish its evaluation, and {why}", ""
