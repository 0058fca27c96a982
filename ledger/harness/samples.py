"""Plain samples: what any harness can write. Each is one timing of the run's whole workload."""

import re
from collections.abc import Iterable
from fractions import Fraction
from statistics import median
from typing import Any, Final

from ledger.durations import NS_PER_UNIT
from ledger.errors import Unreadable
from ledger.harness.arithmetic import geometric_mean, latency_ns
from ledger.harness.reading import Reading, distinct
from ledger.manifests import fields as f
from ledger.manifests.benchmarks import RunStatus
from ledger.shapes import Strict, convert

SAMPLES: Final = "plain samples"

_SAMPLE = re.compile(r"\+?([0-9]{1,30}(\.[0-9]{0,30})?(?:[eE][-+]?[0-9]{1,2})?)\s*(ns|[uµμ]s|ms|s)?")
# Below this, a bare number with a decimal point is more likely in another unit, or has a thousands separator.
_PLAUSIBLE_NS: Final = 1000


class _Report(Strict):
    """Strict, so that a misspelt `status` cannot turn a failure into a pass."""

    status: RunStatus = "passed"
    samples_ns: list[float] | None = None
    samples_us: list[float] | None = None
    samples_ms: list[float] | None = None
    hardware: f.Text200 | None = None
    note: f.Text1000 | None = None


def is_report(document: Any) -> bool:
    return isinstance(document, dict) and any(key == "status" or key.lower().startswith("samples") for key in document)


def is_sample_text(text: str) -> bool:
    return any(re.fullmatch(r"[-+]?[0-9][0-9.,eE+\s-]*(?:ns|[uµμm]?s)?", line) for _, line in _lines(text))


def read_report(document: dict[str, Any]) -> Reading:
    status = document.get("status", "passed")
    report = convert(document | {"status": status.lower() if isinstance(status, str) else status}, _Report, "")
    hardware = distinct([report.hardware])
    if report.status != "passed":
        cause = report.note or f"the harness reported {report.status}"
        return Reading(SAMPLES, "its status", report.status, hardware=hardware, cause=cause)
    lists = {"ns": report.samples_ns, "us": report.samples_us, "ms": report.samples_ms}
    given = [(unit, values) for unit, values in lists.items() if values]
    if len(given) != 1:
        raise Unreadable("BAD_TIMING", "", "needs timings in exactly one of samplesNs, samplesUs and samplesMs")
    ((unit, values),) = given
    name = f"samples{unit.title()}"
    return _summarise([latency_ns(value, unit, f"{name}[{place}]") for place, value in enumerate(values)], hardware)


def read_array(values: list[Any]) -> Reading:
    return _summarise([_sample(str(value), f"[{place}]") for place, value in enumerate(values)], [])


def read_text(text: str) -> Reading:
    return _summarise([_sample(line, f"line {number}") for number, line in _lines(text)], [])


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
    statistics = {
        "mean": sum(samples, Fraction()) / len(samples),
        "median": median(samples),
        "geomean": geometric_mean(samples),
        "minimum": min(samples),
        "maximum": max(samples),
    }
    entry = f"{len(samples):,} timing{'s' * (len(samples) != 1)}"
    return Reading(SAMPLES, entry, "passed", statistics, count=len(samples), samples_ns=samples, hardware=hardware)
