"""A file or standard input as UTF-8 with `\\n` line ends, however it was saved or compressed.

The content decides the format, never the name. Everything is bounded, and read in pieces.
"""

import codecs
import hashlib
import io
import sys
from collections.abc import Iterator
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import IO, Final

from ledger import limits
from ledger.errors import TooLarge, Unreadable

STDIN: Final = "-"
_ZSTD_MAGIC: Final = (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")  # a frame, or the skippable one pzstd starts with
_GZIP_MAGIC: Final = b"\x1f\x8b"
_CHUNK_BYTES: Final = 256 * limits.KIB
# Compressed input is fed in slices this small so that even a bomb yields only 16 MiB at a time.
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
        """Of the bytes as they lie on disk."""
        hasher = hashlib.sha256()
        for chunk in self._raw_chunks():
            hasher.update(chunk)
        return "sha256:" + hasher.hexdigest()

    def read(self, limit: int = limits.DOCUMENT_BYTES) -> bytes:
        return b"".join(self._chunks(limit, limits.COMPRESSION_RATIO))

    def text(self, limit: int = limits.DOCUMENT_BYTES) -> str:
        data = self.read(limit)
        try:
            return data.decode()
        except UnicodeDecodeError as cause:
            if b"\0" in data:
                raise Unreadable("BINARY_FILE", self.name, "is not a text file") from None
            line = data.count(b"\n", 0, cause.start) + 1
            why = f"line {line} is neither UTF-8 nor UTF-16 text; save the file as UTF-8"
            raise Unreadable("NOT_TEXT", self.name, why) from None

    def start(self) -> bytes:
        """The first characters that are not white space, to tell formats apart."""
        chunks = self._chunks(limits.DOCUMENT_BYTES, limits.COMPRESSION_RATIO)
        return next(filter(None, (chunk.lstrip() for chunk in chunks)), b"")[: 64 * limits.KIB]

    def lines(self, limit: int | None, ratio: int = limits.COMPRESSION_RATIO) -> Iterator[tuple[int, bytes]]:
        """Numbered lines, without the empty ones."""
        count, rest = 0, b""
        for chunk in chain(self._chunks(limit, ratio), [b"\n"]):
            *whole, rest = (rest + chunk).split(b"\n")
            for number, line in enumerate([*whole, rest], count + 1):
                if len(line) > limits.LINE_BYTES:
                    why = f"line {number} is longer than {limits.describe_bytes(limits.LINE_BYTES)}"
                    raise TooLarge("LINE_TOO_LONG", self.name, why)
                if line and number <= count + len(whole) and not line.isspace():
                    yield number, line
            count += len(whole)

    def _raw_chunks(self) -> Iterator[bytes]:
        try:
            if self._copy is None and not self._path.is_file():  # a pipe can be read only once
                with self._path.open("rb") as pipe:
                    self._copy = _spool(pipe)
            if self._copy is not None:
                self._copy.seek(0)
                yield from _pieces(self._copy)
            else:
                with self._path.open("rb") as file:
                    yield from _pieces(file)
        except OSError as cause:
            raise Unreadable("UNREADABLE_FILE", self.name, cause.strerror or str(cause)) from None

    def _chunks(self, limit: int | None, ratio: int) -> Iterator[bytes]:
        total, held = 0, b""
        for chunk in self._as_utf8(self._decompressed(ratio)):
            total += len(chunk)
            if limit is not None and total > limit:
                raise TooLarge("FILE_TOO_LARGE", self.name, f"holds more than {limits.describe_bytes(limit)}")
            if held or b"\r" in chunk:
                chunk = held + chunk
                held = b"\r" if chunk.endswith(b"\r") else b""  # its \n may open the next chunk
                chunk = chunk.removesuffix(held).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            yield chunk
        yield b"\n" * len(held)

    def _decompressed(self, ratio: int) -> Iterator[bytes]:
        chunks = self._raw_chunks()
        first = next(chunks, b"")
        chunks = chain([first], chunks)
        if not first.startswith((*_ZSTD_MAGIC, _GZIP_MAGIC)):
            return chunks
        return self._inflate(chunks, ratio, gzip=first.startswith(_GZIP_MAGIC))

    def _inflate(self, chunks: Iterator[bytes], ratio: int, *, gzip: bool) -> Iterator[bytes]:
        import zlib

        import zstandard

        frame, taken, given = None, 0, 0
        output = bytearray()
        try:
            for chunk in chunks:
                for start in range(0, len(chunk), _SLICE_BYTES):
                    piece = chunk[start : start + _SLICE_BYTES]
                    taken += len(piece)
                    while piece:
                        if frame is None or frame.eof:
                            frame = zlib.decompressobj(31) if gzip else zstandard.ZstdDecompressor().decompressobj()
                        output += frame.decompress(piece)
                        piece = frame.unused_data if frame.eof else b""
                    if given + len(output) > 8 * limits.MIB + ratio * taken:
                        why = f"expands more than {ratio} times; if it is genuine, decompress it first"
                        raise TooLarge("DECOMPRESSION_BOMB", self.name, why)
                    if len(output) >= _CHUNK_BYTES:
                        given += len(output)
                        yield from _pieces(io.BytesIO(output))
                        output.clear()
        except (zlib.error, zstandard.ZstdError) as cause:
            raise Unreadable("DAMAGED_FILE", self.name, f"cannot be decompressed: {cause}") from None
        if frame is not None and not frame.eof:
            raise Unreadable("DAMAGED_FILE", self.name, "the compressed data is cut short; fetch the file again")
        yield bytes(output)

    def _as_utf8(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        first = next(chunks, b"")
        encoding = _wide_encoding(first)
        if encoding is None:
            yield first.removeprefix(codecs.BOM_UTF8)
            yield from chunks
            return
        try:
            for text in codecs.iterdecode(chain([first], chunks), encoding):
                yield text.encode()
        except UnicodeError:
            raise Unreadable("NOT_TEXT", self.name, f"starts as {encoding} text, but is damaged or binary") from None


def _wide_encoding(start: bytes) -> str | None:
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    # Without a mark, UTF-16 shows as a zero beside each ASCII character.
    even, odd = start[0:64:2].count(0), start[1:64:2].count(0)
    if max(even, odd) >= max(2, len(start[:64]) // 4) and min(even, odd) == 0:
        return "utf-16-be" if even else "utf-16-le"
    return None


def _pieces(file: IO[bytes]) -> Iterator[bytes]:
    while piece := file.read(_CHUNK_BYTES):
        yield piece


def _spool(stream: IO[bytes]) -> IO[bytes]:
    import shutil
    import tempfile

    copy = tempfile.SpooledTemporaryFile(limits.DOCUMENT_BYTES)  # noqa: SIM115 (lives as long as its InputFile)
    shutil.copyfileobj(stream, copy)
    return copy
