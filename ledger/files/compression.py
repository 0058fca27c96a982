"""Reading gzip and zstd, with a bound on how far they expand."""

import gzip
import io
import sys
import zlib
from collections.abc import Callable
from typing import IO, Any, Final

from ledger.errors import TooLarge, Unreadable
from ledger.limits import MIB

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

_OPENERS: Final[dict[bytes, Callable[[Any], Any]]] = {
    b"\x1f\x8b": gzip.open,
    b"\x28\xb5\x2f\xfd": zstd.open,
    b"\x50\x2a\x4d\x18": zstd.open,  # the skippable frame that pzstd starts with
}
# Any file may expand this far, whatever its size.
_FREE_BYTES: Final = 8 * MIB
# Compressed input is taken in slices, so that a bomb is known for one by its first few.
_SLICE_BYTES: Final = 512


def decompressed(file: "io.BufferedReader[Any]", name: str, ratio: int) -> "io.BufferedReader[Any]":
    """The file itself if it is not compressed."""
    for magic, opener in _OPENERS.items():
        if file.peek(len(magic)).startswith(magic):
            return io.BufferedReader(_BoundedExpansion(file, opener, name, ratio), MIB // 4)
    return file


class Borrowed(io.RawIOBase):
    """Reads a file without ever closing it, at most `step` bytes at a time, and counts them."""

    def __init__(self, file: IO[bytes], step: int = MIB) -> None:
        self.taken, self._file, self._step = 0, file, step

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any, /) -> int:
        data = self._file.read(min(len(buffer), self._step))
        buffer[: len(data)] = data
        self.taken += len(data)
        return len(data)

    def read(self, size: int = -1, /) -> bytes:
        return super().read(min(size, self._step)) or b""  # or a buffer of `size` would be made for each step


class _BoundedExpansion(io.RawIOBase):
    def __init__(self, file: IO[bytes], opener: Callable[[Any], Any], name: str, ratio: int) -> None:
        self._input, self._name, self._ratio, self._given = Borrowed(file, _SLICE_BYTES), name, ratio, 0
        self._output = opener(self._input)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any, /) -> int:
        try:
            count: int = self._output.readinto(buffer)
        except EOFError:
            why = "the compressed data is cut short; fetch the file again"
            raise Unreadable("DAMAGED_FILE", self._name, why) from None
        except (gzip.BadGzipFile, zlib.error, zstd.ZstdError) as cause:
            raise Unreadable("DAMAGED_FILE", self._name, f"cannot be decompressed: {cause}") from None
        self._given += count
        if self._given > _FREE_BYTES + self._ratio * self._input.taken:
            why = f"expands more than {self._ratio} times; if it is genuine, decompress it first"
            raise TooLarge("DECOMPRESSION_BOMB", self._name, why)
        return count
