"""The parts of one server process, started and stopped together."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Final

from api.problems import AnyRequest
from api.settings import Settings
from api.worker.appends import Appends
from api.worker.bodies import Allowance
from api.worker.chores import do_chores
from api.worker.downloads import Downloads
from api.worker.readers import Readers
from api.worker.threads import Threads
from projections.node.node import Node


class Service:
    """Its parts' threads together stay below the size of the connection pool."""

    def __init__(self, settings: Settings) -> None:
        self.node: Final = Node(settings.home, read_only=settings.read_only, rates=settings.rates)
        # Apart, so that large batches cannot crowd out a rerun's result.
        self.single_bodies: Final = Allowance(settings)
        self.bulk_bodies: Final = Allowance(settings)
        self.appends: Final = Appends(self.node, settings)
        self.readers: Final = Readers(self.node)
        self.read: Final = self.readers.read
        self.downloads: Final = Downloads(self.node)

    @asynccontextmanager
    async def running(self, _: object = None) -> AsyncIterator[None]:
        chore_thread = Threads(1, "chores")
        chores = asyncio.create_task(do_chores(self.node, self.appends, chore_thread))
        try:
            yield
        finally:
            await self.appends.close()
            chores.cancel()
            for part in (self.readers, self.downloads, chore_thread, self.node):
                part.close()


def service_of(request: AnyRequest) -> Service:
    service: Service = request.app.state["service"]
    return service
