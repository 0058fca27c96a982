"""Reading a file or standard input as UTF-8 with `\\n` line ends, however it was saved or compressed.

The content decides the format, never the name. Sizes are limited, and so is how far gzip and zstd may expand.
"""

import gzip
import hashlib
import io
import json
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import IO, Any, Final

from ledger import limits
from ledger.errors import TooLarge, Unreadable
from ledger.limits import MIB

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

STDIN: Final = "-"
_PIECE_CHARACTERS: Final = 64 * limits.KIB
_OPENERS: Final[dict[bytes, Callable[[Any], Any]]] = {
    b"\x1f\x8b": gzip.open,
    b"\x28\xb5\x2f\xfd": zstd.open,
    b"\x50\x2a\x4d\x18": zstd.open,  # the skippable frame that pzstd starts with
}
# Any file may expand this far, whatever its size.
_FREE_BYTES: Final = 8 * MIB
# Compressed input is taken in slices, so that a decompression bomb is noticed early.
_SLICE_BYTES: Final = 512


class InputFile:
    """Can be read any number of times, but by one reader at a time."""

    def __init__(self, path: str | Path, *, content: bytes | None = None) -> None:
        self.name: Final = "standard input" if str(path) == STDIN else str(path)
        self._path = Path(path)
        self._copy: IO[bytes] | None = None if content is None else io.BytesIO(content)
        if content is None and str(path) == STDIN:
            self._copy = _spool(sys.stdin.buffer)

    @cached_property
    def digest(self) -> str:
        """The digest of the bytes on disk, before any decompression."""
        with self._raw() as file:
            return "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()

    def as_saved(self, most_bytes: int) -> bytes:
        """The bytes that `digest` is of, up to that many."""
        with self._raw() as file:
            return file.read(most_bytes)

    def read(self, limit: int = limits.DOCUMENT_BYTES) -> bytes:
        """Reads in pieces, since one read would reserve memory for the whole limit."""
        data = io.BytesIO()
        with self._decoded(limits.COMPRESSION_RATIO) as text:
            while piece := text.read(_PIECE_CHARACTERS):
                data.write(_as_utf8(piece))
                if data.tell() > limit:
                    raise self._too_large(limit)
        return data.getvalue()

    def text(self, limit: int = limits.DOCUMENT_BYTES) -> str:
        data = self.read(limit)
        try:
            return data.decode()
        except UnicodeDecodeError as cause:
            if b"\0" in data:
                raise self._binary() from None
            line = data.count(b"\n", 0, cause.start) + 1
            why = f"line {line} is neither UTF-8 nor UTF-16 text; save the file as UTF-8"
            raise Unreadable("NOT_TEXT", self.name, why) from None

    def start(self) -> bytes:
        """The first characters that are not white space, to tell formats apart."""
        with self._decoded(limits.COMPRESSION_RATIO) as text:
            pieces = islice(iter(partial(text.read, _PIECE_CHARACTERS), ""), limits.DOCUMENT_BYTES // _PIECE_CHARACTERS)
            return next(filter(None, (_as_utf8(piece).lstrip() for piece in pieces)), b"")

    def lines(self, limit: int | None, ratio: int = limits.COMPRESSION_RATIO) -> Iterator[tuple[int, bytes]]:
        """Numbered lines, without the empty ones."""
        total = 0
        with self._decoded(ratio) as text:
            for number, characters in enumerate(iter(partial(text.readline, limits.LINE_BYTES + 1), ""), 1):
                line = b"" if characters == "\n" else _as_utf8(characters.removesuffix("\n"))
                total += len(line) + 1
                if limit is not None and total > limit:
                    raise self._too_large(limit)
                if len(line) > limits.LINE_BYTES:
                    why = f"line {number} is longer than {limits.describe_bytes(limits.LINE_BYTES)}"
                    raise TooLarge("LINE_TOO_LONG", self.name, why)
                if line and not line.isspace():
                    yield number, line

    @contextmanager
    def _raw(self) -> "Iterator[io.BufferedReader[Any]]":
        try:
            if self._copy is None and not self._path.is_file():  # a pipe can be read only once
                with self._path.open("rb") as pipe:
                    self._copy = _spool(pipe)
            if self._copy is None:
                with self._path.open("rb") as file:
                    yield file
            else:
                self._copy.seek(0)
                yield io.BufferedReader(_CountingReader(self._copy))
        except OSError as cause:
            raise Unreadable("UNREADABLE_FILE", self.name, cause.strerror or str(cause)) from None

    @contextmanager
    def _decoded(self, ratio: int) -> Iterator[io.TextIOWrapper]:
        """Bytes that are not UTF-8 pass through, so that whoever parses them can name their place."""
        with self._raw() as file:
            plain = _decompressed(file, self.name, ratio)
            encoding = json.detect_encoding(plain.peek(4)[:4])
            try:
                yield io.TextIOWrapper(plain, encoding, "surrogateescape" if "utf-8" in encoding else "strict")
            except UnicodeDecodeError:
                if encoding.endswith(("-le", "-be")):  # no byte-order mark, only zeros
                    raise self._binary() from None
                why = f"starts as {encoding} text, but is damaged or binary"
                raise Unreadable("NOT_TEXT", self.name, why) from None

    def _binary(self) -> Unreadable:
        return Unreadable("BINARY_FILE", self.name, "is not a text file")

    def _too_large(self, limit: int) -> TooLarge:
        return TooLarge("FILE_TOO_LARGE", self.name, f"holds more than {limits.describe_bytes(limit)}")


def export_lines(file: InputFile) -> Iterator[bytes]:
    return (line for _, line in file.lines(None, limits.EXPORT_COMPRESSION_RATIO))


def _as_utf8(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _spool(stream: IO[bytes]) -> IO[bytes]:
    copy = tempfile.SpooledTemporaryFile(limits.DOCUMENT_BYTES)  # noqa: SIM115 (lives as long as its InputFile)
    shutil.copyfileobj(stream, copy)
    return copy


def _decompressed(file: "io.BufferedReader[Any]", name: str, ratio: int) -> "io.BufferedReader[Any]":
    """The file itself if it is not compressed."""
    for magic, opener in _OPENERS.items():
        if file.peek(len(magic)).startswith(magic):
            return io.BufferedReader(_BoundedExpansion(file, opener, name, ratio), MIB // 4)
    return file


class _CountingReader(io.RawIOBase):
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
        self._input, self._name, self._ratio, self._given = _CountingReader(file, _SLICE_BYTES), name, ratio, 0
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
