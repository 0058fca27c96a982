"""Key files. PKCS#8 PEM is written; that and OpenSSH are read, with or without a passphrase."""

import os
import re
import textwrap
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from keys.durable import flush_to_disk
from keys.ed25519 import PrivateKey, parse_public_key
from keys.errors import FormatError, PassphraseError

_PEM = re.compile(r"-----BEGIN ([A-Z0-9 ]+)-----(.*?)-----END \1-----", re.DOTALL)
_SSH_PUBLIC = re.compile(r"^\s*((?:ssh|ecdsa|sk)-\S+ +AAAA\S+)", re.MULTILINE)
_USE_KEYGEN = "make an Ed25519 key with `kiledger keygen FILE`"
# `cryptography` takes b"" for no passphrase at all. PBKDF2 and scrypt use the passphrase as an HMAC key, which is
# padded with zeros (RFC 2104, section 2), so one zero byte derives the same key as none.
_EMPTY_PASSPHRASE = b"\0"


def write_private_key(path: Path, key: PrivateKey) -> None:
    """Create `path` with mode 600. An existing file is never replaced."""
    pem = Ed25519PrivateKey.from_private_bytes(key.seed).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(pem)
        file.flush()
        flush_to_disk(file.fileno())


def parse_private_key(text: str, passphrase: str | None = None) -> PrivateKey:
    label, pem = _pem_block(text)
    if "PUBLIC" in label or (not label and _SSH_PUBLIC.search(text)):
        raise FormatError("is a public key, but signing needs the private key (the file without .pub)")
    if "PRIVATE KEY" not in label:
        raise FormatError(f"is not a PEM or OpenSSH private key; {_USE_KEYGEN}")
    if not label.startswith(("PRIVATE", "ENCRYPTED", "OPENSSH")):
        raise FormatError(f"is an {label.split()[0]} key; {_USE_KEYGEN}")
    load = serialization.load_ssh_private_key if "OPENSSH" in label else serialization.load_pem_private_key
    try:
        key: object = load(pem, None)
    except TypeError:
        key = _decrypted(load, pem, passphrase, may_be_empty="OPENSSH" not in label)
    except (ValueError, UnsupportedAlgorithm):
        raise FormatError(f"is damaged, or of a kind that cannot be read; {_USE_KEYGEN}") from None
    if not isinstance(key, Ed25519PrivateKey):
        raise FormatError(f"is an {_algorithm(key)} key; {_USE_KEYGEN}")
    return PrivateKey(key.private_bytes_raw())


def parse_any_public_key(text: str, passphrase: str | None = None) -> bytes:
    """The public key in a private key file, a PEM or OpenSSH public key, or bare base64."""
    label, pem = _pem_block(text)
    if "PRIVATE" in label:
        return parse_private_key(text, passphrase).public
    ssh = _SSH_PUBLIC.search(text)
    if not label and not ssh:
        return parse_public_key(text.strip())
    try:
        key = serialization.load_ssh_public_key(ssh[1].encode()) if ssh else serialization.load_pem_public_key(pem)
    except (ValueError, UnsupportedAlgorithm):
        raise FormatError("is not a readable public key") from None
    if not isinstance(key, Ed25519PublicKey):
        raise FormatError(f"is an {_algorithm(key)} key; {_USE_KEYGEN}")
    return key.public_bytes_raw()


def _decrypted(
    load: Callable[[bytes, bytes], object], pem: bytes, passphrase: str | None, *, may_be_empty: bool
) -> object:
    """Given an empty passphrase, ssh-keygen leaves a key unencrypted, but OpenSSL encrypts it all the same."""
    attempts = [os.fsencode(passphrase)] if passphrase else []
    for attempt in [*attempts, _EMPTY_PASSPHRASE] if may_be_empty else attempts:
        with suppress(ValueError, UnsupportedAlgorithm):
            return load(pem, attempt)
    why = "does not open with this passphrase" if passphrase else "is encrypted and needs its passphrase"
    raise PassphraseError(why) from None


def _pem_block(text: str) -> tuple[str, bytes]:
    """The private key's block, else the first. It is rewrapped, as secret stores indent, join or escape lines."""
    block = min(_PEM.finditer(text), key=lambda each: "PRIVATE" not in each[1], default=None)
    if block is None:
        return "", b""
    label = block[1]
    body = textwrap.fill("".join(block[2].replace("\\r", "").replace("\\n", "").split()), 64)
    return label, f"-----BEGIN {label}-----\n{body}\n-----END {label}-----\n".encode(errors="replace")


def _algorithm(key: object) -> str:
    return re.sub("(Private|Public)Key", "", type(key).__name__)
