"""Runs database reads on threads, so that they do not block the event loop.

Health checks, look-ups, ordinary reads and searches each have a lane, and none waits for another lane's threads.
Every read has a time budget, and one that can be long is stopped when its visitor leaves.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from typing import Final, Generic, TypeVar
from weakref import WeakValueDictionary

from api.settings import Settings
from api.worker.bodies import client_address
from api.worker.threads import Threads, in_time, overloaded, settle
from api.worker.visits import current_visit, while_visitor_waits
from ledger.errors import Unavailable
from ledger.store.budget import Budget
from projections.node.node import Node
from projections.queries.reader import LedgerReader
from projections.queries.runs import run_views
from projections.views import RunView

T = TypeVar("T")

_GROUP_READS: Final = 64
_WAIT_FOR_TURN_S: Final = 8  # with the largest budget, a read still ends within ANSWER_WITHIN_S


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


class Lane:
    """Threads at which addresses take turns, so that a visitor with many connections waits behind only itself."""

    def __init__(self, name: str, settings: Settings, *, threads: int, per_address: int) -> None:
        self._name, self._proxies, self._per_address = name, settings.trusted_proxies, per_address
        self._threads, self._free = Threads(threads, name), asyncio.Semaphore(threads)
        self._turns = WeakValueDictionary[str, asyncio.Semaphore]()

    async def run(self, work: Callable[[], T]) -> T:
        address = client_address(visit.scope, self._proxies) if (visit := current_visit.get()) else ""
        async with AsyncExitStack() as held:
            try:
                async with asyncio.timeout(_WAIT_FOR_TURN_S):
                    await held.enter_async_context(
                        self._turns.setdefault(address, asyncio.Semaphore(self._per_address))
                    )
                    await held.enter_async_context(self._free)
            except TimeoutError:
                raise overloaded(f"has too many {self._name} waiting") from None
            return await self._threads.run(work)

    def close(self) -> None:
        self._threads.close()


class Readers:
    """Each method runs `query` on the ledger, as it stood at `at` where there is one."""

    def __init__(self, node: Node, settings: Settings) -> None:
        self._node, self._budget_s = node, settings.read_budget_s
        self._health, self._lookups = Threads(2, "health"), Threads(2, "look-ups")
        self._pages = Lane("reads", settings, threads=3, per_address=2)
        # A second thread would not search faster, because of the GIL, and would slow every other lane.
        self._searches = Lane("searches", settings, threads=1, per_address=1)
        self._run_views = GroupReader[RunView](
            lambda names: self._read(self._lookups, lambda reader: run_views(reader, names))
        )

    async def check_health(self, query: Callable[[LedgerReader], T]) -> T:
        return await self._read(self._health, query)

    async def look_up(self, query: Callable[[LedgerReader], T]) -> T:
        """For a read of a few rows, whatever the visitor asks."""
        return await self._read(self._lookups, query)

    async def read(self, query: Callable[[LedgerReader], T], at: int | None = None) -> T:
        """For a read whose cost follows from the size of its page."""
        async with while_visitor_waits():
            return await self._read(self._pages, query, at)

    async def search(self, query: Callable[[LedgerReader], T], at: int | None = None) -> T:
        """For a read that may go through every run."""
        async with while_visitor_waits():
            return await self._read(self._searches, query, at)

    async def run(self, work: Callable[[], T]) -> T:
        """Run work that opens its own connection and may have to wait for the database."""
        async with in_time():
            return await self._pages.run(work)

    async def run_view(self, name: str) -> RunView:
        async with in_time():
            return await self._run_views.submit(name)

    def close(self) -> None:
        for lane in (self._health, self._lookups, self._pages, self._searches):
            lane.close()

    async def _read(self, lane: Lane | Threads, query: Callable[[LedgerReader], T], at: int | None = None) -> T:
        budget = Budget(self._budget_s)

        def work() -> T:
            budget.start()
            return read_now(self._node, query, at, budget)

        try:
            async with in_time():
                return await lane.run(work)
        finally:
            budget.cancel()  # cancelling a task does not stop its thread


def read_now(node: Node, query: Callable[[LedgerReader], T], at: int | None = None, budget: Budget | None = None) -> T:
    try:
        with node.reading(at, budget=budget) as reader:
            return query(reader)
    except Unavailable as outage:
        if outage.code != "DATABASE_UNAVAILABLE" or (budget and budget.is_spent()):
            raise
    # The connection may only have been stale, as after a restart of the database.
    with node.reading(at, budget=budget) as reader:
        return query(reader)
