"""One pass over a runner's queue. A request is measured at most once, and its result is sent until it is answered."""

from collections.abc import Callable, Collection, Iterator
from typing import Final

import msgspec

from keys.ed25519 import PrivateKey
from kiledger.artifacts import transfer
from kiledger.client.client import LedgerClient
from kiledger.runner.answering import Answer
from kiledger.runner.job import ProvedRun
from kiledger.runner.machine import CannotMeasure, Harness, Machine, Obstacle
from kiledger.runner.spool import Slot, Spool
from ledger.errors import Conflict, Forbidden, NotFound, RateLimited, Refusal, Unavailable
from ledger.events.predicates import includes, require_role
from ledger.events.statement import open_event
from ledger.times import now
from projections import views
from projections.explaining import BLOCKS
from projections.rules.repeats import MEASURED_CAUSES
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
        self._is_store_down = False

    def work(self) -> Iterator[Delivery]:
        """Deliver what an earlier pass left unsent, then answer the requests that are open now."""
        for slot in self._spool.unsent():
            yield from self._deliver(slot)
        self._require_few_failures()
        self._require_runner()
        self._is_store_down = False
        for slot in self._spool.unpublished():
            self._publish(slot)
        queue = list(self._client.reruns(runner=self._key.id, state="open"))
        self.backlog.keep_only({queued.request for queued in queue})
        for queued in (each for each in queue if self.backlog.is_due(each.request)):
            proved = ProvedRun(self._client, queued.run)
            request = proved.request(queued.request, self._key.id)
            slot = self._spool.slot(request.request)
            if slot.signed or views.rerun_state(request, now()) != "open":
                continue
            try:
                if includes(proved.policy, "v3") and not request.repeats:
                    raise CannotMeasure("NO_FIT", f"{BLOCKS['REQUEST_PREDATES_POLICY']}, so it takes no result")
                result = Answer(request, proved, slot, self._machine, self._tell).result()
            except CannotMeasure as obstacle:
                left = LeftOpen(request.request, request.run, obstacle.code, obstacle.reason)
                if self.backlog.leave(left, wait=not obstacle.stops_every_job):
                    self._tell(f"Request {slot.folder.name[:12]} stays open: {left.reason}")
                if obstacle.stops_every_job:  # the next pass tries again
                    return
                continue
            slot.save_unsent(self._client.sign(result, subject=request.run, key=self._key))
            self.backlog.left.pop(request.request, None)
            yield from self._deliver(slot)
            self._publish(slot)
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

    def _publish(self, slot: Slot) -> None:
        """An outage of the store holds up no other job. The spool keeps the files, and the next pass tries again."""
        if slot.has_files_to_publish and not self._is_store_down:
            try:
                transfer.publish(self._client, self._key, map(transfer.Artifact.of_file, slot.files_to_publish()))
                slot.mark_published()
            except (Unavailable, RateLimited) as outage:
                self._is_store_down = True
                self._tell(f"warning: the raw output is kept in the spool, and will be sent later: {outage}")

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
        self._spool.save_failures(self._spool.failures() + 1 if rerun and _is_unusable(rerun) else 0)
        yield Delivery(request, rerun)


def _is_unusable(rerun: views.RerunView) -> bool:
    """A noisy machine, or a cheat that the referee caught, is no fault of the harness."""
    has_values = rerun.repeats and rerun.cause in MEASURED_CAUSES
    was_caught = rerun.checks and rerun.checks.referee == "failed"
    return rerun.verdict == "inconclusive" and not has_values and not was_caught
