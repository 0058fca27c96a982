"""Short reads in groups: those that queued up during one trip to the database share the next.

A thread for each read would hand the GIL back and forth at every row, which costs several times the read itself.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Final, Generic, TypeVar

from api.worker.threads import settle

T = TypeVar("T")

_GROUP_READS: Final = 64


class GroupReader(Generic[T]):
    def __init__(self, read: Callable[[list[str]], Awaitable[Sequence[T | Exception]]]) -> None:
        """`read` gives an answer or an error for each name."""
        self._read = read
        self._waiting: list[tuple[str, asyncio.Future[T]]] = []
        self._draining: asyncio.Task[None] | None = None

    def submit(self, name: str) -> asyncio.Future[T]:
        """The group is read after this call, so it holds everything acknowledged before it."""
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
