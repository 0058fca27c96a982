"""The bytes of artifacts, in a folder or an S3 bucket. Each is named by its digest, and appears whole or not at all.

The store knows nothing of the log. Whoever uses it asks the log first whether an artifact is published.
"""

from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import IO, Final

import obstore
from obstore.exceptions import BaseError
from obstore.store import LocalStore, S3Store

from ledger.artifacts import checked_bytes
from ledger.errors import NotFound, Unavailable, Unreadable
from ledger.files.atomic import sync
from ledger.limits import MIB

_LOOKUPS_AT_ONCE: Final = 16


class ArtifactStore:
    def __init__(self, place: str | Path) -> None:
        """`place` is a folder, or `s3://BUCKET/PREFIX`. S3's address and keys come from the usual AWS_ variables."""
        self.place: Final = str(place)
        self._folder: Final = None if "://" in self.place else Path(place).absolute()
        if self._folder is None and not self.place.startswith("s3://"):
            raise Unreadable("BAD_URL", "--artifacts", "must be a folder, or look like s3://bucket/prefix")

    @cached_property
    def _objects(self) -> LocalStore | S3Store:
        if self._folder:
            return LocalStore(self._folder, mkdir=True)
        # A caller is waiting, so an outage must show within seconds. Plain HTTP is used only if the address says so.
        return S3Store.from_url(
            self.place,
            client_options={"allow_http": True, "connect_timeout": "3s", "read_timeout": "10s", "timeout": "300s"},
            retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=3)},
        )

    def held(self, digests: Collection[str]) -> set[str]:
        if self._folder or len(digests) < 2:
            return set(filter(self._holds, digests))
        with ThreadPoolExecutor(_LOOKUPS_AT_ONCE) as pool:
            return {digest for digest, held in zip(digests, pool.map(self._holds, digests), strict=True) if held}

    def read(self, digest: str) -> Iterator[bytes]:
        """Raises `Tampering` after the last piece if the object is damaged."""
        with self._reaching():
            try:
                stream = obstore.get(self._objects, _name(digest)).stream(min_chunk_size=MIB // 4)
            except FileNotFoundError:
                raise missing(digest) from None
            yield from checked_bytes(map(bytes, stream), digest)

    def write(self, digest: str, file: IO[bytes]) -> None:
        """The caller has checked the file against the digest."""
        file.seek(0)
        with self._reaching():
            obstore.put(self._objects, _name(digest), file, max_concurrency=2)
            if self._folder:
                sync(self._folder / _name(digest))
                sync(self._folder)

    def delete(self, digest: str) -> None:
        if self._is_unused:
            return
        with self._reaching():
            with suppress(FileNotFoundError):
                obstore.delete(self._objects, _name(digest))
            for draft in self._folder.glob(f"{_name(digest)}#*") if self._folder else ():  # left by a kill
                draft.unlink(missing_ok=True)

    def _holds(self, digest: str) -> bool:
        if self._is_unused:
            return False
        with self._reaching():
            try:
                obstore.head(self._objects, _name(digest))
            except FileNotFoundError:
                return False
        return True

    @property
    def _is_unused(self) -> bool:
        """A folder is made only by the first write, so that a read-only copy needs none."""
        return self._folder is not None and not self._folder.exists()

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError) as cause:
            why = f"cannot be used now: {str(cause).partition(chr(10))[0]}"
            raise Unavailable("STORE_UNAVAILABLE", f"the artifact store {self.place}", why) from None


def missing(digest: str) -> NotFound:
    why = "is published, but its bytes are not held here; whoever has the file can send it with `kiledger artifact add`"
    return NotFound("ARTIFACT_MISSING", f"artifact {digest}", why)


def _name(digest: str) -> str:
    return digest.removeprefix("sha256:")
