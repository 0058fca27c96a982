"""A server's events, unchecked: all from its export, or those that a replay has yet to see."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from kiledger.client.client import LedgerClient
from kiledger.client.copies import copy_export
from ledger.files.source import InputFile, export_lines
from ledger.tlog.checkpoint import Checkpoint
from ledger.tlog.export import Entry, read_header
from projections.views import EventView


def served_entries(client: LedgerClient, start: int, size: int) -> Iterator[Entry]:
    events = client.http.items("/v1/events", EventView, cursor=str(start), at=size)
    return (Entry(event.leaf, event.payload) for event in islice(events, max(0, size - start)))


@contextmanager
def served_export(client: LedgerClient, folder: Path) -> Iterator[tuple[Iterator[bytes], Checkpoint]]:
    """The lines after the header, and the checkpoint. A file in `folder` holds them: a replay is too slow a reader."""
    file = folder / "export.part"
    try:
        with file.open("wb") as sink:
            copy_export(client.http.download("/v1/export"), sink, client.log_key)
        lines = export_lines(InputFile(file))
        yield lines, read_header(lines, client.log_key)
    finally:
        file.unlink(missing_ok=True)
