"""Paths and log keys in the forms that a person would pass them."""

import os
from pathlib import Path

from keys.errors import FormatError
from keys.note import VerifierKey
from ledger.errors import Unreadable
from ledger.files.source import STDIN, InputFile

PathLike = str | os.PathLike[str]


def input_file(path: PathLike) -> InputFile:
    return InputFile(os.path.expanduser(path))  # noqa: PTH111 (keeps the spelling that errors quote)


def load_log_key(log_key: VerifierKey | PathLike, argument: str = "log_key") -> VerifierKey:
    """A log's verifier key from its text, `origin+hash+key`, or from a file that holds it."""
    if isinstance(log_key, VerifierKey):
        return log_key
    text, where = os.fspath(log_key), argument
    if "PRIVATE KEY" not in text and (
        not isinstance(log_key, str) or text == STDIN or is_file(text) or ("+" not in text and "/" in text)
    ):
        text, where = input_file(text).text(), text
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
