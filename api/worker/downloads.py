"""Exports and dossiers. Each is spooled from one snapshot first, so that a slow client holds no transaction."""

from collections.abc import AsyncIterator, Callable, Iterable
from tempfile import SpooledTemporaryFile
from typing import Final

from litestar.response import Stream

from api.worker.threads import Threads, overloaded
from ledger.errors import Unavailable
from ledger.limits import MIB
from projections.node.node import Node
from projections.queries.reader import LedgerReader

_MAX_DOWNLOADS: Final = 16


class Downloads:
    def __init__(self, node: Node) -> None:
        self._node, self._threads = node, Threads(2, "download")
        self.open = 0

    async def prepare(self, produce: Callable[[LedgerReader], Iterable[bytes]], media_type: str) -> Stream:
        if self.open >= _MAX_DOWNLOADS:
            raise overloaded("is sending too many exports and dossiers")
        spool = _Spool(self)

        def fill() -> None:
            with self._node.reading(snapshot=True) as reader:
                for chunk in produce(reader):
                    spool.file.write(chunk)

        try:
            await self._threads.run(fill)
        except BaseException as error:
            spool.close()
            if isinstance(error, OSError):
                raise Unavailable("NO_SPACE", "server", "has no room to prepare this answer") from error
            raise
        return Stream(spool, media_type=media_type, headers={"Content-Length": str(spool.rewind())})

    def close(self) -> None:
        self._threads.close()


class _Spool:
    """A prepared answer. It counts as a download until it is sent or dropped."""

    def __init__(self, downloads: Downloads) -> None:
        self.file = SpooledTemporaryFile(MIB)  # noqa: SIM115
        self._downloads = downloads
        downloads.open += 1

    def rewind(self) -> int:
        size = self.file.tell()
        self.file.seek(0)
        return size

    def close(self) -> None:
        if not self.file.closed:
            self.file.close()
            self._downloads.open -= 1

    __del__ = close

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            while chunk := self.file.read(MIB // 4):
                yield chunk
        finally:
            self.close()
