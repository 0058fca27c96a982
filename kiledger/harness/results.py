"""From what a harness's file says to the `rerun.completed` that states it."""

from datetime import datetime
from fractions import Fraction
from typing import Any, Final, Literal

import msgspec

from kiledger.harness.hardware import describe_hardware, other_hardware
from kiledger.harness.reading import Original, Reading, listed, whole_ns, without_pass
from ledger.durations import NS_PER_UNIT, to_ns
from ledger.errors import Invalid
from ledger.events.predicates import RerunCompleted
from ledger.manifests.benchmarks import BenchmarkRun, ExecutionEnvironment
from ledger.manifests.comparison import primary_measurement, software_labels
from ledger.manifests.fields import Natural
from ledger.manifests.manifest import API_VERSION, Manifest, parse_manifest
from ledger.times import format_time

# More might not fit in an envelope. The statistics are of all samples either way.
PUBLISHED_SAMPLES: Final = 50_000
_SYNONYMS: Final = {
    "min": "minimum",
    "max": "maximum",
    "p50": "median",
    "geometric_mean": "geomean",
    "p100": "maximum",
    "best": "minimum",
    "worst": "maximum",
}
_LATENCY_MEMBERS: Final = ("mean", "median", "minimum", "maximum")


class Checks(msgspec.Struct, frozen=True, rename="camel"):
    """What stood between the kernel and its result. These are the runner's word, and no rule reads them."""

    isolation: str = "none"
    referee: Literal["passed", "failed", "none"] = "none"
    # By the referee's clock, a call took at most this long, of which the second is the referee's own overhead.
    outside_ns: Natural | None = None
    overhead_ns: Natural | None = None

    def labels(self) -> dict[str, str]:
        bound = {} if self.outside_ns is None else {"outside_ns": str(self.outside_ns)}
        return {"isolation": self.isolation, "referee": self.referee, **bound}


def as_checked(reading: Reading, checks: Checks) -> Reading:
    """A pass does not stand against the referee, nor without one where the harness itself is suspicious."""
    if reading.status != "passed" or checks.referee == "passed":
        return reading
    if checks.referee == "failed":
        return without_pass(reading, "the harness reports a pass, but the referee did not bear it out")
    return without_pass(reading, "no referee bore out the flagged figure") if reading.needs_referee else reading


def statistic_named(name: str) -> str:
    """The name that readings use for a statistic."""
    return _SYNONYMS.get(name, name)


def reported_figure(run: BenchmarkRun) -> tuple[str, Fraction] | None:
    """The statistic that the run's primary value is, and that value in nanoseconds. None unless it is a time."""
    primary = primary_measurement(run)
    if primary is None or primary.unit not in NS_PER_UNIT:
        return None
    statistic = statistic_named(primary.statistic)
    if run.timing:
        latency = run.timing.latency_ns
        is_mean = latency.median is None or (statistic == "mean" and latency.mean is not None)
        statistic = "mean" if is_mean else "median"
    return statistic, to_ns(primary.value, primary.unit)


def measured_figure(reading: Reading, run: BenchmarkRun) -> tuple[str, int] | None:
    """The reading's value by the run's statistic, or its mean where it lacks that one. None unless it passed."""
    if not reading.statistics:
        return None
    reported = reported_figure(run)
    statistic = reported[0] if reported and reported[0] in reading.statistics else "mean"
    return statistic, whole_ns(reading.statistics[statistic])


def require_same_hardware(reading: Reading, environment: Manifest, where: str) -> None:
    stated = environment.spec_as(ExecutionEnvironment).hardware
    if others := other_hardware(reading.hardware, stated):
        why = f"was measured on {listed(others)}, but the environment manifest states {describe_hardware(stated)}"
        raise Invalid("HARDWARE_MISMATCH", where, why)


def completed_rerun(
    reading: Reading,
    original: Original,
    *,
    request: str,
    environment: Manifest,
    file_digest: str,
    moment: datetime,
    checks: Checks = Checks(),  # noqa: B008 (it is frozen)
    record_digest: str | None = None,
) -> RerunCompleted:
    evidence = {"logs": {"uri": f"kiledger:rerun/{request}", "digest": file_digest}}
    if record_digest:
        named = {"logs": record_digest, "rawSamples": file_digest}
        evidence = {name: {"uri": f"kiledger:artifact/{each}", "digest": each} for name, each in named.items()}
    reading, spec = as_checked(reading, checks), original.spec
    description = "; ".join([reading.provenance, *reading.remarks])
    run = {
        "apiVersion": API_VERSION,
        "kind": "BenchmarkRun",
        "metadata": {
            "name": f"rerun-{request.removeprefix('sha256:')[:12]}",
            "description": description[:2000],
            "labels": software_labels(reading.libraries) | checks.labels(),
        },
        "spec": {
            "implementationDigest": spec.implementation_digest,
            "workloadDigest": spec.workload_digest,
            "protocolDigest": spec.protocol_digest,
            "environmentDigest": environment.digest,
            "status": reading.status,
            "observedAt": format_time(moment),
            "evidence": evidence,
            **figures_of(reading, spec),
        },
    }
    samples = [_number(each) for each in reading.samples_ns] if len(reading.samples_ns) <= PUBLISHED_SAMPLES else []
    return RerunCompleted(
        request=request, run=parse_manifest(run).document, environment=environment.document, samples_ns=samples or None
    )


def figures_of(reading: Reading, original: BenchmarkRun) -> dict[str, Any]:
    """Under the original's metric if the reading has that statistic. A mean is never passed off as a median."""
    if not reading.statistics:
        return {}
    reported, primary = reported_figure(original), primary_measurement(original)
    timing = timing_of(reading, "mean")
    if reported and primary and reported[0] in reading.statistics:
        if original.timing is None:
            value = _number(reading.statistics[reported[0]] / NS_PER_UNIT[primary.unit])
            names = {"metric": primary.metric, "statistic": primary.statistic, "unit": primary.unit}
            return {"measurements": [{**names, "value": value}]}
        timing["primaryStatistic"] = primary.statistic
        preferred = "mean" if primary.statistic == "mean" else "median"
        if preferred != reported[0]:  # the original fell back on its other average, so this must too
            timing["latencyNs"].pop(preferred, None)
    return {"timing": timing}


def timing_of(reading: Reading, statistic: str) -> dict[str, Any]:
    """A run's `timing`, for a reading that passed."""
    figures, count = reading.statistics, {"samples": reading.count} if reading.count else {}
    latency: dict[str, Any] = {name: whole_ns(figures[name]) for name in _LATENCY_MEMBERS if name in figures}
    if reading.confidence95:
        latency["confidence95"] = list(reading.confidence95)
    return {"primaryStatistic": statistic, "latencyNs": latency, **count}


def _number(value: Fraction) -> int | float:
    return int(value) if value.denominator == 1 else float(value)
