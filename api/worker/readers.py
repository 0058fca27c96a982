"""Reads, off the event loop."""

from collections.abc import Callable
from typing import TypeVar

from api.worker.group_reader import GroupReader
from api.worker.threads import Threads, in_time
from ledger.errors import Unavailable
from projections.node.node import Node
from projections.queries.reader import LedgerReader
from projections.queries.runs import run_views
from projections.views import RunView

T = TypeVar("T")


class Readers:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._present, self._past = Threads(4, "reader"), Threads(2, "past-reader")
        self._run_views = GroupReader[RunView](lambda names: self.read(lambda reader: run_views(reader, names)))

    async def read(self, query: Callable[[LedgerReader], T], at: int | None = None) -> T:
        """Run `query` on the ledger as it stood at `at`."""
        async with in_time():
            return await (self._present if at is None else self._past).run(lambda: read_now(self._node, query, at))

    async def run(self, work: Callable[[], T]) -> T:
        """For work that opens its own connection, and may wait for the database."""
        async with in_time():
            return await self._past.run(work)

    async def run_view(self, name: str) -> RunView:
        async with in_time():
            return await self._run_views.submit(name)

    def close(self) -> None:
        self._present.close()
        self._past.close()


def read_now(node: Node, query: Callable[[LedgerReader], T], at: int | None = None) -> T:
    try:
        with node.reading(at) as reader:
            return query(reader)
    except Unavailable as outage:
        if outage.code != "DATABASE_UNAVAILABLE":
            raise
    # The connection may only have been stale, as after a restart of the database.
    with node.reading(at) as reader:
        return query(reader)
