"""Strict structs from parsed JSON."""

from typing import Any, TypeVar

import msgspec

T = TypeVar("T")

_PATTERN_MEANINGS: dict[str, str] = {}


class Strict(msgspec.Struct, rename="camel", forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    """Base of every struct read from outside. Unknown fields are refused at each level that inherits it."""


def pattern(regex: str, meaning: str, *, max_length: int | None = None) -> msgspec.Meta:
    """A whole-string pattern, and the words in which an error explains it."""
    anchored = rf"^{regex}\Z"  # `$` would let a final newline through
    _PATTERN_MEANINGS[repr(anchored)] = meaning
    return msgspec.Meta(pattern=anchored, max_length=max_length)


def convert(document: Any, shape: type[T], where: str) -> T:
    try:
        return msgspec.convert(document, shape)
    except msgspec.ValidationError as cause:
        from ledger.shape_errors import explain  # decides nothing, so a sound log never loads it

        raise explain(str(cause), document, shape, where, _PATTERN_MEANINGS) from None
