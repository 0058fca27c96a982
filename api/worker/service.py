"""Starts and stops the parts of one server process, including its background tasks."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, closing
from functools import partial
from typing import TYPE_CHECKING, Final

from api import metrics
from api.logs import describe, log
from api.problems import AnyRequest
from api.settings import Settings
from api.worker.appends import Appends
from api.worker.artifacts import Artifacts
from api.worker.bodies import Allowance
from api.worker.downloads import DOSSIERS, EXPORTS, Downloads
from api.worker.outbox import Outbox
from api.worker.readers import Readers
from api.worker.threads import SILENCE_LIMIT_S, Threads
from ledger.errors import LedgerError
from ledger.limits import ENVELOPE_BYTES
from ledger.times import describe_lead, now
from projections.node.node import Node
from projections.node.sealing import seal_if_due

if TYPE_CHECKING:
    from api.worker.witnessing import Witnessing


class Service:
    """Everything that the routes use. Its threads together must number fewer than the pool's connections."""

    def __init__(self, settings: Settings) -> None:
        self.node: Final = Node(
            settings.home, read_only=settings.read_only, rates=settings.rates, silence_limit_s=SILENCE_LIMIT_S
        )
        self.settings: Final = settings
        # Single events have their own allowance, so that large batches cannot crowd out a rerun's result.
        # One address gets only a part of it, which also limits that address's share of the signature checks.
        self.single_bodies: Final = Allowance(settings, bytes_per_address=8 * ENVELOPE_BYTES)
        self.bulk_bodies: Final = Allowance(settings)
        self.appends: Final = Appends(self.node, settings)
        self.readers: Final = Readers(self.node, settings)
        self.read: Final = self.readers.read
        self.outbox: Final = Outbox(settings)
        self.exports: Final = Downloads(EXPORTS, settings)
        self.dossiers: Final = Downloads(DOSSIERS, settings)
        self.artifacts: Final = Artifacts(self.node, self.readers, settings)

    @asynccontextmanager
    async def running(self, _: object = None) -> AsyncIterator[None]:
        witnessing = await self._start_witnessing()
        chores = [asyncio.create_task(_repeat(chore, period_s)) for period_s, chore in self._chores()]
        if witnessing:
            chores.append(asyncio.create_task(witnessing.keep_sending()))
        try:
            yield
        finally:
            await self.appends.close()
            for chore in chores:
                chore.cancel()
            await asyncio.wait(chores)
            if witnessing:
                await witnessing.close()
            for part in (self.readers, self.exports, self.dossiers, self.artifacts, self.node):
                part.close()

    def _chores(self) -> Iterator[tuple[float, Callable[[], object]]]:
        """Each background task, with the seconds between its runs."""
        node = self.node
        yield 3600, partial(_warn_if_ahead, node)
        if not node.read_only:
            yield 0.25, node.guard.sync
            yield 0.25, node.sequencer.scrub
            yield 1, self.artifacts.sweep
            yield 2, partial(_evict_frozen, node)
            if (every_s := self.settings.seal_every_s) is not None:
                yield min(max(every_s, 0.1), 1), partial(seal_if_due, node, every_s)
        if folder := self.settings.metrics_folder:
            yield metrics.SHARE_EVERY_S, lambda: metrics.share(folder, queued=self.appends.queued)

    async def _start_witnessing(self) -> "Witnessing | None":
        if self.settings.witnesses is None or self.node.read_only:
            return None
        from api.worker.witnessing import Witnessing  # a node with no witnesses needs no HTTP client

        witnessing = Witnessing(self.node, self.settings.witnesses)
        await witnessing.ask_first()
        return witnessing


def service_of(request: AnyRequest) -> Service:
    service: Service = request.app.state["service"]
    return service


async def _repeat(chore: Callable[[], object], period_s: float) -> None:
    """Each task has its own thread, so a hung database stops only the tasks that use it."""
    last_failure = ""
    with closing(Threads(1, "chore")) as thread:
        while True:
            await asyncio.sleep(min(period_s, 0.25))
            try:
                await thread.run(chore)
                last_failure = ""
            except (LedgerError, OSError) as failure:
                if str(failure) != last_failure:
                    log.error("chore failed", code=getattr(failure, "code", "FILE_ERROR"), detail=str(failure))
                last_failure = str(failure)
            except Exception as bug:
                log.error("chore failed", **describe(bug))
            await asyncio.sleep(max(0, period_s - 0.25))


def _warn_if_ahead(node: Node) -> None:
    with node.reading() as reader:
        if lead := describe_lead(reader.head.recorded_at, now()):
            log.warning("time ahead", detail=lead)


def _evict_frozen(node: Node) -> None:
    if count := node.database.evict_frozen_writers():
        log.warning("ended the append of a frozen node", count=count)
