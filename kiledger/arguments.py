"""Reading paths, verifier keys, witness policies and digests in the forms that a person would pass them."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from keys.errors import FormatError
from keys.note import VerifierKey
from ledger.errors import Unreadable
from ledger.files.source import STDIN, InputFile

if TYPE_CHECKING:
    from ledger.witnesses.policy import WitnessPolicy

PathLike = str | os.PathLike[str]
# A verifier key, its text, or a file that holds it.
KeyLike = VerifierKey | PathLike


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


def load_auditors(
    given: KeyLike | Iterable[KeyLike], quorum: int | None = None, argument: str = "auditors"
) -> list[VerifierKey]:
    names = [given] if isinstance(given, VerifierKey | str | os.PathLike) else given
    try:
        keys = list(dict.fromkeys(load_log_key(name, argument) for name in names))
    except Unreadable as error:
        raise Unreadable(error.code.replace("LOG_KEY", "AUDITOR"), error.where, error.why) from None
    if quorum is not None and (quorum < 1 or not keys):
        raise Unreadable("BAD_QUORUM", "quorum", "must be 1 or more, and applies only when auditors are given")
    return keys


def load_witnesses(policy: "WitnessPolicy | PathLike") -> "WitnessPolicy":
    from ledger.witnesses.policy import WitnessPolicy, parse_policy  # imported late: few commands need it

    if isinstance(policy, WitnessPolicy):
        return policy
    file = input_file(policy)
    return parse_policy(file.read().decode(errors="backslashreplace"), file.name)  # names are opaque bytes


def is_file(name: str) -> bool:
    """Whether an argument that may also be a key or an id names something to read, pipes included."""
    try:
        return Path(name).exists() and not Path(name).is_dir()
    except OSError:  # too long for a path
        return False


def names_digest(name: str, digest: str) -> bool:
    """Whether `name` is the digest or a prefix of it, in any spelling that the server accepts."""
    digits = name.lower().removeprefix("sha256:")
    return len(digits) >= 8 and digest.removeprefix("sha256:").startswith(digits)
