"""The export: a checkpoint, then every event in order, one JSON object a line."""

from collections.abc import Iterable, Iterator
from typing import Final

import msgspec

from keys.note import VerifierKey
from ledger.errors import Malformed, NeedsUpgrade, Tampering, Unreadable, at_event
from ledger.strict_json import parse_json
from ledger.tlog.checkpoint import Checkpoint, open_checkpoint

EXPORT_FORMAT: Final = "kiledger-export/v1"
# A log whose key was replaced has the same lines under this name, or release 1.0 would report it as tampered with.
REKEYED_EXPORT_FORMAT: Final = "kiledger-export/v2"


class Entry(msgspec.Struct, frozen=True, gc=False):
    """An event as it is stored. The payload is None once a redaction has erased it."""

    leaf: bytes
    payload: bytes | None


_encode_lines = msgspec.json.Encoder().encode_lines
_decode_entry = msgspec.json.Decoder(Entry).decode


def export_chunks(checkpoint: str, pages: Iterable[list[Entry]], *, rekeyed: bool = False) -> Iterator[bytes]:
    yield _encode_lines([{"format": REKEYED_EXPORT_FORMAT if rekeyed else EXPORT_FORMAT, "checkpoint": checkpoint}])
    yield from map(_encode_lines, pages)


def require_format(document: object, expected: str, where: str, *, later: str | None = None) -> None:
    """`later` is a second version that this release reads."""
    found = document.get("format") if isinstance(document, dict) else None
    if found is not None and found in (expected, later):
        return
    family = expected.partition("/")[0]
    if isinstance(found, str) and found.startswith(family + "/"):
        raise NeedsUpgrade("UPGRADE_REQUIRED", where, f"is in the format {found}; upgrade kiledger to read it")
    if isinstance(document, dict) and document.keys() & {"cover", "proof"} and family.endswith("export"):
        raise Unreadable(
            "WRONG_FORMAT", where, "starts a dossier, a certificate or a receipt; check those with `kiledger verify`"
        )
    raise Unreadable("WRONG_FORMAT", where, f'is not a {family}: it lacks "format": "{expected}"')


def read_header(lines: Iterator[bytes], log_key: VerifierKey) -> Checkpoint:
    """Take the first line of an export and verify its checkpoint."""
    return open_checkpoint(header_checkpoint(next(lines, b"")), log_key)


def header_checkpoint(line: bytes) -> str:
    try:
        header = parse_json(line, "line 1")
    except Malformed:
        header = None
    require_format(header, EXPORT_FORMAT, "line 1", later=REKEYED_EXPORT_FORMAT)
    checkpoint = header.get("checkpoint")
    if not isinstance(checkpoint, str):
        raise Tampering("BAD_CHECKPOINT", "line 1", "has no checkpoint")
    return checkpoint


def decode_entry(line: bytes, index: int) -> Entry:
    try:
        return _decode_entry(line)
    except (msgspec.DecodeError, ValueError, RecursionError) as cause:
        raise Tampering("MALFORMED_ENTRY", at_event(index), f"its line is cut short or damaged: {cause}") from None
