"""C2SP signed notes: text, an empty line, then one line per signature."""

import re
from collections.abc import Iterable
from hashlib import sha256
from typing import Final, Self

import msgspec

from keys import ed25519
from keys.encoding import from_base64, to_base64
from keys.errors import FormatError, UnknownKeyError

MAX_SIGNATURES: Final = 100
_ED25519: Final = b"\x01"
_NAME = r"[^\s+\x00-\x1f\ud800-\udfff]+"
_SIGNATURE_LINE = re.compile(rf"— ({_NAME}) (\S+)")
_FORBIDDEN = re.compile(r"[\x00-\x09\x0b-\x1f\ud800-\udfff]")


class VerifierKey(msgspec.Struct, frozen=True):
    """A named public key. Its text form, `name+hash+key`, is what a reader pins."""

    name: str
    public: bytes

    def __post_init__(self) -> None:
        if not re.fullmatch(_NAME, self.name):
            raise FormatError("needs a name that is not empty and has no space or '+'")

    @classmethod
    def parse(cls, text: str) -> Self:
        name, material = parse_key_text(text)
        if material[:1] != _ED25519 or len(material) != 1 + ed25519.KEY_BYTES:
            raise FormatError("is not an Ed25519 verifier key")
        return cls(name, material[1:])

    @property
    def hint(self) -> bytes:
        return key_hint(self.name, _ED25519 + self.public)

    def __str__(self) -> str:
        return f"{self.name}+{self.hint.hex()}+{to_base64(_ED25519 + self.public)}"


def key_hint(name: str, material: bytes) -> bytes:
    """Four bytes that find a key's line in a note. `material` is the type's byte and the public key."""
    return sha256(name.encode(errors="replace") + b"\n" + material).digest()[:4]


def parse_key_text(text: str) -> tuple[str, bytes]:
    """The name and the material of a verifier key of any type."""
    parts = text.split("+", 2)  # the base64 may hold more
    if len(parts) != 3:
        raise FormatError("is not a verifier key, which reads name+hash+key")
    material = from_base64(parts[2])
    if key_hint(parts[0], material).hex() != parts[1]:
        raise FormatError("has a hash that does not fit its name and key; it may be mistyped")
    return parts[0], material


def sign_note(text: str, *, name: str, key: ed25519.PrivateKey) -> str:
    return f"{text}\n{signature_line(text, name=name, key=key)}"


def signature_line(text: str, *, name: str, key: ed25519.PrivateKey) -> str:
    return f"— {name} {to_base64(VerifierKey(name, key.public).hint + key.sign(text.encode()))}\n"


def open_note(note: str, key: VerifierKey) -> str:
    """Return the text that `key` signed. Signatures by other keys are skipped."""
    text, signatures = split_note(note)
    if (key.name, key.hint) not in signatures:
        raise UnknownKeyError(f"has no signature from {key.name}+{key.hint.hex()}")
    for signature in signatures[key.name, key.hint]:
        ed25519.verify(text.encode(), signature=signature, public=key.public)
    return text


def key_named_in(note: str, keys: Iterable[VerifierKey]) -> VerifierKey | None:
    """The first of the keys that has a line in the note. Nothing is verified."""
    try:
        signatures = split_note(note)[1]
    except FormatError:
        return None
    return next((key for key in keys if (key.name, key.hint) in signatures), None)


def split_note(note: str) -> tuple[str, dict[tuple[str, bytes], list[bytes]]]:
    """The text, and its signatures by key name and hint. No signature is verified."""
    if _FORBIDDEN.search(note):
        raise FormatError("holds a control character")
    text, separator, block = note.rpartition("\n\n")
    if not separator or not block.endswith("\n"):
        raise FormatError("has no signature lines after an empty line")
    lines = block[:-1].split("\n")
    if len(lines) > MAX_SIGNATURES:
        raise FormatError(f"has more than {MAX_SIGNATURES} signatures")
    signatures: dict[tuple[str, bytes], list[bytes]] = {}
    for number, line in enumerate(lines, 1):
        parts = _SIGNATURE_LINE.fullmatch(line)
        if parts is None:
            raise FormatError(f"has a malformed signature line {number}")
        signature = from_base64(parts[2])
        signatures.setdefault((parts[1], signature[:4]), []).append(signature[4:])
    return text + "\n", signatures
