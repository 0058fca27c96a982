"""Small thread pools and deadlines. Each kind of blocking work has its own pool, so none can starve another."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Final, TypeVar

from ledger.errors import Unavailable

T = TypeVar("T")

MAX_WAIT_S: Final = 15
SILENCE_LIMIT_S: Final = 12  # the server gives up on a database that is silent for this long
ANSWER_WITHIN_S: Final = 18  # the caller gets an answer within this time, whatever happens


class Threads:
    def __init__(self, count: int, name: str) -> None:
        self._pool = ThreadPoolExecutor(count, name)

    def run(self, work: Callable[[], T]) -> asyncio.Future[T]:
        """Work that waited too long for a thread is refused and never started."""
        deadline = time.monotonic() + MAX_WAIT_S

        def unless_stale() -> T:
            if time.monotonic() > deadline:
                raise overloaded("has too much work waiting")
            return work()

        return asyncio.get_running_loop().run_in_executor(self._pool, unless_stale)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)


@asynccontextmanager
async def in_time(limit_s: float = ANSWER_WITHIN_S) -> AsyncIterator[None]:
    """Fail with 503 after `limit_s`. An append may still commit later, and sending it again appends nothing."""
    try:
        async with asyncio.timeout(limit_s):
            yield
    except TimeoutError:
        raise unanswered(limit_s) from None


def unanswered(limit_s: float) -> Unavailable:
    return Unavailable("DATABASE_UNAVAILABLE", "database", f"gave no answer within {limit_s} s")


def overloaded(why: str) -> Unavailable:
    return Unavailable("OVERLOADED", "server", f"{why}; try again")


def settle(future: asyncio.Future[T], result: T | Exception) -> None:
    if future.done():
        return
    if isinstance(result, Exception):
        future.set_exception(result)
    else:
        future.set_result(result)
