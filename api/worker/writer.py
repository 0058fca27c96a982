"""Group commit: whatever queued up during one transaction goes into the next, with one checkpoint.

Events from granted keys have their own lane, which is served first, so a flood of notes cannot hold up a rerun.
"""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import Final

import msgspec

from api import metrics
from api.logs import describe, log
from api.worker.threads import ANSWER_WITHIN_S, MAX_WAIT_S, overloaded, settle, unanswered
from ledger.errors import LedgerError, Refusal
from ledger.store.sequencer import Accepted, Sequencer, Submission

GROUP_EVENTS: Final = 256
_LINGER_S: Final = 0.025

Outcome = Accepted | Refusal


class _Job(msgspec.Struct):
    """One request's events. They stay together and in order."""

    submissions: Sequence[Submission]
    done: asyncio.Future[list[Outcome]]
    queued_at: float


class Writer:
    def __init__(self, sequencer: Sequencer, capacity: int) -> None:
        self._sequencer, self._capacity = sequencer, capacity
        self._lanes: dict[bool, deque[_Job]] = {True: deque(), False: deque()}
        self._queued = {True: 0, False: 0}
        self._last_group = 0
        self.last_commit_failed = False
        self._thread = ThreadPoolExecutor(1, "writer")
        self._draining: asyncio.Task[None] | None = None

    @property
    def queued(self) -> int:
        return sum(self._queued.values())

    def submit(self, submissions: Sequence[Submission], *, granted: bool) -> asyncio.Future[list[Outcome]]:
        """The future resolves only after the commit, and fails if that takes too long."""
        if self._queued[granted] + len(submissions) > self._capacity:
            raise overloaded("has too many events waiting")
        loop = asyncio.get_running_loop()
        job = _Job(submissions, loop.create_future(), time.monotonic())
        self._lanes[granted].append(job)
        self._queued[granted] += len(submissions)
        if self._draining is None:
            self._draining = loop.create_task(self._drain())
        return job.done

    async def close(self) -> None:
        if self._draining:
            await self._draining
        self._thread.shutdown()

    async def _drain(self) -> None:
        try:
            while group := await self._next_group():
                self._last_group = len(group)
                commit = asyncio.get_running_loop().run_in_executor(self._thread, self._commit, group)
                while not (await asyncio.wait([commit], timeout=0.5))[0]:
                    self._give_up_on_overdue(group)
                for job, result in zip(group, commit.result(), strict=True):
                    settle(job.done, result)
        finally:
            self._draining, self._last_group = None, 0

    def _give_up_on_overdue(self, group: list[_Job]) -> None:
        """The events may still commit, which is safe: sending an event again appends nothing."""
        for job in chain(group, *self._lanes.values()):
            if time.monotonic() - job.queued_at > ANSWER_WITHIN_S:
                settle(job.done, unanswered(ANSWER_WITHIN_S))

    async def _next_group(self) -> list[_Job]:
        await self._linger()
        group: list[_Job] = []
        count, oldest = 0, time.monotonic() - MAX_WAIT_S
        for granted, lane in self._lanes.items():
            while lane and count < GROUP_EVENTS:
                job = lane.popleft()
                self._queued[granted] -= len(job.submissions)
                if job.queued_at < oldest:
                    settle(job.done, overloaded("has too many events waiting"))
                else:
                    group.append(job)
                    count += len(job.submissions)
        return group

    async def _linger(self) -> None:
        """Under load, the clients just answered will soon send more. Waiting for them halves the number of commits."""
        expected = min(self.queued + self._last_group, GROUP_EVENTS)
        deadline = time.monotonic() + _LINGER_S
        while self._last_group > 2 and self.queued < expected and not self._lanes[True] and time.monotonic() < deadline:
            await asyncio.sleep(0.001)

    def _commit(self, group: list[_Job]) -> list[list[Outcome] | Exception]:
        submissions = [submission for job in group for submission in job.submissions]
        try:
            with metrics.commit_seconds.time():
                outcomes = self._sequencer.append(submissions)
        except LedgerError as outage:
            metrics.commit_failures.labels(outage.code).inc()
            self.last_commit_failed = outage.code == "DATABASE_UNAVAILABLE"
            return [type(outage)(*outage.args) for _ in group]
        except Exception as bug:
            metrics.commit_failures.labels("INTERNAL_ERROR").inc()
            log.error("commit failed", **describe(bug))
            # Retry each request alone, so that an event that triggers a bug fails only its own request.
            return [bug] if len(group) == 1 else [result for job in group for result in self._commit([job])]
        self.last_commit_failed = False
        _count(submissions, outcomes)
        remaining = iter(outcomes)
        return [[next(remaining) for _ in job.submissions] for job in group]


def _count(submissions: Sequence[Submission], outcomes: Sequence[Outcome]) -> None:
    pairs = zip(submissions, outcomes, strict=True)
    accepted = [(each.event.type, outcome.new) for each, outcome in pairs if isinstance(outcome, Accepted)]
    types = Counter(name for name, is_new in accepted if is_new)
    for name, count in types.items():
        metrics.appended.labels(name).inc(count)
    if repeats := len(accepted) - types.total():
        metrics.repeated.inc(repeats)
