"""Copying an export as it arrives."""

from collections.abc import Callable, Iterable

from keys.note import VerifierKey
from kiledger.client.bodies import too_large
from kiledger.saving import Sink
from ledger.errors import Tampering, at_event
from ledger.limits import LINE_BYTES
from ledger.tlog.checkpoint import Checkpoint, open_checkpoint
from ledger.tlog.export import header_checkpoint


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
