"""A mirror's own folder. It can be damaged like any other, and that must never count against the log."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import Final

from keys.note import VerifierKey
from kiledger.client.trust import file_name
from ledger.errors import LedgerError, Tampering, Unavailable, Unreadable
from ledger.files.atomic import write_atomically
from ledger.tlog.checkpoint import Checkpoint, open_under_any
from projections.node import rebuild
from projections.node.folder import DataFolder
from projections.node.node import Node
from projections.queries.reader import LedgerReader
from projections.queries.seals import last_change

# These rest on signatures alone, so no damage to the copy can cause them.
_PROVED_WITHOUT_THE_COPY: Final = frozenset(
    {"FORK", "ROLLBACK", "LOG_KEY_CHANGED", "TOO_FEW_WITNESSES", "BAD_COSIGNATURE"}
)


@contextmanager
def checked_before_blame(home: DataFolder) -> Iterator[None]:
    """Let a fault through only if the copy passes a full replay. Otherwise raise `COPY_DAMAGED` in its place."""
    try:
        yield
    except Exception as failure:
        if _may_come_from_the_copy(failure) and home.holds_ledger():
            _require_sound(home)
        raise


def _may_come_from_the_copy(failure: Exception) -> bool:
    if isinstance(failure, Unavailable):
        return isinstance(failure.__cause__, Tampering)  # the guard's verdict on the copy's head
    if isinstance(failure, LedgerError):
        return isinstance(failure, Tampering) and failure.code not in _PROVED_WITHOUT_THE_COPY
    return isinstance(failure, LookupError | TypeError | ValueError)  # a stored value that no rule expects


def _require_sound(home: DataFolder) -> None:
    try:
        with Node(home, read_only=True) as node:
            tables = rebuild.check(node.database, node.log_key).tables
    except Tampering as fault:
        why = f"its copy of the log is damaged ({fault}). Mirror into a new folder, or a new database"
    else:
        if not tables:
            return
        flags = f"--data {home.folder}" + " --database-url URL" * bool(home.database_url)
        why = f"its tables ({', '.join(tables)}) differ from its own events. Repair them: `kiledger rebuild {flags}`"
    raise Unreadable("COPY_DAMAGED", str(home.folder), f"{why}. This says nothing against the log") from None


def cached_results_root(folder: Path, copy: LedgerReader, work_out: Callable[[], bytes]) -> bytes:
    """The file's checksum also covers the log's root at the last event that may have changed a result."""
    file, changed = folder / "results-root", last_change(copy) or 0
    stamp = f"{copy.head.rebuilds} ".encode() + copy.log.root_at(changed + 1)

    def content(root: bytes) -> bytes:
        return f"{root.hex()} {sha256(stamp + root).hexdigest()}\n".encode()

    with suppress(FileNotFoundError, ValueError):
        kept = file.read_bytes()
        if kept == content(root := bytes.fromhex(kept.partition(b" ")[0].decode())):
            return root
    write_atomically(file, content(root := work_out()))
    return root


def last_shown(folder: Path, url: str, log_keys: Sequence[VerifierKey]) -> Checkpoint | None:
    """The newest checkpoint that this address gave the copy. A damaged file counts as none."""
    with suppress(FileNotFoundError, Tampering):
        return open_under_any(_shown_file(folder, url).read_bytes().decode(errors="replace"), log_keys)
    return None


def keep_shown(folder: Path, url: str, checkpoint: Checkpoint) -> None:
    file, text = _shown_file(folder, url), checkpoint.text.encode()
    if not file.exists() or file.read_bytes() != text:
        write_atomically(file, text)


def _shown_file(folder: Path, url: str) -> Path:
    return folder / f"source-{file_name(url)}.checkpoint"
