"""Answering one request: measuring what is not measured yet, and putting it all into one result.

A repeat that has finished is never measured again. Otherwise a kernel, or an operator, could discard the slow ones.
"""

from collections.abc import Callable
from datetime import datetime
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Final

from msgspec.structs import replace

from kiledger.harness.reading import INCOMPLETE, Reading
from kiledger.harness.record import RECORD_FORMAT, Record, completed_repeats, deciding_repeat
from kiledger.harness.results import as_checked, completed_rerun
from kiledger.runner.job import ProvedRun, incomplete, job_document, outcome_of
from kiledger.runner.machine import CannotMeasure, Harness, Machine, disturbed
from kiledger.runner.spool import Measurement, Slot, Workspace, tail
from ledger.events.predicates import RerunCompleted
from ledger.files.atomic import write_atomically
from ledger.files.source import InputFile
from ledger.manifests.manifest import Manifest
from ledger.times import now
from projections.rows import RerunRow

# A job may use this share of the time until its request expires. The rest is for reporting a harness that hung.
_USABLE_SHARE: Final = 0.9
# Once the first repeat is known, this many attempts that give nothing end the request.
_MOST_LOST_ATTEMPTS: Final = 3


def read_workspace(workspace: Workspace, measured: Measurement, proved: ProvedRun) -> Reading:
    reading = outcome_of(measured.ending, InputFile(workspace.output), proved.original, measured.environment)
    return as_checked(reading, workspace.checks())


class Answer:
    def __init__(
        self, request: RerunRow, proved: ProvedRun, slot: Slot, machine: Machine, tell: Callable[[str], None]
    ) -> None:
        self._request, self._proved, self._slot, self._machine, self._tell = request, proved, slot, machine, tell
        self._harness: Harness = machine.harness
        self._workspaces = slot.workspaces(request.repeats)
        self._measurements: list[Measurement] = []
        self._readings: list[Reading] = []
        # The environment that this pass measures in. It is None until the pass has had to measure.
        self._environment: Manifest | None = None

    def result(self) -> RerunCompleted:
        """Raises `CannotMeasure` if the request stays open."""
        gap = self._measure_all()
        place = deciding_repeat(self._readings, self._proved.original)
        reading, workspace = incomplete(gap) if gap else self._readings[place], self._workspaces[place]
        result = self._stating(reading, workspace)
        if self._harness.check and self._proved.speaks_against(self._request, result):
            # A check after a restart would say nothing about the machine as it was.
            fault = self._machine.fault(self._slot.check_log) if self._environment else "was cut short by a restart"
            if fault:
                reading = incomplete(f"the result speaks against the run, but the machine's check after it {fault}")
                result = self._stating(reading, workspace)
        self._report(reading, workspace)
        return result

    def _measure_all(self) -> str | None:
        """Stops at the first repeat that does not pass. If it has to give up before that, it returns why."""
        for workspace in self._workspaces:
            measured = workspace.finished()
            if measured and disturbed(measured):
                workspace.set_aside()
                measured = None
            if measured is None and self._lost_attempts < _MOST_LOST_ATTEMPTS:
                measured = self._attempt(workspace)
            if measured is None:
                done = f"{len(self._readings)} of {len(self._workspaces)} repeats"
                return f"after {done}, {self._lost_attempts} attempts had ended with no measurement"
            self._measurements.append(measured)
            self._readings.append(read_workspace(workspace, measured, self._proved))
            if measured.environment.digest != self._measurements[0].environment.digest:
                return "the machine's environment changed between two repeats"
            if self._readings[-1].status != "passed":
                break
        return None

    @property
    def _lost_attempts(self) -> int:
        return max(0, self._slot.attempts() - (len(self._readings) - 1)) if self._readings else 0

    def _attempt(self, workspace: Workspace) -> Measurement | None:
        """None if it was the last attempt that may be lost."""
        self._environment = self._environment or self._machine.ready_for(self._proved, self._slot.check_log)
        job = partial(self._job, workspace, self._environment)
        if not self._readings:
            return self._machine.measure(workspace, self._environment, job)
        self._slot.count_attempt()  # beforehand, so that a crash counts too
        try:
            return self._machine.measure(workspace, self._environment, job)
        except CannotMeasure as obstacle:
            if obstacle.code != "NOT_MEASURED":  # the probe decided that, without a look at any value
                self._slot.count_attempt(-1)
            if self._lost_attempts < _MOST_LOST_ATTEMPTS:
                raise
        return None

    def _job(self, workspace: Workspace, environment: Manifest) -> dict[str, Any]:
        self._tell(f"Measuring {self._proved.original.run.metadata.name} in {workspace.folder}")
        left_s = (datetime.fromisoformat(self._request.expires_at) - now()).total_seconds()
        return job_document(
            self._request,
            self._proved.original,
            result=workspace.result,
            limit_s=min(self._harness.limit_s, round(left_s * _USABLE_SHARE, 1)),
            notes=workspace.notes,
            environment=environment,
            checks=workspace.checks_file,
            source=self._source,
        )

    @cached_property
    def _source(self) -> Path | None:
        return self._proved.source_in(self._slot.folder, self._tell)

    def _stating(self, reading: Reading, workspace: Workspace) -> RerunCompleted:
        reading = replace(reading, caveats=[*workspace.remarks(), *reading.caveats])
        request, original, environment = self._request, self._proved.original, self._measurements[0].environment
        if request.repeats:
            repeats = [each.recorded() for each in self._workspaces[: len(self._readings)]]
            record = Record(RECORD_FORMAT, request.request, repeats, self._lost_attempts)
            write_atomically(self._slot.record_file, record.encode())
            return completed_repeats(reading, self._readings, record, original, environment=environment, moment=now())
        return completed_rerun(
            reading,
            original,
            request=request.request,
            environment=environment,
            file_digest=InputFile(workspace.output).digest,
            moment=now(),
            checks=workspace.checks(),
        )

    def _report(self, reading: Reading, workspace: Workspace) -> None:
        for line in [*workspace.remarks(), *(f"warning: {remark}" for remark in reading.remarks)]:
            self._tell(line)
        if self._harness.require_isolation and workspace.checks().isolation == "none":
            self._tell("warning: the harness did not use the job's `isolate`, and the result says so")
        if reading.status == INCOMPLETE and tail(workspace.stderr):
            self._tell(f"The harness's own messages are in {workspace.stderr}")
