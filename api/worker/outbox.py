"""Sends large answers piece by piece, within limits on their time and on the memory that they hold together.

Granian would take a whole answer at once, and keep it for as long as its visitor did not read it.
"""

import asyncio
from collections import Counter
from contextlib import suppress
from typing import Any, Final

from api.http_caching import Send
from api.settings import Settings
from api.worker.bodies import client_address
from ledger.limits import KIB

# A visitor who takes longer than STALL_S over this many bytes has stalled.
STALL_BYTES: Final = 256 * KIB
STALL_S: Final = 10
# Granian keeps a few pieces of an answer that was given up, until its connection closes.
_PIECE_BYTES: Final = 64 * KIB


class Outbox:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        # Each answer's time limit, with its visitor's address and its size, oldest first.
        self._sending: dict[asyncio.Timeout, tuple[str, int]] = {}

    async def deliver(self, body: bytes, scope: Any, send: Send) -> None:
        """An answer that is given up ends short of its Content-Length, so nobody takes it for a whole one."""
        address, loop = client_address(scope, self._settings.trusted_proxies), asyncio.get_running_loop()
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as limit:
                self._make_room(len(body))
                self._sending[limit] = address, len(body)
                try:
                    for start in range(0, len(body), _PIECE_BYTES):
                        if start % STALL_BYTES == 0 and limit in self._sending:
                            limit.reschedule(loop.time() + STALL_S)
                        piece, more = body[start : start + _PIECE_BYTES], start + _PIECE_BYTES < len(body)
                        await send({"type": "http.response.body", "body": piece, "more_body": more})
                finally:
                    self._sending.pop(limit, None)

    def _make_room(self, needed: int) -> None:
        """Give up the oldest answers of the address that holds the most."""
        held = Counter[str]()
        for address, size in self._sending.values():
            held[address] += size
        while self._sending and held.total() + needed > self._settings.buffered_bytes:
            ((greediest, _),) = held.most_common(1)
            limit = next(limit for limit, (address, _) in self._sending.items() if address == greediest)
            held[greediest] -= self._sending.pop(limit)[1]
            if not limit.expired():
                limit.reschedule(0)
