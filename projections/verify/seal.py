"""A seal is the log's signed statement of every run's result at one size. Auditors add their signatures to it."""

import re
from collections.abc import Collection
from datetime import datetime
from typing import Final

import msgspec

from keys.encoding import from_base64, to_base64
from keys.errors import FormatError, SignatureError, UnknownKeyError
from keys.note import VerifierKey, open_note
from ledger.errors import NeedsUpgrade, Tampering
from ledger.tlog.checkpoint import DECIMAL

SEAL_FORMAT: Final = "kiledger-seal/v1"
_HASH: Final = r"([A-Za-z0-9+/]{43}=)"
_TEXT: Final = re.compile(rf"{SEAL_FORMAT}\n([^\n]+)\n{DECIMAL}\n{_HASH}\n([^\n]+Z)\n{DECIMAL}\n{_HASH}\n")


class Seal(msgspec.Struct, frozen=True):
    origin: str
    size: int
    root: bytes
    recorded_at: str
    runs: int
    results_root: bytes

    @property
    def text(self) -> str:
        """The seven lines that are signed."""
        root, results = to_base64(self.root), to_base64(self.results_root)
        return f"{SEAL_FORMAT}\n{self.origin}\n{self.size}\n{root}\n{self.recorded_at}\n{self.runs}\n{results}\n"


def is_seal(note: str) -> bool:
    return note.startswith("kiledger-seal/")


def open_seal(note: str, log_key: VerifierKey) -> Seal:
    try:
        text = open_note(note, log_key)
        if is_seal(text) and not text.startswith(f"{SEAL_FORMAT}\n"):
            raise NeedsUpgrade("UPGRADE_REQUIRED", "seal", "is in a later format; upgrade kiledger to read it")
        if (lines := _TEXT.fullmatch(text)) is None or lines[2] == "0":
            raise FormatError(f"is not the seven lines of a {SEAL_FORMAT}")
        datetime.fromisoformat(lines[4])
        seal = Seal(lines[1], int(lines[2]), from_base64(lines[3]), lines[4], int(lines[5]), from_base64(lines[6]))
    except UnknownKeyError as cause:
        why = f"{cause}; it is from another log, or you gave the wrong key"
        raise Tampering("WRONG_LOG_KEY", "seal", why) from None
    except SignatureError as cause:
        raise Tampering("BAD_SEAL", "seal", f"the log's signature {cause}") from None
    except ValueError as cause:
        raise Tampering("BAD_SEAL", "seal", str(cause)) from None
    if seal.origin != log_key.name:
        raise Tampering("WRONG_LOG_KEY", "seal", f"is for the origin {seal.origin}, not {log_key.name}")
    return seal


def signed_by(note: str, auditors: Collection[VerifierKey], log_key: VerifierKey) -> list[VerifierKey]:
    """The auditors who signed. A key with several names counts once, and the log's own key does not count."""
    signers: dict[bytes, VerifierKey] = {}
    for auditor in auditors:
        try:
            open_note(note, auditor)
        except UnknownKeyError:
            continue
        except SignatureError as cause:
            raise Tampering("BAD_SEAL", "seal", f"the signature of {auditor.name} {cause}") from None
        except FormatError as cause:
            raise Tampering("BAD_SEAL", "seal", str(cause)) from None
        signers.setdefault(auditor.public, auditor)
    return [auditor for auditor in signers.values() if auditor.public != log_key.public]


def require_matches_replay(seal: Seal, note: str, replayed: Seal) -> None:
    names = {"root": "log root", "recorded_at": "time", "runs": "number of runs", "results_root": "results root"}
    if wrong := [name for field, name in names.items() if getattr(seal, field) != getattr(replayed, field)]:
        why = f"is signed by the log, but a replay gives another {' and '.join(wrong)}"
        raise Tampering("FALSE_SEAL", f"the seal at size {seal.size}", why, {"seal": note})
