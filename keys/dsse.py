"""DSSE v1 envelopes with exactly one Ed25519 signature."""

from typing import Any, Self

import msgspec

from keys import ed25519
from keys.encoding import from_either_base64, to_base64
from keys.errors import FormatError


def pre_authentication_encoding(payload_type: str, payload: bytes) -> bytes:
    """The bytes that are signed. They bind the payload to its type."""
    kind = payload_type.encode()
    return b"DSSEv1 %d %b %d %b" % (len(kind), kind, len(payload), payload)


class Envelope(msgspec.Struct, frozen=True):
    """A decoded envelope. Holding one says nothing about its signature: call `verify`."""

    payload_type: str
    payload: bytes
    signature: bytes

    @classmethod
    def sign(cls, payload_type: str, payload: bytes, key: ed25519.PrivateKey) -> Self:
        return cls(payload_type, payload, key.sign(pre_authentication_encoding(payload_type, payload)))

    @classmethod
    def from_json(cls, document: Any) -> Self:
        """Read parsed JSON. Unknown members are ignored, and so is `keyid`, which is unsigned."""
        if not isinstance(document, dict):
            raise FormatError("must be a JSON object with payload, payloadType and signatures")
        payload_type, signatures = document.get("payloadType"), document.get("signatures")
        if not isinstance(payload_type, str):
            raise FormatError("payloadType must be a string")
        if not isinstance(signatures, list) or len(signatures) != 1 or not isinstance(signatures[0], dict):
            raise FormatError("signatures must be an array of exactly one object")
        return cls(payload_type, _bytes_at(document, "payload"), _bytes_at(signatures[0], "sig"))

    def to_json(self) -> dict[str, Any]:
        return {
            "payload": to_base64(self.payload),
            "payloadType": self.payload_type,
            # Some DSSE readers insist on a `keyid`. An empty one means the same as none.
            "signatures": [{"keyid": "", "sig": to_base64(self.signature)}],
        }

    def verify(self, public: bytes) -> None:
        message = pre_authentication_encoding(self.payload_type, self.payload)
        ed25519.verify(message, signature=self.signature, public=public)


def _bytes_at(document: dict[str, Any], member: str) -> bytes:
    text = document.get(member)
    if not isinstance(text, str):
        raise FormatError(f"{member} must be a base64 string")
    try:
        return from_either_base64(text)
    except FormatError as cause:
        raise FormatError(f"{member} {cause}") from None
