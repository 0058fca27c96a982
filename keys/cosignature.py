"""C2SP cosignatures: a witness's timestamped signature on a checkpoint, in Ed25519 or ML-DSA-44."""

from typing import Final, Self

import msgspec

from keys import ed25519
from keys.encoding import from_base64, to_base64
from keys.errors import FormatError, SignatureError
from keys.note import key_hint, parse_key_text

_ED25519: Final = b"\x04"
_ML_DSA_44: Final = b"\x06"
_KEY_BYTES: Final = {_ED25519: ed25519.KEY_BYTES, _ML_DSA_44: 1312}
_TIME_BYTES: Final = 8


class WitnessKey(msgspec.Struct, frozen=True):
    name: str
    kind: bytes
    public: bytes

    @classmethod
    def parse(cls, text: str) -> Self:
        name, material = parse_key_text(text)
        if _KEY_BYTES.get(material[:1]) != len(material) - 1:
            raise FormatError("is not a witness's key, of type 0x04 (Ed25519) or 0x06 (ML-DSA-44)")
        return cls(name, material[:1], material[1:])

    def __str__(self) -> str:
        return f"{self.name}+{self.hint.hex()}+{to_base64(self.kind + self.public)}"

    @property
    def hint(self) -> bytes:
        return key_hint(self.name, self.kind + self.public)

    def line(self, cosignature: bytes) -> str:
        return f"— {self.name} {to_base64(self.hint + cosignature)}\n"

    def verify(self, text: str, cosignature: bytes) -> int:
        """`text` is a well-formed checkpoint, without signatures. Returns the witness's time, in POSIX seconds."""
        stamp, signature = cosignature[:_TIME_BYTES], cosignature[_TIME_BYTES:]
        time = int.from_bytes(stamp)
        # With a time of 0, a cosigner does not say that this was the largest tree it had seen.
        if not 0 < time < 2**63:
            raise SignatureError("has no valid time")
        if self.kind == _ED25519:
            ed25519.verify(f"cosignature/v1\ntime {time}\n{text}".encode(), signature=signature, public=self.public)
        else:
            origin, size, root = text.split("\n")[:3]
            span = bytes(8) + int(size).to_bytes(8) + from_base64(root)
            message = b"subtree/v1\n\0" + _prefixed(self.name) + stamp + _prefixed(origin) + span
            _verify_ml_dsa(message, signature=signature, public=self.public)
        return time


def _prefixed(name: str) -> bytes:
    if len(data := name.encode()) > 255:
        raise SignatureError("cannot cover a name of over 255 bytes")
    return bytes([len(data)]) + data


def _verify_ml_dsa(message: bytes, *, signature: bytes, public: bytes) -> None:
    # These are slow to import, and most checks never need them.
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric.mldsa import MLDSA44PublicKey

    try:
        MLDSA44PublicKey.from_public_bytes(public).verify(signature, message)
    except (InvalidSignature, ValueError):
        raise SignatureError("does not match this key and these bytes") from None
