"""What a worker does in the background. Each chore has its own thread, so a hung database stops only those on it."""

import asyncio
from collections.abc import Callable
from functools import partial

from api import metrics
from api.logs import describe, log
from api.settings import Settings
from api.worker.appends import Appends
from api.worker.threads import Threads
from ledger.clocks import describe_lead
from ledger.errors import LedgerError
from ledger.times import now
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
