"""The parts of one server process, started and stopped together.

What a worker does in the background. Each chore has its own thread, so a hung database stops only those on it.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING, Final

from api import metrics
from api.logs import describe, log
from api.problems import AnyRequest
from api.settings import Settings
from api.worker.appends import Appends
from api.worker.bodies import Allowance
from api.worker.downloads import DOSSIERS, EXPORTS, Downloads
from api.worker.readers import Readers
from api.worker.threads import SILENCE_LIMIT_S, Threads
from ledger.errors import LedgerError
from ledger.limits import ENVELOPE_BYTES
from ledger.times import describe_lead, now
from projections.node.node import Node
from projections.node.sealing import seal_if_due


def start_chores(node: Node, appends: Appends, settings: Settings) -> list[asyncio.Task[None]]:
    chores: list[tuple[float, Callable[[], object]]] = [(3600, partial(_warn_if_ahead, node))]
    if not node.read_only:
        chores += [(0.25, node.guard.sync), (0.25, node.sequencer.scrub), (2, partial(_evict_frozen_writers, node))]
        if (every_s := settings.seal_every_s) is not None:
            chores.append((min(max(every_s, 0.1), 1), partial(seal_if_due, node, every_s)))
    if folder := settings.metrics_folder:
        chores.append((metrics.SHARE_EVERY_S, lambda: metrics.share(folder, queued=appends.queued)))
    return [asyncio.create_task(_repeat(chore, period_s)) for period_s, chore in chores]


async def _repeat(chore: Callable[[], object], period_s: float) -> None:
    thread, last_failure = Threads(1, "chore"), ""
    try:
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
    finally:
        thread.close()


def _warn_if_ahead(node: Node) -> None:
    with node.reading() as reader:
        if lead := describe_lead(reader.head.recorded_at, now()):
            log.warning("time ahead", detail=lead)


def _evict_frozen_writers(node: Node) -> None:
    if count := node.database.evict_frozen_writers():
        log.warning("ended the append of a frozen node", count=count)


if TYPE_CHECKING:
    from api.worker.witnessing import Witnessing


class Service:
    """Its parts' threads together stay below the size of the connection pool."""

    def __init__(self, settings: Settings) -> None:
        self.node: Final = Node(
            settings.home, read_only=settings.read_only, rates=settings.rates, silence_limit_s=SILENCE_LIMIT_S
        )
        self.settings: Final = settings
        # Apart, so that large batches cannot crowd out a rerun's result.
        # One address cannot fill it, nor the queue for screening, so a runner's large result gets through.
        self.single_bodies: Final = Allowance(settings, bytes_per_address=8 * ENVELOPE_BYTES)
        self.bulk_bodies: Final = Allowance(settings)
        self.appends: Final = Appends(self.node, settings)
        self.readers: Final = Readers(self.node)
        self.read: Final = self.readers.read
        self.exports: Final = Downloads(EXPORTS, settings)
        self.dossiers: Final = Downloads(DOSSIERS, settings)

    @asynccontextmanager
    async def running(self, _: object = None) -> AsyncIterator[None]:
        witnessing = await self._start_witnessing()
        chores = start_chores(self.node, self.appends, self.settings)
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
            for part in (self.readers, self.exports, self.dossiers, self.node):
                part.close()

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
