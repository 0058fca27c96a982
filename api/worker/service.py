"""One worker's hold on the ledger: its writer, its reader threads and its background chores."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from tempfile import SpooledTemporaryFile
from typing import Any, Final, TypeVar

from litestar.response import Stream

from api import metrics
from api.logs import log
from api.problems import AnyRequest
from api.settings import Settings
from api.worker.bodies import Allowance, client_address
from api.worker.group_reader import GroupReader
from api.worker.writer import Outcome, Writer
from ledger.errors import LedgerError, Unavailable
from ledger.events.statement import Event
from ledger.limits import MIB
from ledger.store.sequencer import Submission
from projections.node.node import Node, refused_as_read_only
from projections.queries.reader import Reading
from projections.queries.runs import run_views
from projections.views import RunView

T = TypeVar("T")

_CHORE_PERIOD_S: Final = 0.25
_MAX_WAIT_S: Final = 15
_MAX_DOWNLOADS: Final = 16


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings: Final = settings
        self.node: Final = Node(settings.home, read_only=settings.read_only, rates=settings.rates)
        # Apart, so that large batches cannot crowd out a rerun's result.
        self.single_bodies: Final = Allowance(settings)
        self.bulk_bodies: Final = Allowance(settings)
        self._writer = None if settings.read_only else Writer(self.node.sequencer, settings.queued_events)
        # Apart from each other and from the writer, so that no kind of work can use up another's threads.
        # Together they stay below the size of the connection pool.
        self._readers = ThreadPoolExecutor(4, "reader")
        self._past_readers = ThreadPoolExecutor(2, "past-reader")
        self._bulk_readers = ThreadPoolExecutor(2, "bulk-reader")
        self._door = ThreadPoolExecutor(2, "door")
        self._triage = ThreadPoolExecutor(1, "triage")
        self._chores = ThreadPoolExecutor(1, "chores")
        self._downloads = 0
        self.run_views: Final = GroupReader[RunView](lambda names: self.read(lambda reading: run_views(reading, names)))

    @asynccontextmanager
    async def running(self, _: object = None) -> AsyncIterator[None]:
        chores = asyncio.create_task(self._do_chores())
        try:
            yield
        finally:
            if self._writer:
                await self._writer.close()
            chores.cancel()
            for threads in (
                self._readers,
                self._past_readers,
                self._bulk_readers,
                self._door,
                self._triage,
                self._chores,
            ):
                threads.shutdown(cancel_futures=True)
            self.node.close()

    def read(self, query: Callable[[Reading], T], at: int | None = None) -> asyncio.Future[T]:
        """Run `query` off the event loop, on the ledger as it stood at `at`."""
        return _in_thread(self._readers if at is None else self._past_readers, lambda: self._read(query, at))

    def at_door(self, work: Callable[[], T]) -> asyncio.Future[T]:
        """Run work on an incoming request off the event loop."""
        return _in_thread(self._door, work)

    async def download(self, produce: Callable[[Reading], Iterable[bytes]], media_type: str) -> Stream:
        """A large answer from one snapshot. It is spooled first, so that a slow client holds no transaction."""
        if self._downloads >= _MAX_DOWNLOADS:
            raise Unavailable("OVERLOADED", "server", "is sending too many exports and dossiers; try again")
        spool = _Spool(self)

        def fill() -> None:
            with self.node.reading(snapshot=True) as reading:
                for chunk in produce(reading):
                    spool.file.write(chunk)

        try:
            await _in_thread(self._bulk_readers, fill)
        except BaseException as error:
            spool.close()
            if isinstance(error, OSError):
                raise Unavailable("NO_SPACE", "server", "has no room to prepare this answer") from error
            raise
        return Stream(spool, media_type=media_type, headers={"Content-Length": str(spool.rewind())})

    async def append(self, events: Sequence[Event], scope: Any) -> list[Outcome]:
        if self._writer is None:
            raise refused_as_read_only()
        granted = not any(event.open_to_anyone for event in events) and await self._deserves_priority(events)
        address = client_address(scope, self.settings.trusted_proxies) if self.settings.rates else None
        return await self._writer.submit([Submission(event, address) for event in events], granted=granted)

    async def _deserves_priority(self, events: Sequence[Event]) -> bool:
        """New events of live, granted keys. Anyone can replay old ones. Authority is decided under the lock."""
        signers = {event.signer for event in events}

        def look_up(reading: Reading) -> bool:
            reading.state.keys.prefetch(signers)
            live = all((key := reading.state.keys[signer]) and key.revoked_at is None for signer in signers)
            return live and not reading.log.leaves_by_id([event.id for event in events])

        return await _in_thread(self._triage, lambda: self._read(look_up, None))

    def _read(self, query: Callable[[Reading], T], at: int | None) -> T:
        try:
            with self.node.reading(at) as reading:
                return query(reading)
        except Unavailable as outage:
            if outage.code != "DATABASE_UNAVAILABLE":
                raise
        # The connection may only have been stale, as after a restart of the database.
        with self.node.reading(at) as reading:
            return query(reading)

    async def _do_chores(self) -> None:
        last_failure = ""
        while self._writer:
            await asyncio.sleep(_CHORE_PERIOD_S)
            metrics.queued.set(self._writer.queued)
            try:
                await _in_thread(self._chores, self.node.guard.sync)
                await _in_thread(self._chores, self.node.sequencer.scrub)
                last_failure = ""
            except (LedgerError, OSError) as failure:
                if str(failure) != last_failure:
                    log.error("chore failed", detail=str(failure))
                last_failure = str(failure)


class _Spool:
    """A prepared answer. It counts as a download until it is sent or dropped."""

    def __init__(self, service: Service) -> None:
        self.file = SpooledTemporaryFile(MIB)  # noqa: SIM115
        self._service = service
        service._downloads += 1

    def rewind(self) -> int:
        size = self.file.tell()
        self.file.seek(0)
        return size

    def close(self) -> None:
        if not self.file.closed:
            self.file.close()
            self._service._downloads -= 1

    __del__ = close

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            while chunk := self.file.read(MIB // 4):
                yield chunk
        finally:
            self.close()


def service_of(request: AnyRequest) -> Service:
    service: Service = request.app.state["service"]
    return service


def _in_thread(threads: ThreadPoolExecutor, work: Callable[[], T]) -> asyncio.Future[T]:
    deadline = time.monotonic() + _MAX_WAIT_S

    def unless_stale() -> T:
        if time.monotonic() > deadline:
            raise Unavailable("OVERLOADED", "server", "has too much work waiting; try again")
        return work()

    return asyncio.get_running_loop().run_in_executor(threads, unless_stale)
