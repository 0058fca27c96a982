"""The parts of one server process, started and stopped together."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Final

from api.problems import AnyRequest
from api.settings import Settings
from api.worker.appends import Appends
from api.worker.bodies import Allowance
from api.worker.chores import start_chores
from api.worker.downloads import DOSSIERS, EXPORTS, Downloads
from api.worker.readers import Readers
from api.worker.threads import SILENCE_LIMIT_S
from ledger.limits import ENVELOPE_BYTES
from projections.node.node import Node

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
