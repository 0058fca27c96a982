"""Saving exports and dossiers, whole or not at all, and never over a key or a database."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Final

from keys.note import VerifierKey
from kiledger.client.bodies import too_large
from ledger.errors import Tampering, Unreadable, at_event
from ledger.files.atomic import replacing
from ledger.files.compression import zstd
from ledger.limits import LINE_BYTES
from ledger.tlog.checkpoint import Checkpoint, open_checkpoint
from ledger.tlog.export import header_checkpoint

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


def copy_export(
    chunks: Iterable[bytes],
    file: Sink,
    log_key: VerifierKey,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Checkpoint:
    """Checks the export's checkpoint and its length. All else is for an audit."""
    start, lines, line_bytes, checkpoint = b"", 0, 0, None
    for chunk in chunks:
        lines += chunk.count(b"\n")
        line_bytes = len(chunk) - chunk.rfind(b"\n") - 1 if b"\n" in chunk else line_bytes + len(chunk)
        if line_bytes > LINE_BYTES:
            raise too_large(f"line {lines + 1} of the export", LINE_BYTES)
        if checkpoint is None:
            start += chunk
            if lines:
                checkpoint = open_checkpoint(header_checkpoint(start.partition(b"\n")[0]), log_key)
        if checkpoint and lines - 1 > checkpoint.size:
            why = f"is beyond the {checkpoint.size} events that the checkpoint signs, so no file was written"
            raise Tampering("UNSIGNED_EVENT", at_event(checkpoint.size), why)
        file.write(chunk)
        progress(lines, checkpoint.size if checkpoint else 0)
    if checkpoint is None or lines - 1 < checkpoint.size:
        raise Tampering("TRUNCATED", at_event(max(0, lines - 1)), "was not sent, so no file was written")
    return checkpoint


def require_replaceable(path: Path) -> None:
    """Checked before anything is signed or fetched, so that a slip of `-o` costs nothing."""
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
