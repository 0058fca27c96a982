"""Who a read is for: the visitor's address, and whether the visitor still waits for the answer."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Any, Final, NamedTuple

from ledger.errors import Malformed

# Most reads are over by then, and so never pay for a task that watches their connection.
_WATCH_AFTER_S: Final = 0.05


class Visit(NamedTuple):
    scope: Any
    receive: Any


# The request that the running task serves. `Edge` sets it, so that no route has to pass it on.
current_visit: Final[ContextVar[Visit | None]] = ContextVar("visit", default=None)


@asynccontextmanager
async def while_visitor_waits() -> AsyncIterator[None]:
    """Cancel the block if the connection closes. Only a GET is watched, since watching would consume a body."""
    visit, loop = current_visit.get(), asyncio.get_running_loop()
    if visit is None or visit.scope["method"] != "GET":
        yield
        return
    watchers: list[asyncio.Task[None]] = []

    async def watch() -> None:
        while (await visit.receive())["type"] != "http.disconnect":
            pass
        waiting.reschedule(0)

    starter = loop.call_later(_WATCH_AFTER_S, lambda: watchers.append(loop.create_task(watch())))
    try:
        async with asyncio.timeout(None) as waiting:
            yield
    except TimeoutError:
        if not waiting.expired():
            raise
        raise Malformed("VISITOR_LEFT", "connection", "was closed before the answer was ready") from None
    finally:
        starter.cancel()
        for watcher in watchers:
            watcher.cancel()
