"""Reading a reply's body within bounds: on its size, before and after decompression, and on how slowly it comes."""

import time
from collections.abc import Iterable, Iterator
from typing import Final

import httpx

from ledger.errors import Unavailable
from ledger.limits import KIB, describe_bytes

# The only compression that is accepted. It expands about 1,000 times at most, so a slice gives at most 4 MiB.
ENCODING: Final = "gzip"
_SLICE_BYTES: Final = 4 * KIB
# A body may take this long, and a second more for each SLOWEST_BYTES_PER_S bytes that have come.
GRACE_S: Final = 120
SLOWEST_BYTES_PER_S: Final = 4 * KIB


def body_chunks(response: httpx.Response, most_bytes: int, where: str) -> Iterator[bytes]:
    """The decompressed body of a streamed response."""
    encoding = response.headers.get("Content-Encoding", "").lower() or "identity"
    if encoding not in ("identity", ENCODING):
        raise Unavailable("NOT_A_LEDGER", where, f"answered in the encoding {encoding[:40]}, which was not asked for")
    assert isinstance(response.stream, httpx.SyncByteStream)
    response.stream = _Wire(response.stream, most_bytes, where, sliced=encoding == ENCODING)
    return _at_most(response.iter_bytes(), most_bytes, where)


def too_large(where: str, most_bytes: int) -> Unavailable:
    return Unavailable("REPLY_TOO_LARGE", where, f"is longer than the {describe_bytes(most_bytes)} that a client takes")


class _Wire(httpx.SyncByteStream):
    """The bytes as they arrive. They need a bound of their own, since endless gzip can decompress to nothing."""

    def __init__(self, stream: httpx.SyncByteStream, most_bytes: int, where: str, *, sliced: bool) -> None:
        self._stream, self._most_bytes, self._where, self._sliced = stream, most_bytes, where, sliced

    def __iter__(self) -> Iterator[bytes]:
        left_s, asked = float(GRACE_S), time.monotonic()
        for chunk in _at_most(self._stream, self._most_bytes, self._where):
            left_s += len(chunk) / SLOWEST_BYTES_PER_S - (time.monotonic() - asked)
            if left_s < 0:
                why = f"arrives at less than {describe_bytes(SLOWEST_BYTES_PER_S)} a second"
                raise Unavailable("REPLY_TOO_SLOW", self._where, why)
            if self._sliced:
                yield from (chunk[start : start + _SLICE_BYTES] for start in range(0, len(chunk), _SLICE_BYTES))
            else:
                yield chunk
            asked = time.monotonic()  # the reader's own time does not count

    def close(self) -> None:
        self._stream.close()


def _at_most(chunks: Iterable[bytes], most_bytes: int, where: str) -> Iterator[bytes]:
    count = 0
    for chunk in chunks:
        count += len(chunk)
        if count > most_bytes:
            raise too_large(where, most_bytes)
        yield chunk
