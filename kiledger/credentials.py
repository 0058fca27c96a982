"""Loading a private key from a file, or from its text as a secret store gives it."""

import os
from collections.abc import Callable
from typing import TypeVar

from keys.ed25519 import PrivateKey
from keys.errors import FormatError, PassphraseError
from keys.files import parse_private_key
from kiledger.arguments import PathLike, input_file, is_file
from ledger.errors import Unreadable

T = TypeVar("T")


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
    file = input_file(given)
    return file.text(), file.name


def open_key(text: str, where: str, parse: Callable[[str, str | None], T], passphrase: str | None) -> T:
    try:
        return parse(text, passphrase)
    except FormatError as cause:
        kind = PassphraseNeeded if isinstance(cause, PassphraseError) else Unreadable
        raise kind("BAD_KEY", where, str(cause)) from None
