"""A dossier as it is written down."""

from typing import Any, Final

import msgspec

from keys.note import VerifierKey
from ledger.errors import Tampering
from ledger.tlog.checkpoint import Checkpoint, open_checkpoint
from ledger.tlog.export import require_format
from projections.verify.cover import Cover, verify_cover

DOSSIER_FORMAT: Final = "kiledger-dossier/v1"
DOSSIER_V2_FORMAT: Final = "kiledger-dossier/v2"


class ProvedEntry(msgspec.Struct, frozen=True, gc=False):
    leaf: bytes
    payload: bytes | None
    proof: list[bytes]


class Dossier(msgspec.Struct, frozen=True):
    format: str
    checkpoint: str
    events: list[ProvedEntry]
    cover: dict[str, Any]


def parse_dossier(document: Any) -> Dossier:
    require_format(document, DOSSIER_FORMAT, "", later=DOSSIER_V2_FORMAT)
    try:
        return msgspec.convert(document, Dossier)
    except (msgspec.ValidationError, UnicodeEncodeError) as cause:
        raise Tampering("MALFORMED_DOSSIER", "dossier", str(cause)) from None


def open_cover(dossier: Dossier, log_key: VerifierKey) -> tuple[Cover, Checkpoint]:
    checkpoint = open_checkpoint(dossier.checkpoint, log_key)
    return verify_cover(dossier.cover, checkpoint, log_key, v2=dossier.format == DOSSIER_V2_FORMAT), checkpoint
