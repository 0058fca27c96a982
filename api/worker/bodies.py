"""Taking bodies from strangers: bounded in size, in time, and in how many are held at once."""

import asyncio
from typing import Any, Self

from api.settings import Settings
from api.worker.threads import overloaded
from ledger import limits
from ledger.errors import Malformed, TooLarge

# Bodies this small are never turned away for lack of room, so that large ones cannot crowd them out.
_ALWAYS_ROOM_BYTES = 64 * limits.KIB


class Allowance:
    """The bytes of one kind of body that a worker may hold. When it is full, the slowest sender loses its place."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.held = 0
        self.arriving: dict[Body, None] = {}  # large and unfinished, oldest first

    def make_room(self) -> None:
        while self.held > self.settings.buffered_bytes and self.arriving:
            next(iter(self.arriving)).drop()


class Body:
    """One request's body. Its bytes count against the allowance until the block ends."""

    def __init__(self, allowance: Allowance) -> None:
        self._allowance, self._size, self._dropped = allowance, 0, False
        self._chunks: list[bytes] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.drop()

    def drop(self) -> None:
        self._allowance.held -= self._size
        self._allowance.arriving.pop(self, None)
        self._size, self._dropped, self._chunks = 0, True, []

    async def read(self, scope: Any, receive: Any, *, limit: int, code: str) -> bytes:
        allowance, settings, loop = self._allowance, self._allowance.settings, asyncio.get_running_loop()
        announced = next((value for name, value in scope["headers"] if name == b"content-length"), b"")
        length = int(announced) if announced.isdigit() else -1
        if length > limit:
            raise _too_large(code, limit)
        deadline, more = loop.time() + settings.body_timeout_s, True
        while more and not self._dropped:
            try:
                async with asyncio.timeout_at(min(deadline, loop.time() + settings.body_pause_s)):
                    message = await receive()
            except TimeoutError:
                raise Malformed("BODY_TOO_SLOW", "body", "did not arrive in time") from None
            if message["type"] != "http.request":
                raise Malformed("BODY_INCOMPLETE", "body", "ended early")
            self._chunks.append(chunk := message.get("body", b""))
            self._size += len(chunk)
            allowance.held += len(chunk)
            # Waiting for the empty last message would cost another trip to Granian's thread.
            more = message.get("more_body", False) and self._size != length
            if self._size > limit:
                raise _too_large(code, limit)
            if self._size > _ALWAYS_ROOM_BYTES:
                allowance.arriving[self] = None
                allowance.make_room()
        if self._dropped:
            raise overloaded("holds too many large requests")
        allowance.arriving.pop(self, None)
        whole, self._chunks = b"".join(self._chunks), []
        return whole


def _too_large(code: str, limit: int) -> TooLarge:
    return TooLarge(code, "body", f"is larger than {limits.describe_bytes(limit)}")
