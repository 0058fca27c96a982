"""The server's use of the artifact store. It has threads of its own, so an outage of the store delays nothing else."""

import asyncio
import hashlib
import io
import tempfile
from collections import Counter
from collections.abc import AsyncIterable, Callable, Collection, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any, Final, TypeVar

import msgspec
from cachetools import TTLCache
from litestar.response.base import ASGIResponse

from api.settings import Settings
from api.worker.bodies import client_address
from api.worker.downloads import DownloadLimits, Downloads, no_space
from api.worker.readers import Readers
from api.worker.threads import Threads, overloaded
from ledger.artifacts import artifact_too_large
from ledger.errors import Gone, Invalid, LedgerError, Malformed, NotFound, RateLimited, Tampering, Unavailable
from ledger.limits import ARTIFACT_BYTES, MIB, WASTED_UPLOADS_PER_ADDRESS_PER_MINUTE
from ledger.manifests.fields import Digest
from ledger.store.artifacts import ArtifactStore, missing
from projections.node.node import Node
from projections.queries import artifacts as queries
from projections.views import ArtifactStatus, RunArtifact

T = TypeVar("T")
Stated = TypeVar("Stated", ArtifactStatus, RunArtifact)

_DOWNLOADS: Final = DownloadLimits(
    name="artifacts", at_once=32, per_address=8, held_bytes=1024 * MIB, spare_share=0.02, spare_bytes=64 * MIB
)
# No browser may run an artifact, whatever it holds.
_INERT: Final = [(b"content-disposition", b"attachment"), (b"content-security-policy", b"default-src 'none'; sandbox")]
_UPLOADS_AT_ONCE, _UPLOADS_PER_ADDRESS = 32, 8
_UPLOAD_S: Final = 600
_RECORD_BYTES: Final = MIB
_EXPANDED_RECORDS: Final = 25


class _Repeat(msgspec.Struct):
    output: Digest


class _Record(msgspec.Struct):
    repeats: list[_Repeat]


class Artifacts:
    def __init__(self, node: Node, readers: Readers, settings: Settings) -> None:
        self._node, self._read, self._settings = node, readers.read, settings
        place = settings.artifacts or (settings.home.folder and settings.home.artifacts_folder)
        self._store: Final = ArtifactStore(place) if place else None
        self._threads, self._downloads = Threads(4, "artifacts"), Downloads(_DOWNLOADS, settings)
        self._uploading = Counter[str]()
        # A successful upload happens only once for each published artifact, so only the others need a rate limit.
        self._wasted: TTLCache[str, list[int]] = TTLCache(100_000, 60)
        self._swept = 0

    def close(self) -> None:
        self._threads.close()
        self._downloads.close()

    async def in_thread(self, work: Callable[[], T]) -> T:
        return await self._threads.run(work)

    async def held(self, digests: Collection[str]) -> set[str]:
        store = self._store
        return await self.in_thread(lambda: store.held(digests)) if store and digests else set()

    async def with_held(self, items: Sequence[Stated]) -> list[Stated]:
        held = await self.held({each.digest for each in items if each.state == "missing"})
        return [msgspec.structs.replace(each, state="held") if each.digest in held else each for each in items]

    async def of_run(self, named: Sequence[RunArtifact]) -> list[RunArtifact]:
        """Adds what is held, and the outputs that the newest reruns' records name."""
        records = [each for each in await self.with_held(named) if (each.role, each.state) == ("record", "held")]
        outputs = {each.request: await self._outputs_in(each.digest) for each in records[-_EXPANDED_RECORDS:]}
        digests = [digest for some in outputs.values() for digest in some]
        states = await self._read(lambda reader: {each: queries.state_of(reader, each) for each in digests})
        listed = []
        for each in named:
            repeats = outputs.get(each.request) or []
            if each.role == "record":
                listed += [
                    each,
                    *(RunArtifact(digest, "output", states[digest], request=each.request) for digest in repeats),
                ]
            elif each.digest not in repeats:
                listed.append(each)
        return await self.with_held(listed)

    async def start_of(self, digest: str, most_bytes: int) -> tuple[bytes, bool]:
        """The first bytes of an artifact, and whether they are all of it. The whole is read, to check its digest."""

        def read() -> tuple[bytes, bool]:
            start = io.BytesIO()
            for piece in self._pieces(digest):
                start.write(piece[: max(0, most_bytes + 1 - start.tell())])
            return start.getvalue()[:most_bytes], start.tell() <= most_bytes

        return await self.in_thread(read)

    async def download(self, name: str, scope: Any) -> ASGIResponse:
        digest = await self._published(name)
        return await self._downloads.prepare(lambda: self._pieces(digest), "application/octet-stream", scope, _INERT)

    async def upload(
        self, name: str, body: AsyncIterable[bytes], announced: int | None, scope: Any
    ) -> tuple[str, bool]:
        """The whole digest, and whether the bytes are new here."""
        digest = await self._published(name)
        if await self.held([digest]):
            return digest, False
        if (announced or 0) > ARTIFACT_BYTES:
            raise artifact_too_large("body")
        if (store := self._store) is None or self._node.read_only:
            raise Unavailable("READ_ONLY", "server", "is read-only; send the artifact to the ledger's own address")
        with self._upload_slot(scope), tempfile.SpooledTemporaryFile(MIB) as file:
            if (found := await self._receive(body, file)) != digest:
                raise Invalid("DIGEST_MISMATCH", "body", f"has the digest {found}, and not {digest}")
            await self.in_thread(lambda: store.write(digest, file))
        try:
            await self._read(lambda reader: queries.published_digest(reader, digest))
        except Gone:  # an erasure that races an upload wins
            await self.in_thread(lambda: store.delete(digest))
            raise
        return digest, True

    def sweep(self) -> None:
        """Delete the bytes of what was erased since the last sweep. After a restart it begins at the log's start."""
        if self._store and not self._node.read_only:
            with self._node.reading() as reader:
                erased, size = queries.erased_since(reader, self._swept), reader.size
            for digest in erased:
                self._store.delete(digest)
            self._swept = size

    async def _published(self, name: str) -> str:
        try:
            return await self._read(lambda reader: queries.published_digest(reader, name))
        except Gone:
            with suppress(Unavailable):  # so that whoever hears "erased" can rely on it at once
                await self.in_thread(self.sweep)
            raise

    def _pieces(self, digest: str) -> Generator[bytes, None, None]:
        if self._store is None:
            raise missing(digest)
        try:
            yield from self._store.read(digest)
        except Tampering:
            if not self._node.read_only:
                self._store.delete(digest)  # so that the right bytes can be sent again
            raise missing(digest) from None

    async def _outputs_in(self, record: str) -> list[str]:
        try:
            repeats = msgspec.json.decode((await self.start_of(record, _RECORD_BYTES))[0], type=_Record).repeats
        except (NotFound, msgspec.DecodeError, ValueError, RecursionError):  # a runner may name any file as its record
            return []
        return [each.output for each in repeats[:_EXPANDED_RECORDS]]

    @contextmanager
    def _upload_slot(self, scope: Any) -> Iterator[None]:
        address = client_address(scope, self._settings.trusted_proxies)
        wasted = self._wasted.setdefault(address, [0])
        if self._settings.rates and wasted[0] >= WASTED_UPLOADS_PER_ADDRESS_PER_MINUTE:
            raise RateLimited("RATE_LIMITED", "client address", "has sent too many wrong uploads; try again in 60 s")
        if self._uploading[address] >= _UPLOADS_PER_ADDRESS or self._uploading.total() >= _UPLOADS_AT_ONCE:
            raise overloaded("is receiving too many artifacts")
        self._uploading += {address: 1}
        try:
            yield
        except LedgerError as error:
            wasted[0] += not isinstance(error, Unavailable)
            raise
        finally:
            self._uploading -= {address: 1}

    async def _receive(self, body: AsyncIterable[bytes], file: IO[bytes]) -> str:
        """Writes the body to the file, and returns its digest."""
        hashed, loop = hashlib.sha256(), asyncio.get_running_loop()
        deadline = loop.time() + _UPLOAD_S
        try:
            async with asyncio.timeout(self._settings.body_pause_s) as waiting:
                async for piece in body:
                    if file.tell() + len(piece) > ARTIFACT_BYTES:
                        raise artifact_too_large("body")
                    hashed.update(piece)
                    file.write(piece)
                    waiting.reschedule(min(deadline, loop.time() + self._settings.body_pause_s))
        except TimeoutError:
            raise Malformed("BODY_TOO_SLOW", "body", "did not arrive in time; send the request again") from None
        except OSError:
            raise no_space() from None
        return f"sha256:{hashed.hexdigest()}"
