"""A time limit on a reply that keeps arriving, byte by byte, without ever amounting to anything.

httpx limits each read from the socket, but not their sum. It reads on by itself until it has all the headers, or the
next piece of a body, so the limit has to be checked between those reads.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Final

from ledger.errors import Unavailable


class _Wait:
    def __init__(self, limit_s: float, where: str) -> None:
        self._limit_s, self._where = limit_s, where
        self._deadline: float | None = None

    def check(self) -> None:
        """The time counts from the first read, and so leaves out the sending of the request."""
        self._deadline = self._deadline or time.monotonic() + self._limit_s
        if time.monotonic() > self._deadline:
            raise Unavailable("REPLY_TOO_SLOW", self._where, f"sent nothing usable for {self._limit_s:g} s")


_wait: Final[ContextVar[_Wait | None]] = ContextVar("wait", default=None)


@contextmanager
def arriving_within(limit_s: float, where: str) -> Iterator[None]:
    """Limit the block's reads from connections that `watch_connections` has seen."""
    token = _wait.set(_Wait(limit_s, where))
    try:
        yield
    finally:
        _wait.reset(token)


def watch_connections(event: str, details: dict[str, Any]) -> None:
    """A request's `trace` extension, which is the only place where httpx shows a connection before its reply."""
    if event.endswith((".connect_tcp.complete", ".start_tls.complete")):
        stream = details["return_value"]
        read = stream.read

        def checked_read(max_bytes: int, timeout: float | None = None) -> Any:
            if wait := _wait.get():
                wait.check()
            return read(max_bytes, timeout)

        stream.read = checked_read
