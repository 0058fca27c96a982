"""What a writing worker does in the background, four times a second."""

import asyncio
from typing import Final

from api import metrics
from api.logs import log
from api.worker.appends import Appends
from api.worker.threads import Threads
from ledger.errors import LedgerError
from projections.node.node import Node

_PERIOD_S: Final = 0.25


async def do_chores(node: Node, appends: Appends, thread: Threads) -> None:
    last_failure = ""
    while not node.read_only:
        await asyncio.sleep(_PERIOD_S)
        metrics.queued.set(appends.queued)
        try:
            await thread.run(node.guard.sync)
            await thread.run(node.sequencer.scrub)
            last_failure = ""
        except (LedgerError, OSError) as failure:
            if str(failure) != last_failure:
                log.error("chore failed", detail=str(failure))
            last_failure = str(failure)
