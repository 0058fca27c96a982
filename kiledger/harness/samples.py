"""Plain samples: what any harness can write. Each is one timing of the run's whole workload."""

import re
from collections.abc import Callable, Iterable
from fractions import Fraction
from statistics import mean, median, stdev
from typing import Any, Final, cast, get_args

from msgspec.structs import replace

from kiledger.harness.blame import failure
from kiledger.harness.reading import INCOMPLETE, Reading, distinct, geometric_mean, latency_ns, percentile
from ledger.durations import NS_PER_UNIT, UNIT_SLIP, show_quantity, suggests_wrong_unit
from ledger.errors import Unreadable
from ledger.manifests import fields as f
from ledger.manifests.benchmarks import RunStatus
from ledger.shapes import Strict, convert

SAMPLES: Final = "plain samples"

_SAMPLE = re.compile(r"\+?([0-9]{1,30}(\.[0-9]{0,30})?(?:[eE][-+]?[0-9]{1,2})?)\s*(ns|[uµμ]s|ms|s)?")
# Below this, a bare number with a decimal point is more likely in another unit, or has a thousands separator.
_PLAUSIBLE_NS: Final = 1000
_FAILURES: Final = tuple(status for status in get_args(RunStatus) if status != "passed")
_ALWAYS_GIVEN: Final[dict[str, Callable[[list[Fraction]], Fraction]]] = {
    "mean": mean,
    "median": median,
    "geomean": geometric_mean,
    "minimum": min,
    "maximum": max,
}


class _Report(Strict):
    """Strict, so that a misspelt `status` cannot turn a failure into a pass."""

    status: RunStatus = "passed"
    samples_ns: list[float] | None = None
    samples_us: list[float] | None = None
    samples_ms: list[float] | None = None
    hardware: f.Text200 | None = None
    note: str | None = None


def is_report(document: Any) -> bool:
    return isinstance(document, dict) and any(key == "status" or key.lower().startswith("samples") for key in document)


def is_sample_text(text: str) -> bool:
    return any(re.fullmatch(r"[-+]?[0-9][0-9.,eE+\s-]*(?:ns|[uµμm]?s)?", line) for _, line in _lines(text))


def read_report(document: dict[str, Any]) -> Reading:
    status = document.get("status", "passed")
    status = status.lower() if isinstance(status, str) else status
    if status in _FAILURES:  # stands whatever else the report holds
        cause = _excerpt(document.get("note"), 1000) or f"the harness reported {status}"
        hardware = distinct([_excerpt(document.get("hardware"), 200)])
        reading = Reading(SAMPLES, "its status", INCOMPLETE, hardware=hardware)
        return failure(reading, cast(RunStatus, status), cause, cause)
    report = convert(document | {"status": status}, _Report, "")
    hardware = distinct([report.hardware])
    lists = {"ns": report.samples_ns, "us": report.samples_us, "ms": report.samples_ms}
    given = [(unit, values) for unit, values in lists.items() if values]
    if len(given) != 1:
        raise Unreadable("BAD_TIMING", "", "needs timings in exactly one of samplesNs, samplesUs and samplesMs")
    ((unit, values),) = given
    name = f"samples{unit.title()}"
    return _summarise([latency_ns(value, unit, f"{name}[{place}]") for place, value in enumerate(values)], hardware)


def read_array(values: list[Any], reported_ns: Fraction | None) -> Reading:
    return _read_written([(f"[{place}]", str(value)) for place, value in enumerate(values)], reported_ns)


def read_text(text: str, reported_ns: Fraction | None) -> Reading:
    return _read_written([(f"line {number}", line) for number, line in _lines(text)], reported_ns)


def with_statistic(reading: Reading, name: str) -> Reading:
    """Samples can give any statistic of a duration. One that names no formula, such as `unspecified`, is their mean."""
    if not reading.samples_ns or name in reading.statistics:
        return reading
    value, caveats = statistic_of(reading.samples_ns, name), reading.caveats
    if value is None:
        value = reading.statistics["mean"]
        caveats = [*caveats, f"the statistic `{name}` names no formula, so the samples' mean is taken"]
    return replace(reading, statistics={**reading.statistics, name: value}, caveats=caveats)


def statistic_of(samples: list[Fraction], name: str) -> Fraction | None:
    """None if the name is that of no formula."""
    if percent := re.fullmatch(r"p([0-9]{1,2})(?:_?([0-9]{1,3}))?", name):
        return percentile(sorted(samples), Fraction(f"{percent[1]}.{percent[2] or 0}"))
    if name == "mad":
        middle = median(samples)
        return median(abs(sample - middle) for sample in samples)
    if name in ("std", "stddev"):
        return Fraction(stdev(samples)) if samples[1:] else Fraction()
    return _ALWAYS_GIVEN[name](samples) if name in _ALWAYS_GIVEN else None


def _read_written(written: list[tuple[str, str]], reported_ns: Fraction | None) -> Reading:
    samples = [_sample(text, where) for where, text in written]
    bare = [sample for sample, (_, text) in zip(samples, written, strict=True) if not text.endswith("s")]
    if bare and reported_ns and suggests_wrong_unit(median(bare), reported_ns):
        why = (
            f"has timings with no unit, which as nanoseconds are over {UNIT_SLIP} times off the reported "
            f"{show_quantity(round(reported_ns), 'ns')}; state the unit, as in 198 us or with samplesNs"
        )
        raise Unreadable("AMBIGUOUS_NUMBER", "", why)
    return _summarise(samples, [])


def _excerpt(value: Any, length: int) -> str:
    return value[:length] if isinstance(value, str) else ""


def _lines(text: str) -> Iterable[tuple[int, str]]:
    stripped = (line.partition("#")[0].strip() for line in text.split("\n"))
    return ((number, line) for number, line in enumerate(stripped, 1) if line)


def _sample(text: str, where: str) -> Fraction:
    parts = _SAMPLE.fullmatch(text)
    if parts is None:
        advice = "with a decimal point and no thousands separator" if "," in text else "or start the line with #"
        why = f"{text[:40]!r} is not one timing; write it like 198000 or 0.198 ms, {advice}"
        raise Unreadable("BAD_TIMING", where, why)
    number, decimals, unit = parts.groups()
    if unit is None and decimals and float(number) < _PLAUSIBLE_NS:
        why = f"{text} has no unit, and does not look like nanoseconds; add the unit, as in {text} ms"
        raise Unreadable("AMBIGUOUS_NUMBER", where, why)
    unit = unit or "ns"
    return latency_ns(float(number), unit if unit in NS_PER_UNIT else "us", where)


def _summarise(samples: list[Fraction], hardware: list[str]) -> Reading:
    statistics = {name: formula(samples) for name, formula in _ALWAYS_GIVEN.items()}
    entry = f"{len(samples):,} timing{'s' * (len(samples) != 1)}"
    return Reading(SAMPLES, entry, "passed", statistics, count=len(samples), samples_ns=samples, hardware=hardware)
