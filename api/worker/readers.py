"""Runs database reads on threads, so that they do not block the event loop."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Final, Generic, TypeVar

from api.worker.threads import Threads, in_time, settle
from ledger.errors import Unavailable
from projections.node.node import Node
from projections.queries.reader import LedgerReader
from projections.queries.runs import run_views
from projections.views import RunView

T = TypeVar("T")

_GROUP_READS: Final = 64


class GroupReader(Generic[T]):
    """Answers all the short reads that queued up during one trip to the database in the next trip.

    A thread for each read would hand the GIL back and forth at every row, which costs several times the read itself.
    """

    def __init__(self, read: Callable[[list[str]], Awaitable[Sequence[T | Exception]]]) -> None:
        """`read` returns an answer or an error for each name."""
        self._read = read
        self._waiting: list[tuple[str, asyncio.Future[T]]] = []
        self._draining: asyncio.Task[None] | None = None

    def submit(self, name: str) -> asyncio.Future[T]:
        """The read starts after this call, so it sees every event that was acknowledged before it."""
        loop = asyncio.get_running_loop()
        answer: asyncio.Future[T] = loop.create_future()
        self._waiting.append((name, answer))
        if self._draining is None:
            self._draining = loop.create_task(self._drain())
        return answer

    async def _drain(self) -> None:
        try:
            while group := self._waiting[:_GROUP_READS]:
                del self._waiting[:_GROUP_READS]
                try:
                    results = await self._read([name for name, _ in group])
                except Exception as outage:
                    results = [outage] * len(group)
                for (_, answer), result in zip(group, results, strict=True):
                    settle(answer, result)
        finally:
            self._draining = None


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
        """Run work that opens its own connection and may have to wait for the database."""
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
