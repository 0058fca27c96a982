"""Converts parsed JSON into strict structs, with errors that name the field at fault and suggest a fix."""

import re
from bisect import bisect_left
from difflib import get_close_matches
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from ledger.errors import Invalid

T = TypeVar("T")

_PATTERN_MEANINGS: dict[str, str] = {}
_UNKNOWN_FIELD = re.compile(r"Object contains unknown field `(.*)`", re.DOTALL)
_LOCATION = re.compile(r"(.*) - at `(key` in `)?\$([\w.\[\]]{0,500})`", re.DOTALL)
_STEP = re.compile(r"\.(\w+)|\[(\d+|\.\.\.)\]")


class Strict(msgspec.Struct, rename="camel", forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    """Base of every struct read from outside. Unknown fields are refused at each level that inherits it."""


def pattern(regex: str, meaning: str, *, max_length: int | None = None) -> msgspec.Meta:
    """Require the whole string to match. If it does not, the error says that it must be `meaning`."""
    anchored = rf"^{regex}\Z"  # `$` would let a final newline through
    _PATTERN_MEANINGS[repr(anchored)] = meaning
    return msgspec.Meta(pattern=anchored, max_length=max_length)


def convert(document: Any, shape: type[T], where: str) -> T:
    try:
        return msgspec.convert(document, shape)
    except msgspec.ValidationError as cause:
        raise _explain(str(cause), document, shape, where) from None


def _explain(message: str, document: Any, shape: Any, where: str) -> Invalid:
    located = _LOCATION.fullmatch(message)
    why, in_key, path = located.groups() if located else (message, None, "")
    named_path = _with_keys(path, message, document, shape)
    place = (where + named_path).lstrip(".") or "top level"
    if unknown := _UNKNOWN_FIELD.fullmatch(why):
        name = unknown[1][:80]
        return Invalid("UNKNOWN_FIELD", f"{where}{named_path}.{name}".lstrip("."), _suggest_field(name, shape, path))
    value = _value_at(document, named_path)
    if meaning := _PATTERN_MEANINGS.get(why.partition("matching regex ")[2]):
        why = f"{'every key ' if in_key else ''}must be {meaning}"
    elif why.startswith("Invalid enum value") and (choices := getattr(_type_at(shape, path), "values", None)):
        why = f"must be one of {', '.join(choices)}"
    else:
        why = why[:1].lower() + why[1:200].replace(" | null", "")
    if isinstance(value, str) and re.match(r"-?[\d.]+,\d", value[:80]):
        why += "; write numbers with a decimal point and no thousands separator"
    elif isinstance(value, str) and "got `str`" in why and re.fullmatch(r"[-+.\deE]+|true|false", value[:80]):
        why += "; remove the quotes"
    elif isinstance(value, int | float) and why.startswith("expected `str`"):
        why += "; put it in quotes"
    if isinstance(value, str) and len(value) <= 80:
        why += f" (found {value!r})"
    return Invalid("INVALID_FIELD", place, why)


def _with_keys(path: str, message: str, document: Any, shape: Any) -> str:
    """msgspec writes `[...]` for a map's key. Find the key by bisecting the map until the same error appears."""
    before, unnamed, after = path.partition("[...]")
    mapping = _value_at(document, before)
    if not unnamed or not isinstance(mapping, dict) or not mapping:
        return path
    items = list(mapping.items())

    def fails_alike(last: int) -> bool:
        mapping.clear()
        mapping.update(items[: last + 1])
        try:
            msgspec.convert(document, shape)
        except msgspec.ValidationError as cause:
            return str(cause) == message
        finally:
            mapping.update(items)
        return False

    key = items[bisect_left(range(len(items) - 1), True, key=fails_alike)][0]
    return _with_keys(f"{before}.{key[:80]}{after}", message, document, shape) if key.isidentifier() else path


def _suggest_field(name: str, shape: Any, path: str) -> str:
    known = {field.encode_name.lower(): field.encode_name for field in getattr(_type_at(shape, path), "fields", ())}
    if close := get_close_matches(name.lower(), known, n=1):
        return f"is not a known field; did you mean `{known[close[0]]}`?"
    return f"is not a known field; remove it (known here: {', '.join(known.values())})"


def _value_at(value: Any, path: str) -> Any:
    try:
        for name, position in _STEP.findall(path):
            value = value[name or int(position)]
    except (LookupError, TypeError, ValueError):
        return None
    return value


def _type_at(shape: Any, path: str) -> Any:
    def bare(info: Any) -> Any:
        while isinstance(info, inspect.UnionType | inspect.Metadata):
            info = info.types[0] if isinstance(info, inspect.UnionType) else info.type
        return info

    info = bare(inspect.type_info(shape))
    for name, _ in _STEP.findall(path):
        if name:
            info = next((field.type for field in getattr(info, "fields", ()) if field.encode_name == name), None)
        else:
            info = getattr(info, "item_type", None) or getattr(info, "value_type", None)
        info = bare(info)
    return info
