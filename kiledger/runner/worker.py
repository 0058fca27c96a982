"""One pass over a runner's queue. A request is measured at most once, and its result is sent until it is answered."""

from collections.abc import Callable, Collection, Iterator
from datetime import datetime
from typing import Any, Final

import msgspec
from msgspec.structs import replace

from keys.ed25519 import PrivateKey
from kiledger.client.client import LedgerClient
from kiledger.harness.reading import INCOMPLETE, Reading
from kiledger.harness.results import as_checked, completed_rerun
from kiledger.runner.job import ProvedRun, incomplete, job_document, outcome_of
from kiledger.runner.machine import CannotMeasure, Harness, Machine, Obstacle, disturbed, with_last_line
from kiledger.runner.spool import Measurement, Slot, Spool, tail
from ledger.errors import Conflict, Forbidden, NotFound, RateLimited, Refusal, Unavailable
from ledger.events.predicates import RerunCompleted, require_role
from ledger.events.statement import open_event
from ledger.files.source import InputFile
from ledger.manifests.benchmarks import BenchmarkRun
from ledger.manifests.manifest import parse_manifest
from ledger.times import now
from projections import views
from projections.rows import RerunRow
from projections.wire import Problem, problem_of

# A request that is left open again and again waits twice as many passes each time, up to this many.
_LONGEST_WAIT: Final = 63


class LeftOpen(msgspec.Struct, frozen=True):
    """`NO_FIT` means that no result from this machine could count, so it is no fault of the machine's."""

    request: str
    run: str
    code: Obstacle
    reason: str


class Backlog:
    """Requests that the runner left open, and when to look at each again."""

    def __init__(self) -> None:
        self.left: dict[str, LeftOpen] = {}
        self._waits: dict[str, tuple[int, int]] = {}  # the passes that it waits, and how many are to go

    def keep_only(self, requests: Collection[str]) -> None:
        self.left = {request: left for request, left in self.left.items() if request in requests}
        self._waits = {request: wait for request, wait in self._waits.items() if request in requests}

    def is_due(self, request: str) -> bool:
        """Counts one pass."""
        length, to_go = self._waits.get(request, (0, 0))
        if to_go:
            self._waits[request] = length, to_go - 1
        return not to_go

    def leave(self, left: LeftOpen, *, wait: bool) -> bool:
        """Returns whether the reason is new."""
        before, self.left[left.request] = self.left.get(left.request), left
        if wait:
            length = min(2 * self._waits[left.request][0] + 1, _LONGEST_WAIT) if left.request in self._waits else 0
            self._waits[left.request] = length, length
        return before != left


# A job may use this share of the time until its request expires. The rest is for reporting a harness that hung.
_USABLE_SHARE: Final = 0.9
# These hold for every job, so the pass ends, and the next one tries again.
_UNFIT_MACHINE: Final = ("CHECK_FAILED", "DISTURBED")


class Delivery(msgspec.Struct, frozen=True):
    """Has either the rerun as the ledger judged it, or the ledger's refusal."""

    request: str
    rerun: views.RerunView | None = None
    problem: Problem | None = None


class Worker:
    def __init__(
        self, client: LedgerClient, key: PrivateKey, harness: Harness, spool: Spool, tell: Callable[[str], None]
    ) -> None:
        self._client, self._key, self._harness, self._spool, self._tell = client, key, harness, spool, tell
        self._machine = Machine(harness, tell)
        self.backlog: Final = Backlog()

    def work(self) -> Iterator[Delivery]:
        """Deliver what an earlier pass left unsent, then answer the requests that are open now."""
        for slot in self._spool.unsent():
            yield from self._deliver(slot)
        self._require_few_failures()
        self._require_runner()
        queue = list(self._client.reruns(runner=self._key.id, state="open"))
        self.backlog.keep_only({queued.request for queued in queue})
        for queued in (each for each in queue if self.backlog.is_due(each.request)):
            proved = ProvedRun(self._client, queued.run)
            request = proved.request(queued.request, self._key.id)
            slot = self._spool.slot(request.request)
            if slot.signed or views.rerun_state(request, now()) != "open":
                continue
            try:
                self._answer(request, proved, slot)
            except CannotMeasure as obstacle:
                left = LeftOpen(request.request, request.run, obstacle.code, obstacle.reason)
                if self.backlog.leave(left, wait=left.code not in _UNFIT_MACHINE):
                    self._tell(f"Request {slot.folder.name[:12]} stays open: {left.reason}")
                if left.code in _UNFIT_MACHINE:
                    return
                continue
            self.backlog.left.pop(request.request, None)
            yield from self._deliver(slot)
            self._require_few_failures()

    def _require_few_failures(self) -> None:
        failures = self._spool.failures()
        if self._harness.max_failures and failures >= self._harness.max_failures:
            self._spool.save_failures(0)  # so that the operator need only start it again
            why = (
                f"gave no usable result {failures} times in a row, so any other request is left open; "
                f"its output is in {self._spool.folder}"
            )
            raise Conflict("TOO_MANY_FAILURES", "the harness", why)

    def _require_runner(self) -> None:
        try:
            granted = self._client.key(self._key.id)
        except NotFound:
            granted = None
        if granted and granted.revoked:
            raise Forbidden("KEY_REVOKED", "--key", f"this key was revoked at event {granted.revoked_at}")
        require_role(granted.role if granted else None, "runner", action="answering reruns")

    def _answer(self, request: RerunRow, proved: ProvedRun, slot: Slot) -> None:
        """Measure, unless an earlier pass has, and save the signed result."""
        workspace = slot.workspace
        resumed = workspace.finished()
        if resumed and disturbed(resumed):
            workspace.set_aside()
            resumed = None
        measured = resumed or self._measure(request, proved, slot)
        original, output, moment = proved.original, InputFile(workspace.output), now()
        notes, checks = workspace.remarks(), workspace.checks()

        def result_of(reading: Reading) -> RerunCompleted:
            return completed_rerun(
                replace(reading, caveats=[*notes, *reading.caveats]),
                original,
                request=request.request,
                environment=measured.environment,
                file_digest=output.digest,
                moment=moment,
                checks=checks,
            )

        reading = as_checked(outcome_of(measured.ending, output, original, measured.environment), checks)
        result = result_of(reading)
        if self._harness.check and proved.speaks_against(parse_manifest(result.run).spec_as(BenchmarkRun), request):
            # A check after a restart would say nothing about the machine as it was.
            fault = "was cut short by a restart" if resumed else self._machine.fault(slot.check_log)
            if fault:
                reading = incomplete(f"the result speaks against the run, but the machine's check after it {fault}")
                result = result_of(reading)
        slot.save_unsent(self._client.sign(result, subject=request.run, key=self._key))
        for line in [*notes, *(f"warning: {remark}" for remark in reading.remarks)]:
            self._tell(line)
        if self._harness.require_isolation and checks.isolation == "none":
            self._tell("warning: the harness did not use the job's `isolate`, and the result says so")
        if reading.status == INCOMPLETE and tail(workspace.stderr):
            self._tell(f"The harness's own messages are in {workspace.stderr}")

    def _measure(self, request: RerunRow, proved: ProvedRun, slot: Slot) -> Measurement:
        environment, workspace = self._machine.environment_for(proved), slot.workspace
        if fault := self._machine.fault(slot.check_log):
            raise CannotMeasure("CHECK_FAILED", with_last_line(f"the machine's check {fault}", slot.check_log))

        def job() -> dict[str, Any]:
            self._tell(f"Measuring {proved.original.run.metadata.name} in {workspace.folder}")
            left_s = (datetime.fromisoformat(request.expires_at) - now()).total_seconds()
            return job_document(
                request,
                proved.original,
                result=workspace.result,
                limit_s=min(self._harness.limit_s, round(left_s * _USABLE_SHARE, 1)),
                notes=workspace.notes,
                environment=environment,
                checks=workspace.checks_file,
            )

        return self._machine.measure(workspace, environment, job)

    def _deliver(self, slot: Slot) -> Iterator[Delivery]:
        """An outage leaves the result unsent. Sending it again is safe even if it did arrive."""
        if (envelope := slot.unsent()) is None:
            return
        request = "sha256:" + slot.folder.name
        try:
            receipt = self._client.submit(envelope).receipt
        except Refusal as refusal:
            if isinstance(refusal, RateLimited) or refusal.code == "ISSUED_IN_FUTURE":  # time mends both
                raise Unavailable(refusal.code, refusal.where, refusal.why) from None
            slot.mark_refused()
            yield Delivery(request, problem=problem_of(refusal))
            return
        run = open_event(envelope.payload, signature=envelope.signature, origin=self._client.log_key.name).subject
        rerun = next((each for each in self._client.run_reruns(run) if each.request == request), None)
        slot.mark_sent(receipt)
        is_unusable = rerun is not None and rerun.verdict == "inconclusive"
        self._spool.save_failures(self._spool.failures() + 1 if is_unusable else 0)
        yield Delivery(request, rerun)
