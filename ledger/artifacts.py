"""An artifact is a file that the log names by its SHA-256. The bytes prove themselves, so every reader checks them."""

import hashlib
from collections.abc import Iterable, Iterator

from ledger.errors import Tampering, TooLarge
from ledger.limits import ARTIFACT_BYTES, describe_bytes


def checked_bytes(pieces: Iterable[bytes], digest: str) -> Iterator[bytes]:
    """Passes the pieces on, and raises after the last if they have another digest. Use nothing before that."""
    hashed = hashlib.sha256()
    for piece in pieces:
        hashed.update(piece)
        yield piece
    if (found := f"sha256:{hashed.hexdigest()}") != digest:
        raise Tampering("DIGEST_MISMATCH", f"artifact {digest}", f"came with other bytes, whose digest is {found}")


def artifact_too_large(where: str) -> TooLarge:
    return TooLarge("ARTIFACT_TOO_LARGE", where, f"is larger than the {describe_bytes(ARTIFACT_BYTES)} of an artifact")
