"""The format of a dossier, and its cover: the log's signed list of the events that belong to one run."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any, Final, Literal

import msgspec

from keys.dsse import Envelope
from keys.ed25519 import PrivateKey
from keys.errors import FormatError, SignatureError
from keys.note import VerifierKey
from ledger.errors import Tampering, at_event
from ledger.times import format_time
from ledger.tlog.checkpoint import Checkpoint, open_checkpoint
from ledger.tlog.export import require_format

DOSSIER_FORMAT: Final = "kiledger-dossier/v1"
DOSSIER_V2_FORMAT: Final = "kiledger-dossier/v2"
COVER_TYPE: Final = "application/vnd.kiledger.cover+json"
# This type keeps a dossier of an earlier size, or one without notes, from passing as complete and current.
COVER_V2_TYPE: Final = "application/vnd.kiledger.cover.v2+json"

Scope = Literal["evidence", "all"]


class ProvedEntry(msgspec.Struct, frozen=True, gc=False):
    leaf: bytes
    payload: bytes | None
    proof: list[bytes]


class Dossier(msgspec.Struct, frozen=True):
    format: str
    checkpoint: str
    events: list[ProvedEntry]
    cover: dict[str, Any]


class Cover(msgspec.Struct, rename="camel", frozen=True, omit_defaults=True):
    run: str
    size: int
    root: bytes
    indexes: list[int]
    issued_at: str
    # A v2 cover has all three, and a v1 cover none. `as_of` is the time of event `at` − 1.
    at: int | None = None
    as_of: str | None = None
    scope: Scope | None = None

    @property
    def end(self) -> int:
        """The log size at which the dossier describes the run."""
        return self.at or self.size

    @property
    def moment(self) -> datetime:
        """The time that decides which unanswered requests have expired."""
        return datetime.fromisoformat(self.as_of if self.as_of and self.end < self.size else self.issued_at)


def sign_cover(
    run: str,
    checkpoint: Checkpoint,
    indexes: Sequence[int],
    key: PrivateKey,
    now: datetime,
    *,
    at: int | None = None,
    as_of: str | None = None,
    scope: Scope | None = None,
) -> dict[str, Any]:
    cover = Cover(run, checkpoint.size, checkpoint.root, list(indexes), format_time(now), at, as_of, scope)
    return Envelope.sign(COVER_V2_TYPE if scope else COVER_TYPE, msgspec.json.encode(cover), key).to_json()


def verify_cover(document: dict[str, Any], checkpoint: Checkpoint, log_key: VerifierKey, *, v2: bool = False) -> Cover:
    try:
        envelope, wanted = Envelope.from_json(document), COVER_V2_TYPE if v2 else COVER_TYPE
        if envelope.payload_type != wanted:
            raise FormatError(f"payloadType must be {wanted} in a dossier of this format")
        envelope.verify(log_key.public)
        cover = msgspec.json.decode(envelope.payload, type=Cover)
        if [member is not None for member in (cover.at, cover.as_of, cover.scope)] != [v2] * 3:
            raise FormatError("at, asOf and scope belong in a v2 cover, and only there")
        times = [datetime.fromisoformat(time) for time in (cover.issued_at, cover.as_of) if time is not None]
        if any(time.tzinfo is None for time in times):
            raise FormatError("its times must end in Z")
    except SignatureError as cause:
        raise Tampering("BAD_COVER", "cover", f"the log's signature {cause}") from None
    except (ValueError, msgspec.DecodeError) as cause:
        raise Tampering("BAD_COVER", "cover", str(cause)) from None
    if (cover.size, cover.root) != (checkpoint.size, checkpoint.root):
        raise Tampering("BAD_COVER", "cover", "names another size or root than the dossier's checkpoint")
    if cover.at is not None and not max(cover.indexes, default=0) < cover.at <= cover.size:
        raise Tampering("BAD_COVER", "cover", "its `at` must exceed the index of each event, and not exceed its size")
    return cover


def require_complete(required: Collection[int], present: Collection[int], why: str) -> None:
    if missing := set(required) - set(present):
        raise Tampering("INCOMPLETE_DOSSIER", at_event(min(missing)), why)


def parse_dossier(document: Any) -> Dossier:
    require_format(document, DOSSIER_FORMAT, "", later=DOSSIER_V2_FORMAT)
    try:
        return msgspec.convert(document, Dossier)
    except (msgspec.ValidationError, UnicodeEncodeError) as cause:
        raise Tampering("MALFORMED_DOSSIER", "dossier", str(cause)) from None


def open_cover(dossier: Dossier, log_key: VerifierKey) -> tuple[Cover, Checkpoint]:
    checkpoint = open_checkpoint(dossier.checkpoint, log_key)
    return verify_cover(dossier.cover, checkpoint, log_key, v2=dossier.format == DOSSIER_V2_FORMAT), checkpoint
