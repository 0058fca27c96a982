"""Measuring one run several times with no request, to learn the repeats and tolerance that a machine needs."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import comb
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Final

import msgspec

from kiledger.harness.record import values_ns
from kiledger.runner.answering import read_workspace
from kiledger.runner.job import ProvedRun, job_document
from kiledger.runner.machine import CannotMeasure, Machine
from kiledger.runner.spool import Slot
from ledger.errors import Conflict, Unavailable
from projections.rules.repeats import REPEATS

# The advice aims for a rerun of a true figure to confirm it this often.
WANTED_CHANCE: Final = 0.95
_TOLERANCES: Final = [percent / 100 for percent in range(5, 26)]


class Calibration(msgspec.Struct, rename="camel", frozen=True):
    values_ns: Sequence[int]
    median_ns: float
    # The standard deviation, as a share of the median.
    spread: float
    # Both are None if the machine is too noisy for any terms that the policy allows.
    repeats: int | None
    tolerance: float | None


def chance_of_confirming(spread: float, repeats: int, tolerance: float) -> float:
    """The chance that more than half of the repeats lie within the tolerance, if the noise is normal."""
    within = 2 * statistics.NormalDist(sigma=spread).cdf(tolerance) - 1 if spread else 1.0
    counts = range(repeats // 2 + 1, repeats + 1)
    return sum(comb(repeats, count) * within**count * (1 - within) ** (repeats - count) for count in counts)


def calibration_of(values: Sequence[int]) -> Calibration:
    """The narrowest tolerance that will do, with the fewest repeats that it needs."""
    median = statistics.median(values)
    spread = statistics.stdev(values) / median
    terms = ((repeats, tolerance) for tolerance in _TOLERANCES for repeats in REPEATS)
    enough = (each for each in terms if chance_of_confirming(spread, *each) >= WANTED_CHANCE)
    return Calibration(values, median, spread, *next(enough, (None, None)))


def measure_often(machine: Machine, proved: ProvedRun, times: int, tell: Callable[[str], None]) -> Iterator[int]:
    """Each measurement's primary value in nanoseconds. Nothing is signed or kept."""
    with TemporaryDirectory(prefix="kiledger-calibrate-") as folder:
        slot, original = Slot(Path(folder)), proved.original
        try:
            environment = machine.ready_for(proved, slot.check_log)
            source = proved.source_in(slot.folder, tell)
            for number, workspace in enumerate(slot.workspaces(times), 1):
                job = partial(
                    job_document,
                    None,
                    original,
                    result=workspace.result,
                    limit_s=machine.harness.limit_s,
                    notes=workspace.notes,
                    environment=environment,
                    checks=workspace.checks_file,
                    source=source,
                )
                reading = read_workspace(workspace, machine.measure(workspace, environment, job), proved)
                if reading.status != "passed":
                    why = f"ended as {reading.status}, so there is no spread to learn: {'; '.join(reading.remarks)}"
                    raise Conflict("NOT_PASSED", f"measurement {number}", why.removesuffix(": "))
                yield from values_ns([reading], original)
        except CannotMeasure as obstacle:
            kind: Callable[..., Exception] = Conflict if obstacle.code == "NO_FIT" else Unavailable
            raise kind(obstacle.code, "this machine", obstacle.reason) from None
