"""What one rerun says about the run that it repeats. All arithmetic is exact."""

import statistics
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any, Literal

from ledger.canonical import exact
from ledger.durations import NS_PER_UNIT, to_ns
from ledger.errors import Invalid
from ledger.manifests.benchmarks import BenchmarkRun, ExecutionEnvironment
from ledger.manifests.comparison import metric_key, primary_measurement
from projections.rows import RunRow

Verdict = Literal["confirmed", "diverged", "failed", "inconclusive"]


def judge(
    original: RunRow, result: BenchmarkRun, *, stands: bool, same_platform: bool, tolerance: float
) -> tuple[Verdict, str]:
    """The verdict of policies v1 and v2, and its cause, by the first rule that fits."""
    if not stands:
        return "inconclusive", "ORIGINAL_NOT_STANDING"
    if unmeasured := without_value(original, result, same_platform=same_platform):
        return unmeasured
    primary = primary_measurement(result)
    assert primary is not None and original.value is not None
    if side_of(as_fraction(primary.value), reported=as_fraction(original.value), tolerance=tolerance):
        return "diverged", "OUTSIDE_TOLERANCE"
    return "confirmed", "WITHIN_TOLERANCE"


def without_value(original: RunRow, result: BenchmarkRun, *, same_platform: bool) -> tuple[Verdict, str] | None:
    """The verdict on a result that has no value to compare. Every policy gives the same one."""
    if not same_platform:
        return "inconclusive", "PLATFORM_DIFFERS"
    if result.status == "incomplete_evidence":
        return "inconclusive", "INCOMPLETE_EVIDENCE"
    if result.status != "passed":
        return "failed", "NOT_PASSED"
    if original.value is None or not same_metric(original, result):
        return "inconclusive", "METRIC_DIFFERS"
    return None


def side_of(value: Fraction | int, *, reported: Fraction, tolerance: float) -> int:
    """0 if the value is within the tolerance, 1 if it is slower, and −1 if it is faster."""
    margin = as_fraction(tolerance) * reported
    return 0 if abs(value - reported) <= margin else 1 if value > reported else -1


def same_metric(original: RunRow, result: BenchmarkRun) -> bool:
    return metric_key(primary_measurement(result)) == original.metric


def platform_of(environment: ExecutionEnvironment) -> dict[str, Any]:
    """What an environment states about its platform. Importers write placeholders where they do not know."""
    hardware = environment.hardware
    stated = {
        "vendor": hardware.vendor,
        "product": hardware.product,
        "architecture": None if hardware.architecture == "unknown" else hardware.architecture,
        "formFactor": None if (hardware.form_factor or "").startswith("runner:") else hardware.form_factor,
        "count": hardware.count,
        "memoryBytes": hardware.memory_bytes,
        "evaluation_stack": (environment.software.libraries or {}).get("evaluation_stack"),
    }
    return {name: value for name, value in stated.items() if value is not None}


def platform_differences(original: Mapping[str, Any], rerun: ExecutionEnvironment) -> list[str]:
    """The things that the original states and the rerun does not match."""
    found = platform_of(rerun)
    return [name for name, value in original.items() if found.get(name) != value]


def require_samples_agree(samples_ns: Sequence[float], result: BenchmarkRun) -> None:
    samples = [as_fraction(sample) for sample in samples_ns]
    for name, stated in _stated_averages_ns(result).items():
        computed = statistics.median(samples) if name == "median" else sum(samples, Fraction()) / len(samples)
        if abs(computed - stated) > 1:
            why = f"have a {name} of {round(computed)} ns, but the run states {round(stated)} ns"
            raise Invalid("SAMPLES_DISAGREE", "predicate.samplesNs", why)


def _stated_averages_ns(result: BenchmarkRun) -> dict[str, Fraction]:
    if result.timing:
        latency = result.timing.latency_ns
        stated = {"mean": latency.mean, "median": latency.median}
        return {name: Fraction(value) for name, value in stated.items() if value is not None}
    primary = primary_measurement(result)
    if primary and primary.statistic in ("mean", "median") and primary.unit in NS_PER_UNIT:
        return {primary.statistic: to_ns(primary.value, primary.unit)}
    return {}


def as_fraction(number: float | Fraction) -> Fraction:
    return Fraction(exact(number) if isinstance(number, float) else number)
