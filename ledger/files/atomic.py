"""Writing a file so that a crash leaves either the old content or the new."""

import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from keys.durable import flush_to_disk


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            flush_to_disk(file.fileno())
        draft.replace(path)
    except OSError as cause:
        if cause.filename == str(draft):
            cause.filename = str(path)  # the name that the caller knows
        raise
    finally:
        draft.unlink(missing_ok=True)
    sync(path.parent)


def sync(path: Path) -> None:
    """Make a file's content, or a folder's entries, survive a power cut."""
    if sys.platform == "win32":  # Windows cannot flush a folder, or a file opened for reading
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        flush_to_disk(descriptor)
    finally:
        os.close(descriptor)


def write_atomically(path: Path, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)


def require_room(folder: Path, size: int) -> None:
    """Raise `OSError` unless this many bytes can be written in the folder now."""
    with tempfile.TemporaryFile(dir=folder) as probe:
        probe.write(os.urandom(size))  # zeros could be compressed away
        probe.flush()


@contextmanager
def locked(folder: Path, *, wait_s: float | None = None) -> Iterator[None]:
    """Hold an exclusive lock on a folder, among processes. Waiting for longer than `wait_s` is an `OSError`."""
    import fcntl  # Windows lacks it, and the offline commands lock nothing

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        deadline = time.monotonic() + (wait_s or 0)
        while True:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX if wait_s is None else fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise TimeoutError("another process holds the lock on this folder") from None
                time.sleep(0.005)
        yield
    finally:
        os.close(descriptor)
