"""A dossier's cover: the log's signed word on which events belong to a run."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any, Final

import msgspec

from keys.dsse import Envelope
from keys.ed25519 import PrivateKey
from keys.errors import FormatError, SignatureError
from keys.note import VerifierKey
from ledger.errors import Tampering, at_event
from ledger.times import format_time
from ledger.tlog.checkpoint import Checkpoint

COVER_TYPE: Final = "application/vnd.kiledger.cover+json"


class Cover(msgspec.Struct, rename="camel", frozen=True):
    run: str
    size: int
    root: bytes
    indexes: list[int]
    issued_at: str


def sign_cover(
    run: str, checkpoint: Checkpoint, indexes: Sequence[int], key: PrivateKey, now: datetime
) -> dict[str, Any]:
    cover = Cover(run, checkpoint.size, checkpoint.root, list(indexes), format_time(now))
    return Envelope.sign(COVER_TYPE, msgspec.json.encode(cover), key).to_json()


def verify_cover(document: dict[str, Any], checkpoint: Checkpoint, log_key: VerifierKey) -> Cover:
    try:
        envelope = Envelope.from_json(document)
        if envelope.payload_type != COVER_TYPE:
            raise FormatError(f"payloadType must be {COVER_TYPE}")
        envelope.verify(log_key.public)
        cover = msgspec.json.decode(envelope.payload, type=Cover)
        if datetime.fromisoformat(cover.issued_at).tzinfo is None:
            raise FormatError("issuedAt must end in Z")
    except SignatureError as cause:
        raise Tampering("BAD_COVER", "cover", f"the log's signature {cause}") from None
    except (ValueError, msgspec.DecodeError) as cause:
        raise Tampering("BAD_COVER", "cover", str(cause)) from None
    if (cover.size, cover.root) != (checkpoint.size, checkpoint.root):
        raise Tampering("BAD_COVER", "cover", "is for another tree than the checkpoint")
    return cover


def require_complete(required: Collection[int], present: Collection[int], why: str) -> None:
    if missing := set(required) - set(present):
        raise Tampering("INCOMPLETE_DOSSIER", at_event(min(missing)), why)
