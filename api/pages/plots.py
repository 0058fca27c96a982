"""Places the marks of the charts. Horizontal positions are percentages, so text keeps its size on a phone."""

import math
from collections.abc import Sequence
from datetime import datetime
from typing import Final, NamedTuple

from ledger.durations import NS_PER_UNIT, show_quantity, to_ns
from ledger.manifests.comparison import Primary
from projections.explaining import deviation
from projections.views import AttestationView, ComparedRun, RecordRun, RerunView

_MAX_RERUNS: Final = 12
# The axis uses the narrowest of these spans that holds the values.
_SPANS: Final = (0.02, 0.05, 0.1, 0.2, 0.3, 0.5)
# This leaves room for an arrow beyond the end of the axis, even on a phone.
_MARGIN: Final = 6
# A manifest may name the year 0, which `datetime` cannot hold.
_EARLIEST: Final = "0001-01-01T00:00Z"
_RECORDS_TOP, _RECORDS_HEIGHT = 24, 170


class Tick(NamedTuple):
    place: float
    label: str
    detail: str = ""


class RepeatMark(NamedTuple):
    nanoseconds: int
    x: float
    beyond: int


class RerunMark(NamedTuple):
    rerun: RerunView
    band_from: float
    band_width: float
    # None until there is a comparable result.
    x: float | None
    # −1 or 1 where the value lies beyond that end of the axis.
    beyond: int
    repeats: list[RepeatMark]

    @property
    def void(self) -> str | None:
        """The label of a result that has no effect on the evidence level."""
        if self.rerun.voided:
            return "voided"
        if self.rerun.verdict == "inconclusive":
            return "does not count"
        return "no longer counts" if self.rerun.verdict == "confirmed" and not self.rerun.counts else None


class NoteMark(NamedTuple):
    note: AttestationView
    x: float
    beyond: int


class Spread(NamedTuple):
    """Reruns and community measurements around the reported value, which is at 50%."""

    ticks: list[Tick]
    reruns: list[RerunMark]
    notes: list[NoteMark]


class RecordMark(NamedTuple):
    run: RecordRun
    x: float
    y: float


class Progress(NamedTuple):
    marks: list[RecordMark]
    ticks: list[Tick]
    logarithmic: bool


class Bar(NamedTuple):
    run: ComparedRun
    width: float


def spread(primary: Primary | None, reruns: Sequence[RerunView], notes: Sequence[AttestationView]) -> Spread | None:
    """Both lists are newest first. There is no chart unless the run reports a duration."""
    if primary is None or primary.unit not in NS_PER_UNIT or primary.value <= 0:
        return None
    # Each operator's results lie together, because the verdict pools them.
    reruns = sorted(reruns[:_MAX_RERUNS], key=lambda each: each.operator)
    reported_ns = to_ns(primary.value, primary.unit)

    def repeats_of(rerun: RerunView) -> list[tuple[int, float]]:
        comparable = rerun.repeats_ns if rerun.value is not None else None
        return [(value, deviation(value, reported_ns) or 0) for value in comparable or ()]

    measured = [
        (note, off)
        for note in notes
        if not (note.withdrawn or note.banned) and (off := deviation(note.observed_ns, reported_ns)) is not None
    ]
    # The reruns set the scale, so that one absurd community figure cannot squeeze them together.
    controlled = [size for each in reruns for size in (each.tolerance, each.deviation or 0)]
    controlled += [off for each in reruns for _, off in repeats_of(each)]
    reach = max(map(abs, controlled or [off for _, off in measured]), default=_SPANS[1])
    span = next((span for span in _SPANS if span > reach), _SPANS[-1])

    def place(off: float) -> float:
        return round(50 + (50 - _MARGIN) * max(-1, min(1, off / span)), 2)

    def beyond(off: float) -> int:
        return (off > span) - (off < -span)

    def tick(off: float) -> Tick:
        label = f"{off:+.0%}".replace("-", "−") if off else "reported"
        return Tick(place(off), label, show_quantity(min(primary.value * (1 + off), 1e308), primary.unit))

    def mark(rerun: RerunView) -> RerunMark:
        tolerance, off = rerun.applied_tolerance or rerun.tolerance, rerun.deviation
        left, right, x = place(-tolerance), place(tolerance), None if off is None else place(off)
        repeats = [RepeatMark(value, place(its), beyond(its)) for value, its in repeats_of(rerun)]
        return RerunMark(rerun, left, round(right - left, 2), x, beyond(off or 0), repeats)

    note_marks = [NoteMark(note, place(off), beyond(off)) for note, off in measured]
    return Spread([tick(-span), tick(0), tick(span)], [mark(each) for each in reruns], note_marks)


def progress(records: Sequence[RecordRun], unit: str) -> Progress | None:
    """Records as a staircase through time. Each is lower than the one before."""
    if len(records) < 2:
        return None
    first, best = records[0].value, records[-1].value
    logarithmic = best > 0 and first > 10 * best
    heights = [math.log(run.value) if logarithmic else run.value / 2 for run in records]
    times = [datetime.fromisoformat(max(run.observed_at, _EARLIEST)).timestamp() for run in records]
    marks = [
        RecordMark(
            run,
            x=round(_MARGIN + (100 - 2 * _MARGIN) * _share(time, times[0], times[-1]), 2),
            y=round(_RECORDS_TOP + _RECORDS_HEIGHT * _share(height, heights[0], heights[-1]), 1),
        )
        for run, time, height in zip(records, times, heights, strict=True)
    ]
    middle = math.sqrt(first) * math.sqrt(best) if logarithmic else first / 2 + best / 2
    ticks = [
        Tick(_RECORDS_TOP + _RECORDS_HEIGHT * step / 2, show_quantity(value, unit))
        for step, value in enumerate((first, middle, best))
    ]
    return Progress(marks, ticks, logarithmic)


def bars(runs: Sequence[ComparedRun]) -> list[Bar]:
    """Bars from zero, for runs that share a unit. There are none if no value is positive."""
    longest = max((run.value for run in runs), default=0)
    return [Bar(run, round(100 * (max(run.value, 0) / longest), 2)) for run in runs] if longest > 0 else []


def _share(value: float, start: float, end: float) -> float:
    return (value - start) / (end - start) if end != start else 0.5
