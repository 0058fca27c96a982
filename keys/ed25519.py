"""Ed25519 through libsodium alone, because OpenSSL accepts small-order keys."""

import secrets
from typing import Final, Self

from nacl import bindings
from nacl.exceptions import CryptoError

from keys.encoding import from_base64, sha256_name
from keys.errors import FormatError, SignatureError

KEY_BYTES: Final = 32
SIGNATURE_BYTES: Final = 64


class PrivateKey:
    def __init__(self, seed: bytes) -> None:
        public, secret = bindings.crypto_sign_seed_keypair(seed)
        self.seed: Final = seed
        self.public: Final = public
        self.id: Final = key_id(public)
        self._secret: Final = secret

    @classmethod
    def generate(cls) -> Self:
        return cls(secrets.token_bytes(KEY_BYTES))

    def sign(self, message: bytes) -> bytes:
        return bindings.crypto_sign(message, self._secret)[:SIGNATURE_BYTES]


def key_id(public: bytes) -> str:
    return sha256_name(public)


def parse_public_key(text: str) -> bytes:
    public = from_base64(text)
    if len(public) != KEY_BYTES:
        raise FormatError(f"holds {len(public)} bytes, but an Ed25519 public key has {KEY_BYTES}")
    return public


def is_honest_key(public: bytes) -> bool:
    """Whether key generation could have given this point. Libraries disagree about all others."""
    return bindings.crypto_core_ed25519_is_valid_point(public)


def verify(message: bytes, *, signature: bytes, public: bytes) -> None:
    # libsodium takes signature and message as one buffer, so a wrong length would shift bytes between them.
    if len(signature) != SIGNATURE_BYTES or len(public) != KEY_BYTES:
        raise SignatureError("is not an Ed25519 signature")
    try:
        bindings.crypto_sign_open(signature + message, public)
    except CryptoError:
        raise SignatureError("does not match this key and these bytes") from None
