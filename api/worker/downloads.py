"""Sends exports, dossiers and artifacts. Each goes to a temporary file first, so a slow client holds no transaction.

Each kind has its own `Downloads`, so that exports cannot crowd out the dossiers that runners need.
"""

import asyncio
import hashlib
import shutil
import tempfile
import threading
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress
from typing import Any, Final

import msgspec
from litestar.response.base import ASGIResponse

from api.http_caching import entity_tag
from api.settings import Settings
from api.worker.bodies import client_address
from api.worker.outbox import STALL_BYTES, STALL_S
from api.worker.threads import Threads, in_time, overloaded
from api.worker.visits import while_visitor_waits
from ledger.errors import Unavailable
from ledger.limits import MIB

Headers = Sequence[tuple[bytes, bytes]]

_IN_MEMORY_BYTES: Final = MIB


class DownloadLimits(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    at_once: int
    per_address: int
    # No download starts while those in progress hold this many bytes. A single download may be any size.
    held_bytes: int
    # The disk of the temporary folder keeps this share free, or `spare_bytes` if that is less.
    spare_share: float
    spare_bytes: int


EXPORTS: Final = DownloadLimits(
    name="exports", at_once=8, per_address=2, held_bytes=2048 * MIB, spare_share=0.1, spare_bytes=512 * MIB
)
DOSSIERS: Final = DownloadLimits(
    name="dossiers", at_once=32, per_address=8, held_bytes=1024 * MIB, spare_share=0.02, spare_bytes=64 * MIB
)


class Downloads:
    def __init__(self, limits: DownloadLimits, settings: Settings) -> None:
        self._limits, self._settings, self._threads = limits, settings, Threads(2, limits.name)
        self._open: set[_Spool] = set()

    async def prepare(
        self, produce: Callable[[], Generator[bytes, None, None]], media_type: str, scope: Any, headers: Headers = ()
    ) -> ASGIResponse:
        address = client_address(scope, self._settings.trusted_proxies)
        spool = self._admit(address, [(b"content-type", media_type.encode()), *headers])
        loop, begun = asyncio.get_running_loop(), asyncio.Event()
        has_thread = threading.Event()

        def fill() -> None:
            has_thread.set()
            with closing(produce()) as pieces:
                for piece in pieces:
                    self._write(spool, piece)
                    loop.call_soon_threadsafe(begun.set)

        filling = self._threads.run(fill)
        filling.add_done_callback(lambda _: begun.set())
        try:
            async with while_visitor_waits():
                async with in_time():  # only the first piece has a deadline, because a long log takes long to write
                    await begun.wait()
                await filling
        except BaseException as error:
            filling.cancel()
            spool.close()  # the thread then fails at its next piece
            if isinstance(error, OSError):
                raise no_space() from error
            if isinstance(error, Unavailable) and not has_thread.is_set():
                raise overloaded(f"is preparing too many {self._limits.name}") from error
            raise
        return spool

    def close(self) -> None:
        self._threads.close()

    def _admit(self, address: str, headers: Headers) -> "_Spool":
        limits = self._limits
        if sum(spool.address == address for spool in self._open) >= limits.per_address:
            raise overloaded(f"is already sending {limits.per_address} {limits.name} to this address")
        if len(self._open) >= limits.at_once or sum(spool.size for spool in self._open) >= limits.held_bytes:
            raise overloaded(f"is sending too many {limits.name}")
        self._open.add(spool := _Spool(address, headers, self._open.discard))
        return spool

    def _write(self, spool: "_Spool", piece: bytes) -> None:
        if spool.size + len(piece) > _IN_MEMORY_BYTES:
            disk = shutil.disk_usage(tempfile.gettempdir())
            if disk.free - len(piece) < min(self._limits.spare_bytes, self._limits.spare_share * disk.total):
                raise no_space()
        spool.size += spool.file.write(piece)
        spool.hashed.update(piece)


class _Spool(ASGIResponse):
    """A prepared answer. It counts as a download until it is sent or its reader stalls."""

    def __init__(self, address: str, headers: Headers, release: Callable[["_Spool"], None]) -> None:
        self.address, self.size, self._headers, self._release = address, 0, headers, release
        self.hashed = hashlib.sha256()
        self.file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115 (see `close`)

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        headers = [*self._headers, (b"content-length", b"%d" % self.size), entity_tag(self.hashed)]
        with closing(self), suppress(TimeoutError):
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            self.file.seek(0)
            for _ in range(0, self.size or 1, STALL_BYTES):  # an empty answer needs its one message too
                piece = self.file.read(STALL_BYTES)
                async with asyncio.timeout(STALL_S):
                    await send({"type": "http.response.body", "body": piece, "more_body": self.file.tell() < self.size})

    def close(self) -> None:
        self._release(self)
        with suppress(OSError):  # closing flushes the file, which fails on a full disk
            self.file.close()


def no_space() -> Unavailable:
    return Unavailable("NO_SPACE", "server", "has too little disk space for this request; try again later")
