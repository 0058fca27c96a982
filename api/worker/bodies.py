"""Taking bodies from strangers: bounded in size, in time, and in how many are held at once."""

import asyncio
import re
from collections.abc import Sequence
from ipaddress import IPv4Network, IPv6Address, IPv6Network, ip_address
from itertools import islice
from typing import Any, Self

import msgspec

from api.settings import Settings
from ledger import limits
from ledger.errors import Malformed, Refusal, TooLarge, Unavailable
from ledger.events.statement import Event, open_envelope
from ledger.strict_json import too_deep

_HIGH, _LOW = rb"\\u[dD][89abAB][0-9a-fA-F]{2}", rb"\\u[dD][c-fC-F]"
_LONE_SURROGATE = re.compile(rb"%b(?!%b)|%b(?<!%b%b)" % (_HIGH, _LOW, _LOW, _HIGH, _LOW))
# Bodies this small are never turned away for lack of room, so that large ones cannot crowd them out.
_ALWAYS_ROOM_BYTES = 64 * limits.KIB
_ONE_TOO_MANY = msgspec.defstruct(
    "OneTooMany",
    [(f"item{place}", msgspec.Raw, msgspec.Raw()) for place in range(limits.BATCH_EVENTS + 1)],
    array_like=True,
)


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
            raise Unavailable("OVERLOADED", "server", "holds too many large requests; try again")
        allowance.arriving.pop(self, None)
        whole, self._chunks = b"".join(self._chunks), []
        return whole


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
    try:
        # Decoding into a fixed number of slots keeps an array of millions of tiny items from being built.
        slots = msgspec.structs.astuple(msgspec.json.decode(_with_surrogates_marked(body), type=_ONE_TOO_MANY))
    except msgspec.DecodeError as cause:
        raise Malformed("MALFORMED_JSON", "body", f"must be a JSON array of envelopes: {cause}") from None
    except RecursionError:
        raise too_deep("body") from None
    if len(slots[-1]):
        raise TooLarge("BATCH_TOO_LARGE", "body", f"holds more than {limits.BATCH_EVENTS:,} envelopes")
    return [slot for slot in slots if len(slot)]


def _with_surrogates_marked(body: bytes) -> bytes | bytearray:
    """Half a surrogate pair would fail the whole array. As a stray byte it fails only its own envelope."""
    if b"\\u" not in body:
        return body
    marked = bytearray(body)
    for escape in islice(_LONE_SURROGATE.finditer(body.replace(b"\\\\", b"__")), 100 * limits.BATCH_EVENTS):
        marked[escape.start()] = 0xFF
    return marked


def _too_large(code: str, limit: int) -> TooLarge:
    return TooLarge(code, "body", f"is larger than {limits.describe_bytes(limit)}")
