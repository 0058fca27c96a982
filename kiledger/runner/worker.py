"""One pass over a runner's queue. A request is measured at most once, and its result is sent until it is answered.

Requests that the runner left open, and when to look at each again.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Final, Literal

import msgspec
from msgspec.structs import replace

from keys.ed25519 import PrivateKey
from kiledger.client.client import LedgerClient
from kiledger.harness.reading import INCOMPLETE, Reading
from kiledger.harness.results import completed_rerun
from kiledger.runner.job import NOT_MEASURED, ProvedRun, incomplete, job_document, outcome_of
from kiledger.runner.process import Ending, run_harness
from kiledger.runner.spool import Slot, Spool, tail
from ledger.errors import Conflict, Forbidden, NotFound, RateLimited, Refusal, Unavailable
from ledger.events.predicates import RerunCompleted, require_role
from ledger.events.statement import open_event
from ledger.files.source import InputFile
from ledger.manifests.benchmarks import BenchmarkRun
from ledger.manifests.manifest import Manifest, parse_manifest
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
    code: Literal["NOT_MEASURED", "CHECK_FAILED", "NO_FIT"]
    reason: str


class Backlog:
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


# Of the time until a request expires. The rest is for reporting a harness that hung.
_USABLE_SHARE: Final = 0.9
_CHECK_LIMIT_S: Final = 300


class Harness(msgspec.Struct, frozen=True):
    command: Sequence[str]
    variables: Mapping[str, str]
    limit_s: float
    # The ExecutionEnvironment that the operator states for this machine.
    environment: Manifest
    # More of them, for a machine with several kinds of GPU or software.
    other_environments: Sequence[Manifest] = ()
    # A command that exits with 0 if the machine is fit to measure.
    check: Sequence[str] = ()
    # The runner stops after this many unusable results in a row.
    max_failures: int | None = None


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
            resumed = slot.finished()
            measured = resumed or self._measure(request, proved, slot)
            if isinstance(measured, LeftOpen):
                machine_is_unfit = measured.code == "CHECK_FAILED"
                if self.backlog.leave(measured, wait=not machine_is_unfit):
                    self._tell(f"Request {slot.folder.name[:12]} stays open: {measured.reason}")
                if machine_is_unfit:
                    return
                continue
            self.backlog.left.pop(request.request, None)
            self._sign(request, proved, slot, *measured, resumed=resumed is not None)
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

    def _measure(self, request: RerunRow, proved: ProvedRun, slot: Slot) -> tuple[Ending, Manifest] | LeftOpen:
        harness, leave = self._harness, partial(LeftOpen, request.request, request.run)
        stated = (harness.environment, *harness.other_environments)
        fitting = [each for each in stated if not proved.misfits(each)]
        if not fitting:
            nearest = min(map(proved.misfits, stated), key=len)
            return leave("NO_FIT", "; ".join(nearest))
        environment = min(fitting, key=lambda each: each.digest != proved.original.spec.environment_digest)
        if fault := self._check_machine(slot):
            return leave("CHECK_FAILED", _with_last_line(f"the machine's check {fault}", slot.check_log))
        left_s = (datetime.fromisoformat(request.expires_at) - now()).total_seconds()
        limit_s = min(harness.limit_s, round(left_s * _USABLE_SHARE, 1))
        slot.begin(
            job_document(
                request, proved.original, result=slot.result, limit_s=limit_s, notes=slot.notes, environment=environment
            )
        )
        self._tell(f"Measuring {proved.original.run.metadata.name} in {slot.folder}")
        ending = run_harness(
            [*harness.command, str(slot.job)],
            {**harness.variables, "KILEDGER_JOB": str(slot.job), "KILEDGER_RESULT": str(slot.result)},
            stdout=slot.stdout,
            stderr=slot.stderr,
            limit_s=limit_s,
        )
        if ending.code == NOT_MEASURED:
            return leave("NOT_MEASURED", _with_last_line("the harness did not measure", slot.stderr))
        return slot.finish(ending, environment)

    def _check_machine(self, slot: Slot) -> str | None:
        """How the check failed, if there is one and it did."""
        harness, log = self._harness, slot.check_log
        if not harness.check:
            return None
        slot.folder.mkdir(parents=True, exist_ok=True)
        limit_s = min(harness.limit_s, _CHECK_LIMIT_S)
        ending = run_harness(harness.check, harness.variables, stdout=log, stderr=log, limit_s=limit_s)
        return None if ending.code == 0 else ending.account.removeprefix("the harness ")

    def _sign(
        self, request: RerunRow, proved: ProvedRun, slot: Slot, ending: Ending, environment: Manifest, *, resumed: bool
    ) -> None:
        original, output, notes, moment = proved.original, InputFile(slot.output), slot.remarks(), now()

        def result_of(reading: Reading) -> RerunCompleted:
            noted = replace(reading, caveats=[*notes, *reading.caveats])
            terms = {"request": request.request, "file_digest": output.digest}
            return completed_rerun(noted, original, environment=environment, moment=moment, **terms)

        reading = outcome_of(ending, output, original, environment)
        result = result_of(reading)
        if self._harness.check and proved.speaks_against(parse_manifest(result.run).spec_as(BenchmarkRun), request):
            # A check after a restart would say nothing about the machine as it was.
            fault = "was cut short by a restart" if resumed else self._check_machine(slot)
            if fault:
                reading = incomplete(f"the result speaks against the run, but the machine's check after it {fault}")
                result = result_of(reading)
        slot.save_unsent(self._client.sign(result, subject=request.run, key=self._key))
        for line in [*notes, *(f"warning: {remark}" for remark in reading.remarks)]:
            self._tell(line)
        if reading.status == INCOMPLETE and tail(slot.stderr):
            self._tell(f"The harness's own messages are in {slot.stderr}")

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


def _with_last_line(reason: str, log: Path) -> str:
    return ": ".join(filter(None, (reason, tail(log).rpartition("\n")[2])))
