"""What every reader of harness files is given and what it answers, with the arithmetic that they share.

Timings are exact nanoseconds, and nothing is rounded until a figure is stated.
"""

from collections.abc import Iterable, Mapping, Sequence
from decimal import MAX_EMAX, Context, Decimal
from fractions import Fraction
from math import floor, isfinite, sqrt
from typing import Any, Final, Self, TypeVar

import msgspec
from msgspec.structs import replace

from ledger.durations import to_ns
from ledger.errors import Invalid, Unreadable
from ledger.limits import SAFE_INTEGER
from ledger.manifests.benchmarks import BenchmarkRun, ExecutionEnvironment, RunStatus, SourceNative
from ledger.manifests.manifest import Manifest

T = TypeVar("T")
# What tells a workload's cases apart: sizes by their lower-case names.
Axes = frozenset[tuple[str, int]]

INCOMPLETE: Final = "incomplete_evidence"
_LISTED: Final = 8


class Original(msgspec.Struct, frozen=True):
    """A reported run, with those of the manifests it names that are at hand."""

    run: Manifest
    protocol: Manifest | None
    environment: Manifest | None
    workload: Manifest | None
    implementation: Manifest | None

    @classmethod
    def among(cls, manifests: Mapping[str, Manifest], digest: str) -> Self:
        spec = manifests[digest].spec_as(BenchmarkRun, digest)
        named = (spec.protocol_digest, spec.environment_digest, spec.workload_digest, spec.implementation_digest)
        return cls(manifests[digest], *map(manifests.get, named))

    @property
    def spec(self) -> BenchmarkRun:
        return self.run.spec_as(BenchmarkRun)

    @property
    def native(self) -> SourceNative:
        """Which source's problem the run is of. It may say nothing."""
        return self.spec.source_native or _problem_in_labels(self.run.metadata.labels or {})

    @property
    def platform(self) -> ExecutionEnvironment | None:
        return self.environment.spec_as(ExecutionEnvironment) if self.environment else None


class Choice(msgspec.Struct, frozen=True):
    """The user's word on what the run and the file leave open. Each member is also a flag."""

    problem: str | None = None
    solution: str | None = None
    sample: int | None = None
    repeat: int | None = None


class Reading(msgspec.Struct, frozen=True):
    """What a harness file says about one run."""

    format: str
    entry: str
    status: RunStatus
    # Exact nanoseconds by statistic, such as `mean`, `median` or `geomean`. Empty unless it passed.
    statistics: dict[str, Fraction] = {}
    confidence95: tuple[int, int] | None = None
    count: int | None = None
    samples_ns: list[Fraction] = []
    hardware: list[str] = []
    libraries: dict[str, str] = {}
    # The harness's own figures under its own names, if the entry is a single case.
    metrics: dict[str, Any] = {}
    # Whether the file seems to time another build of the kernel than the run did.
    other_variant: bool = False
    # Why it did not pass.
    cause: str | None = None
    # What the reader could not check.
    caveats: list[str] = []
    # The file's own status, where a fault of the machine or the harness made this one `incomplete_evidence`.
    stated_status: RunStatus | None = None
    # The file's name for the kernel that it timed.
    solution: str | None = None
    # Whether the harness found the figure too good to believe.
    needs_referee: bool = False
    # The standard error of the mean, as a share of the mean. For a suite, it is that of the noisiest case.
    noise: float | None = None

    @property
    def provenance(self) -> str:
        return f"{self.format}: {self.entry}" + f", of {self.solution}" * bool(self.solution)

    @property
    def remarks(self) -> list[str]:
        return [self.cause, *self.caveats] if self.cause else self.caveats


def without_pass(reading: Reading, cause: str) -> Reading:
    return replace(reading, status=INCOMPLETE, cause=cause, statistics={}, samples_ns=[], confidence95=None)


def noise_of(mean: float, deviation: float | None, count: float | None) -> float | None:
    return deviation / sqrt(count) / mean if deviation is not None and count and mean else None


def contradiction(mean: Fraction, lowest: Fraction | None, highest: Fraction | None) -> str | None:
    """Figures that no measurement could give. The margin allows for the rounding of a sum."""
    if (lowest is not None and mean < lowest - 1) or (highest is not None and mean > highest + 1):
        return "the file contradicts itself, since its mean lies outside its own minimum and maximum"
    return None


def problem_as_labels(native: SourceNative) -> dict[str, str]:
    """A derived run is no figure of the source's, so it has no `sourceNative`. Its labels name the problem."""
    cases = (native.metrics or {}).get("fast_1_total")
    members = {"source": native.source, "benchmark": native.benchmark, "id": native.external_id, "cases": cases}
    return {f"problem_{name}": str(value)[:200] for name, value in members.items() if value}


def _problem_in_labels(labels: Mapping[str, str]) -> SourceNative:
    cases = labels.get("problem_cases", "")
    return SourceNative(
        source=labels.get("problem_source", ""),
        benchmark=labels.get("problem_benchmark"),
        external_id=labels.get("problem_id"),
        metrics={"fast_1_total": int(cases)} if cases.isdecimal() else None,
    )


def no_entry(why: str) -> Invalid:
    return Invalid("NO_ENTRY", "", why)


def no_workload() -> Invalid:
    return no_entry("cannot be matched to the run, whose workload manifest is missing; ingest the workload first")


def one_of(repeats: Sequence[T], chosen: int | None, what: str) -> T:
    """The only one, or the one that --repeat names."""
    if repeats[1:] and chosen is None:
        raise ambiguous(f"holds {len(repeats)} {what}", range(1, len(repeats) + 1), "--repeat")
    if (chosen or 1) > len(repeats):
        raise no_entry(f"has no repeat {chosen}; the last is {len(repeats)}")
    return repeats[(chosen or 1) - 1]


def ambiguous(what: str, candidates: Iterable[object], flag: str) -> Unreadable:
    return Unreadable("AMBIGUOUS_ENTRY", "", f"{what} ({listed(candidates)}); choose with {flag}")


def listed(candidates: Iterable[object]) -> str:
    names = [str(each)[:100] for each in candidates]
    return ", ".join(names[:_LISTED]) + (f" and {len(names) - _LISTED} more" if names[_LISTED:] else "")


def distinct(values: Iterable[T | None]) -> list[T]:
    return [value for value in dict.fromkeys(values) if value]


def describe_axes(axes: Axes) -> str:
    return " ".join(f"{name}={size}" for name, size in sorted(axes))


# Logarithms and roots have no exact form. This is far more than any latency's digits.
_PRECISE: Final = Context(prec=40, Emax=MAX_EMAX)


def latency_ns(value: float, unit: str, where: str) -> Fraction:
    finite = isinstance(value, int) or isfinite(value)
    if not finite or not 1 <= (nanoseconds := to_ns(value, unit)) <= SAFE_INTEGER:
        raise Unreadable("BAD_TIMING", where, f"{value!s:.40} {unit} is not a time that a kernel can have taken")
    return nanoseconds


def whole_ns(nanoseconds: Fraction) -> int:
    """Halves go up, where `round` would send them to the even neighbour."""
    return floor(nanoseconds + Fraction(1, 2))


def geometric_mean(values: Sequence[Fraction]) -> Fraction:
    if len(set(values)) == 1:
        return values[0]
    product = Decimal(1)
    for value in values:
        product = _PRECISE.multiply(product, _PRECISE.divide(value.numerator, value.denominator))
    return Fraction(_PRECISE.power(product, _PRECISE.divide(1, len(values))))


def percentile(ordered: Sequence[Fraction], percent: Fraction) -> Fraction:
    """Interpolated between the two nearest samples, as NumPy does by default."""
    below, part = divmod(percent / 100 * (len(ordered) - 1), 1)
    return ordered[below] + part * (ordered[min(below + 1, len(ordered) - 1)] - ordered[below])


def interval_of_mean(mean: Fraction, deviation: Fraction, count: int) -> tuple[int, int]:
    """mean ± 1.96·deviation/√count, which stops at zero."""
    margin = Fraction("1.96") * deviation / Fraction(_PRECISE.sqrt(count))
    return max(0, whole_ns(mean - margin)), min(SAFE_INTEGER, whole_ns(mean + margin))
