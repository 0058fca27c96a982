"""Saving a file or a folder whole or not at all, and never over a key or a database."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Final

from ledger.errors import Unreadable
from ledger.files.atomic import replacing, write_atomically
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


def require_empty(folder: Path) -> None:
    """Call this before fetching anything. The folder need not exist, but its parent must."""
    if not folder.absolute().parent.is_dir():
        raise Unreadable("FILE_ERROR", str(folder), "is in a folder that does not exist")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise Unreadable("FILE_EXISTS", str(folder), "is not an empty folder; remove it, or choose another name")


def save_folder(folder: Path, contents: Mapping[str, bytes]) -> None:
    """Fill a new or empty folder. After an error or an interrupt, it is as it was."""
    require_empty(folder)
    with ExitStack() as undo:
        if not folder.exists():
            folder.mkdir()
            undo.callback(folder.rmdir)
        for name, data in contents.items():
            undo.callback((folder / name).unlink, missing_ok=True)
            write_atomically(folder / name, data)
        undo.pop_all()
