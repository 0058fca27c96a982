"""Short reads in groups: those that queued up during one trip to the database share the next.

A thread for each read would hand the GIL back and forth at every row, which costs several times the read itself.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, Final, TypeVar

from ledger.errors import LedgerError
from projections.store.reading import Reading

T = TypeVar("T")

_GROUP_READS: Final = 64

_Waiting = tuple[Callable[[Reading], Any], asyncio.Future[Any]]


class GroupReader:
    def __init__(self, read: Callable[[Callable[[Reading], Any]], Awaitable[Any]]) -> None:
        """`read` runs one function on a fresh reading, off the event loop."""
        self._read = read
        self._waiting: list[_Waiting] = []
        self._draining: asyncio.Task[None] | None = None

    def submit(self, query: Callable[[Reading], T]) -> asyncio.Future[T]:
        """The group's reading is taken after this call, so it holds everything acknowledged before it."""
        loop = asyncio.get_running_loop()
        answer: asyncio.Future[T] = loop.create_future()
        self._waiting.append((query, answer))
        if self._draining is None:
            self._draining = loop.create_task(self._drain())
        return answer

    async def _drain(self) -> None:
        try:
            while group := self._waiting[:_GROUP_READS]:
                del self._waiting[:_GROUP_READS]
                for (_, answer), result in zip(group, await self._results(group), strict=True):
                    settle(answer, result)
        finally:
            self._draining = None

    async def _results(self, group: list[_Waiting]) -> list[Any]:
        try:
            results: list[Any] = await self._read(lambda reading: [_attempt(query, reading) for query, _ in group])
        except Exception as outage:
            return [outage] * len(group)
        return results


def _attempt(query: Callable[[Reading], T], reading: Reading) -> T | Exception:
    try:
        return query(reading)
    except LedgerError as error:  # any other is the connection's, and so the whole group's
        return error


def settle(future: asyncio.Future[T], result: T | Exception) -> None:
    if future.cancelled():
        return
    if isinstance(result, Exception):
        future.set_exception(result)
    else:
        future.set_result(result)
