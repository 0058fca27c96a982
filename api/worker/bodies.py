"""Reads request bodies within limits on their size, their time, and the memory that each address may use."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from ipaddress import IPv4Network, IPv6Address, IPv6Network, ip_address
from math import inf
from typing import Any, Self

from api.settings import Settings
from api.worker.threads import overloaded
from ledger import limits
from ledger.errors import Malformed, TooLarge

# Bodies this small are never turned away for lack of room, so that large ones cannot crowd them out.
_ALWAYS_ROOM_BYTES = 64 * limits.KIB
# Each unfinished body holds a connection, and some connections must be left for other clients.
_MAX_UNFINISHED = 400


def client_address(scope: Any, proxies: Sequence[IPv4Network | IPv6Network]) -> str:
    """The nearest address that is not a trusted proxy. An IPv6 address stands for its /64, which one host may own."""
    peer = (scope.get("client") or ("unknown",))[0]
    if not proxies and ":" not in peer:
        return str(peer)
    forwarded = b",".join(value for name, value in scope["headers"] if name == b"x-forwarded-for")
    found = "unknown"
    for hop in [peer, *reversed(forwarded.decode("latin-1").split(","))]:
        try:
            address = ip_address(hop.strip())
        except ValueError:
            break
        if isinstance(address, IPv6Address):
            address = address.ipv4_mapped or address
        found = str(IPv6Network((int(address), 64), strict=False) if address.version == 6 else address)
        if not any(address in network for network in proxies):
            break
    return found


class Allowance:
    """The memory that a worker allows for one kind of body. When it is full, the oldest unfinished body is dropped."""

    def __init__(self, settings: Settings, *, bytes_per_address: float = inf) -> None:
        self.settings = settings
        self.held = 0
        self.held_by: Counter[str] = Counter()
        self.bytes_per_address = bytes_per_address
        # Both map an unfinished body to its sender's address, oldest first.
        self.large: dict[Body, str] = {}
        self.unfinished: dict[Body, str] = {}

    def count(self, address: str, size: int) -> None:
        self.held += size
        self.held_by[address] += size
        if not self.held_by[address]:
            del self.held_by[address]

    def make_room(self, sender: str) -> None:
        if self.held_by[sender] > self.bytes_per_address:
            for body in [body for body, address in self.large.items() if address == sender]:
                if self.held_by[sender] > self.bytes_per_address:
                    body.drop()
        while self.held > self.settings.buffered_bytes and self.large:
            next(iter(self.large)).drop()
        if len(self.unfinished) > _MAX_UNFINISHED:
            ((busiest, _),) = Counter(self.unfinished.values()).most_common(1)
            next(body for body, address in self.unfinished.items() if address == busiest).drop()


class Body:
    """One request's body. Its bytes count against the allowance until the block ends."""

    def __init__(self, allowance: Allowance) -> None:
        self._allowance, self._size, self._dropped, self._address = allowance, 0, False, ""
        self._chunks: list[bytes] = []
        self._waiting: asyncio.Timeout | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.drop()

    def drop(self) -> None:
        self._allowance.count(self._address, -self._size)
        self._leave_queues()
        self._size, self._dropped, self._chunks = 0, True, []
        if self._waiting and not self._waiting.expired():
            self._waiting.reschedule(0)  # wakes `read`, so that the connection is released at once

    async def read(self, scope: Any, receive: Any, *, limit: int, code: str) -> bytes:
        allowance, settings, loop = self._allowance, self._allowance.settings, asyncio.get_running_loop()
        announced = next((value for name, value in scope["headers"] if name == b"content-length"), b"")
        length = int(announced) if announced.isdigit() else -1
        if length > limit:
            raise _too_large(code, limit)
        self._address = allowance.unfinished[self] = client_address(scope, settings.trusted_proxies)
        allowance.make_room(self._address)
        deadline, more = loop.time() + settings.body_timeout_s, True
        while more and not self._dropped:
            message = await self._next(receive, min(deadline, loop.time() + settings.body_pause_s))
            self._chunks.append(chunk := message.get("body", b""))
            self._size += len(chunk)
            allowance.count(self._address, len(chunk))
            # Waiting for the empty last message would cost another trip to Granian's thread.
            more = message.get("more_body", False) and self._size != length
            if self._size > limit:
                raise _too_large(code, limit)
            if self._size > _ALWAYS_ROOM_BYTES:
                allowance.large[self] = self._address
                allowance.make_room(self._address)
        if self._dropped:
            raise overloaded("holds too many large or unfinished requests")
        self._leave_queues()
        whole, self._chunks = b"".join(self._chunks), []
        return whole

    async def _next(self, receive: Any, deadline: float) -> Any:
        """Wait for the next piece. The message is empty if the body was dropped in the meantime."""
        try:
            async with asyncio.timeout_at(deadline) as self._waiting:
                message = await receive()
        except TimeoutError:
            if self._dropped:
                return {}
            raise Malformed("BODY_TOO_SLOW", "body", "did not arrive in time; send the request again") from None
        finally:
            self._waiting = None
        if message["type"] != "http.request":
            raise Malformed("BODY_INCOMPLETE", "body", "ended before it was complete; send the request again")
        return message

    def _leave_queues(self) -> None:
        self._allowance.large.pop(self, None)
        self._allowance.unfinished.pop(self, None)


def _too_large(code: str, limit: int) -> TooLarge:
    return TooLarge(code, "body", f"is larger than {limits.describe_bytes(limit)}")
