"""Saving a file whole or not at all, and never over a key or a database."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Final

from ledger.errors import Unreadable
from ledger.files.atomic import replacing
from ledger.files.source import zstd

Sink = IO[bytes] | zstd.ZstdFile

_IRREPLACEABLE: Final = {b"PRIVATE KEY-----": "a private key", b"SQLite format 3": "a database"}
_WITH_CHECKSUM: Final[dict[int, int]] = {zstd.CompressionParameter.checksum_flag: 1}


@contextmanager
def saving(path: Path) -> Iterator[Sink]:
    """A name that ends in .zst is compressed."""
    require_replaceable(path)
    with replacing(path) as file:
        if path.suffix.lower() == ".zst":
            with zstd.open(file, "wb", options=_WITH_CHECKSUM) as compressing:
                yield compressing
        else:
            yield file


def require_replaceable(path: Path) -> None:
    """Call this before signing or fetching anything, so that a mistyped `-o` does no harm."""
    if not path.absolute().parent.is_dir():
        raise Unreadable("FILE_ERROR", str(path), "is in a folder that does not exist")
    if not path.exists():
        return
    if not path.is_file():
        raise Unreadable("FILE_ERROR", str(path), "is not an ordinary file; use - for standard output")
    with path.open("rb") as file:
        start = file.read(4096).replace(b"\0", b"")
    for mark, what in _IRREPLACEABLE.items():
        if mark in start:
            raise Unreadable("FILE_EXISTS", str(path), f"is {what}, and is never overwritten; choose another name")
