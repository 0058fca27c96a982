"""Keys as people hold them: a file, or the text that a secret store gives."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from keys.ed25519 import PrivateKey
from keys.errors import FormatError, PassphraseError
from keys.files import parse_private_key
from keys.note import VerifierKey
from ledger.errors import Unreadable
from ledger.files.source import STDIN, InputFile

T = TypeVar("T")
PathLike = str | os.PathLike[str]


class PassphraseNeeded(Unreadable):
    """The key is encrypted, and its passphrase was missing or wrong."""


def load_key(key: PrivateKey | PathLike, passphrase: str | None = None) -> PrivateKey:
    """A private key from its file, or from its PEM or OpenSSH text."""
    if isinstance(key, PrivateKey):
        return key
    return open_key(*private_key_text(os.fspath(key), "key"), parse_private_key, passphrase)


def private_key_text(given: str, argument: str) -> tuple[str, str]:
    """The key's text, and a name for it in errors that never echoes key material."""
    if "-----" in given or "\n" in given or given.startswith("ssh-"):
        return given, "the key given as text"
    if len(given) >= 44 and "." not in given and not is_file(given):
        raise Unreadable("BAD_KEY", argument, "is neither a file nor a whole PEM or OpenSSH private key")
    file = InputFile(given)
    return file.text(), file.name


def open_key(text: str, where: str, parse: Callable[[str, str | None], T], passphrase: str | None) -> T:
    try:
        return parse(text, passphrase)
    except FormatError as cause:
        kind = PassphraseNeeded if isinstance(cause, PassphraseError) else Unreadable
        raise kind("BAD_KEY", where, str(cause)) from None


def load_log_key(log_key: VerifierKey | PathLike, argument: str = "log_key") -> VerifierKey:
    """A log's verifier key from its text, `origin+hash+key`, or from a file that holds it."""
    if isinstance(log_key, VerifierKey):
        return log_key
    text, where = os.fspath(log_key), argument
    if not isinstance(log_key, str) or text == STDIN or is_file(text):
        text, where = InputFile(text).text(), text
    if "PRIVATE KEY" in text:
        raise Unreadable("BAD_LOG_KEY", where, "is a private key; give the verifier key, which reads origin+hash+key")
    try:
        return VerifierKey.parse(text.strip())
    except FormatError as cause:
        raise Unreadable("BAD_LOG_KEY", where, str(cause)) from None


def is_file(name: str) -> bool:
    """Whether an argument that may also be a key or an id names something to read, pipes included."""
    try:
        return Path(name).exists() and not Path(name).is_dir()
    except OSError:  # too long for a path
        return False
