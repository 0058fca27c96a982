"""RFC 8785 canonical JSON. The `rfc8785` package defines it; msgspec is used where it gives the same bytes."""

from decimal import Decimal
from typing import Any

import msgspec

from keys.encoding import sha256_name
from ledger.limits import SAFE_INTEGER

_encode = msgspec.json.Encoder().encode
_encode_sorted = msgspec.json.Encoder(order="sorted").encode


def canonical_json(value: Any) -> bytes:
    return _encode_sorted(value) if _msgspec_agrees((value,)) else _encode(_preformatted(value))


def digest_of(value: Any) -> str:
    return sha256_name(canonical_json(value))


def plain_number(value: float) -> int | float:
    """A whole number as an int, so that every encoder spells it as RFC 8785 does."""
    return int(value) if value.is_integer() and abs(value) < 2**53 else value


def exact(number: float) -> Decimal:
    """The decimal that RFC 8785 spells for this number: 0.05 is five hundredths, not the nearest double."""
    return Decimal(repr(number))


def _msgspec_agrees(values: Any) -> bool:
    """msgspec differs on exponents, on `1.0`, and on the order of keys outside ASCII."""
    for value in values:
        kind = type(value)
        if kind is str or kind is bool or value is None:
            continue
        if kind is int:
            alike = -SAFE_INTEGER <= value <= SAFE_INTEGER
        elif kind is dict:
            alike = "".join(value).isascii() and _msgspec_agrees(value.values())
        elif kind is float:
            alike = 1e-5 <= abs(value) < 1e15 and not value.is_integer()
        else:
            alike = (kind is list or kind is tuple) and _msgspec_agrees(value)
        if not alike:
            return False
    return True


def _preformatted(value: Any) -> Any:
    """A copy with its keys in order and its numbers already formatted."""
    if type(value) is str or value is None:
        return value
    if isinstance(value, dict):
        return {key: _preformatted(value[key]) for key in sorted(value, key=lambda key: key.encode("utf-16-be"))}
    if isinstance(value, list | tuple):
        return [_preformatted(member) for member in value]
    if type(value) is float:
        value = plain_number(value)
    if type(value) not in (int, float) or _msgspec_agrees((value,)):
        return value
    import rfc8785  # few values get here, and `kiledger digest` counts its imports

    # 1e16 is spelt as bare digits, which read back as an int. That must give the same bytes again.
    is_double = abs(value) < 10**21 and exact(float(value)) == value
    return msgspec.Raw(rfc8785.dumps(float(value) if is_double else value))
