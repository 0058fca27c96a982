"""Base64 and SHA-256 names, each with exactly one accepted spelling."""

from binascii import a2b_base64, b2a_base64
from hashlib import sha256

from keys.errors import FormatError


def sha256_name(data: bytes) -> str:
    """`sha256:<hex>`, the form of every digest, key id and event id."""
    return "sha256:" + sha256(data).hexdigest()


def to_base64(data: bytes) -> str:
    return b2a_base64(data, newline=False).decode("ascii")


def from_base64(text: str) -> bytes:
    """Decode padded standard base64, refusing stray characters and non-zero trailing bits."""
    try:
        data = a2b_base64(text, strict_mode=True)
    except ValueError:
        raise FormatError("is not base64") from None
    # Only the last group can have a second spelling.
    if data and to_base64(data[-(len(data) % 3 or 3) :]) != text[-4:]:
        raise FormatError("is not canonical base64")
    return data


def from_either_base64(text: str) -> bytes:
    """Decode the standard or the URL-safe alphabet, padded or not, as DSSE requires."""
    return from_base64(text.replace("-", "+").replace("_", "/") + "=" * (-len(text) % 4))
