"""Taking bodies from strangers: bounded in size, in time, and in how many are held at once."""

import asyncio
import re
from collections.abc import Sequence
from ipaddress import IPv4Network, IPv6Address, IPv6Network, ip_address
from typing import Any, Self

import msgspec

from api.settings import Settings
from ledger import limits
from ledger.errors import Malformed, Refusal, TooLarge, Unavailable
from ledger.events.statement import Event, open_envelope
from ledger.strict_json import too_deep

# An escaped backslash, a surrogate pair, or (in the group) half of one.
_ESCAPES = re.compile(rb"\\\\|\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F]|(\\u[dD][89a-fA-F])")
# Bodies this small are never turned away for lack of room, so that large ones cannot crowd them out.
_ALWAYS_ROOM_BYTES = 64 * limits.KIB
_ONE_TOO_MANY = msgspec.defstruct(
    "OneTooMany",
    [(f"item{place}", msgspec.Raw, msgspec.Raw()) for place in range(limits.BATCH_EVENTS + 1)],
    array_like=True,
)


class Intake:
    """The bytes of all the bodies that one worker holds."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.held = 0


class Body:
    """One request's body. Its bytes count against the worker's allowance until the block ends."""

    def __init__(self, intake: Intake) -> None:
        self._intake, self._size = intake, 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._intake.held -= self._size

    async def read(self, scope: Any, receive: Any, *, limit: int, code: str) -> bytes:
        intake, loop = self._intake, asyncio.get_running_loop()
        announced = next((value for name, value in scope["headers"] if name == b"content-length"), b"")
        if announced.isdigit() and int(announced) > limit:
            raise _too_large(code, limit)
        chunks, deadline = [], loop.time() + intake.settings.body_timeout_s
        while True:
            try:
                async with asyncio.timeout_at(min(deadline, loop.time() + intake.settings.body_pause_s)):
                    message = await receive()
            except TimeoutError:
                raise Malformed("BODY_TOO_SLOW", "body", "did not arrive in time") from None
            if message["type"] != "http.request":
                raise Malformed("BODY_INCOMPLETE", "body", "ended early")
            chunks.append(message.get("body", b""))
            self._size += len(chunks[-1])
            intake.held += len(chunks[-1])
            if self._size > limit:
                raise _too_large(code, limit)
            if self._size > _ALWAYS_ROOM_BYTES and intake.held > intake.settings.buffered_bytes:
                raise Unavailable("OVERLOADED", "server", "holds too many large requests; try again")
            if not message.get("more_body"):
                return b"".join(chunks)


def open_each(envelopes: Sequence[msgspec.Raw], origin: str) -> list[Event | Refusal]:
    """Check each envelope apart, so that a bad one spoils no neighbour."""
    opened: list[Event | Refusal] = []
    for envelope in envelopes:
        try:
            opened.append(open_envelope(bytes(envelope), origin))
        except Refusal as refusal:
            opened.append(refusal.with_traceback(None))
    return opened


def client_address(scope: Any, proxies: Sequence[IPv4Network | IPv6Network]) -> str:
    """The nearest address that is not a trusted proxy's. IPv6 counts by /64, which one host often has whole."""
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


def split_batch(body: bytes) -> list[msgspec.Raw]:
    if b"\\u" in body:
        # Half a surrogate pair would fail the whole array here. As a stray byte it fails only its own envelope.
        body = _ESCAPES.sub(lambda escape: b"\xff" if escape[1] else escape[0], body)
    try:
        # Decoding into a fixed number of slots keeps an array of millions of tiny items from being built.
        slots = msgspec.structs.astuple(msgspec.json.decode(body, type=_ONE_TOO_MANY))
    except msgspec.DecodeError as cause:
        raise Malformed("MALFORMED_JSON", "body", f"must be a JSON array of envelopes: {cause}") from None
    except RecursionError:
        raise too_deep("body") from None
    if len(slots[-1]):
        raise TooLarge("BATCH_TOO_LARGE", "body", f"holds more than {limits.BATCH_EVENTS:,} envelopes")
    return [slot for slot in slots if len(slot)]


def _too_large(code: str, limit: int) -> TooLarge:
    return TooLarge(code, "body", f"is larger than {limits.describe_bytes(limit)}")
