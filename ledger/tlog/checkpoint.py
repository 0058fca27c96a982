"""C2SP checkpoints: the log's signed statement of its size and root hash."""

import re
from collections.abc import Sequence

import msgspec

from keys.ed25519 import PrivateKey
from keys.encoding import from_base64, to_base64
from keys.errors import FormatError, SignatureError, UnknownKeyError
from keys.note import VerifierKey, key_named_in, open_note, sign_note
from ledger.errors import Tampering
from ledger.tlog import merkle

DECIMAL = r"(0|[1-9][0-9]{0,17})"
_BODY = re.compile(rf"([^\n]+)\n{DECIMAL}\n([^\n]+)\n(?:[^\n]+\n)*")


class Checkpoint(msgspec.Struct, frozen=True):
    """One is made only by signing or verifying. `text` is the signed note, byte for byte."""

    size: int
    root: bytes
    text: str


def sign_checkpoint(size: int, root: bytes, *, origin: str, key: PrivateKey) -> Checkpoint:
    return Checkpoint(size, root, sign_note(f"{origin}\n{size}\n{to_base64(root)}\n", name=origin, key=key))


def open_checkpoint(text: str, log_key: VerifierKey, where: str = "checkpoint") -> Checkpoint:
    try:
        body = _BODY.fullmatch(open_note(text, log_key))
        if body is None or len(root := from_base64(body[3])) != merkle.HASH_BYTES:
            raise FormatError("is not an origin, a size and a root on three lines")
    except UnknownKeyError as cause:
        raise Tampering("WRONG_LOG_KEY", where, f"{cause}; it is from another log, or you gave the wrong key") from None
    except SignatureError as cause:
        raise Tampering("BAD_CHECKPOINT", where, f"the log's signature {cause}") from None
    except FormatError as cause:
        raise Tampering("BAD_CHECKPOINT", where, str(cause)) from None
    if body[1] != log_key.name:
        raise Tampering("WRONG_LOG_KEY", where, f"is for the origin {body[1]}, not {log_key.name}")
    return Checkpoint(int(body[2]), root, text)


def open_under_any(text: str, log_keys: Sequence[VerifierKey], where: str = "checkpoint") -> Checkpoint:
    """Open a saved checkpoint, which an earlier key may have signed. The last of `log_keys` is the current one."""
    return open_checkpoint(text, key_named_in(text, reversed(log_keys)) or log_keys[-1], where)


def require_extends(earlier: Checkpoint, later: Checkpoint, read: merkle.NodeReader) -> None:
    """Check that `later` holds all of `earlier`, reading the proof from a source that need not be trusted."""
    if later.size < earlier.size:
        raise rollback(earlier, later)
    if later.size == earlier.size and later.root != earlier.root:
        raise fork(earlier, later)
    if earlier.size in (0, later.size):
        return
    # First find the root that `later` really had at the earlier size, so that a bad proof is not called a fork.
    old_root, *proof = merkle.hash_spans([(0, earlier.size), *merkle.consistency_spans(earlier.size, later.size)], read)
    try:
        merkle.verify_consistency(proof, old_size=earlier.size, old_root=old_root, size=later.size, root=later.root)
    except merkle.ProofError:
        why = f"do not give the root signed at size {later.size}, so they prove nothing about size {earlier.size}"
        raise Tampering("BAD_PROOF", "the tree hashes", why, _both(earlier, later)) from None
    if old_root != earlier.root:
        raise fork(earlier, later)


def rollback(earlier: Checkpoint, later: Checkpoint) -> Tampering:
    why = f"the log once signed {earlier.size} events and now shows only {later.size}"
    return Tampering("ROLLBACK", f"event {later.size}", why, _both(earlier, later))


def fork(earlier: Checkpoint, later: Checkpoint) -> Tampering:
    why = f"the history signed at size {later.size} does not contain the one signed at size {earlier.size}"
    return Tampering("FORK", f"the first {earlier.size} events", why, _both(earlier, later))


def _both(earlier: Checkpoint, later: Checkpoint) -> dict[str, str]:
    return {"earlier": earlier.text, "later": later.text}
