"""One pass over a runner's queue. A request is measured at most once, and its result is sent until it is answered."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Final

import msgspec

from keys.ed25519 import PrivateKey
from kiledger.client.client import LedgerClient
from kiledger.harness.reading import INCOMPLETE
from kiledger.harness.results import completed_rerun
from kiledger.runner.job import job_document, outcome_of
from kiledger.runner.process import Ending, run_harness
from kiledger.runner.proved import ProvedRun
from kiledger.runner.spool import Slot, Spool
from ledger.errors import Forbidden, NotFound, RateLimited, Refusal, Unavailable
from ledger.events.roles import require_role
from ledger.events.statement import open_event
from ledger.files.source import InputFile
from ledger.manifests.manifest import Manifest
from ledger.times import now
from projections import views
from projections.rows import RerunRow
from projections.wire import Problem, problem_of

# Of the time until a request expires. The rest is for reporting a harness that hung.
_USABLE_SHARE: Final = 0.9


class Harness(msgspec.Struct, frozen=True):
    command: Sequence[str]
    variables: Mapping[str, str]
    limit_s: float
    # The ExecutionEnvironment that the operator states for this machine.
    environment: Manifest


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

    def work(self) -> Iterator[Delivery]:
        """Deliver what an earlier pass left unsent, then answer the requests that are open now."""
        for slot in self._spool.unsent():
            yield from self._deliver(slot)
        self._require_runner()
        for queued in list(self._client.reruns(runner=self._key.id, state="open")):
            proved = ProvedRun(self._client, queued.run)
            request = proved.request(queued.request, self._key.id)
            slot = self._spool.slot(request.request)
            if not slot.signed and views.rerun_state(request, now()) == "open":
                self._answer(request, proved, slot)
                yield from self._deliver(slot)

    def _require_runner(self) -> None:
        try:
            granted = self._client.key(self._key.id)
        except NotFound:
            granted = None
        if granted and granted.revoked:
            raise Forbidden("KEY_REVOKED", "--key", f"this key was revoked at event {granted.revoked_at}")
        require_role(granted.role if granted else None, "runner", action="answering reruns")

    def _measure(self, request: RerunRow, proved: ProvedRun, slot: Slot) -> tuple[Ending, Manifest]:
        harness = self._harness
        for obstacle in proved.obstacles(harness.environment):
            self._tell(f"warning: the verdict will be inconclusive: {obstacle}")
        left_s = (datetime.fromisoformat(request.expires_at) - now()).total_seconds()
        limit_s = min(harness.limit_s, round(left_s * _USABLE_SHARE, 1))
        slot.begin(job_document(request, proved.original, result=slot.result, limit_s=limit_s))
        self._tell(f"Measuring {proved.original.run.metadata.name} in {slot.folder}")
        ending = run_harness(
            [*harness.command, str(slot.job)],
            {**harness.variables, "KILEDGER_JOB": str(slot.job), "KILEDGER_RESULT": str(slot.result)},
            stdout=slot.stdout,
            stderr=slot.stderr,
            limit_s=limit_s,
        )
        return slot.finish(ending, harness.environment)

    def _answer(self, request: RerunRow, proved: ProvedRun, slot: Slot) -> None:
        ending, environment = slot.finished() or self._measure(request, proved, slot)
        original, output = proved.original, InputFile(slot.output)
        reading = outcome_of(ending, output, original, environment)
        result = completed_rerun(
            reading, original, request=request.request, environment=environment, file_digest=output.digest, moment=now()
        )
        slot.save_unsent(self._client.sign(result, subject=request.run, key=self._key))
        for remark in reading.remarks:
            self._tell(f"warning: {remark}")
        if reading.status == INCOMPLETE and slot.stderr.exists() and slot.stderr.stat().st_size:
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
        yield Delivery(request, rerun)
