"""JSON that every implementation reads alike: no duplicate keys, no infinities, no inexact integers."""

from functools import reduce
from math import isfinite
from typing import Any

import jiter

from ledger.errors import Invalid, Malformed, Refusal, TooLarge
from ledger.limits import NESTING, SAFE_INTEGER


def parse_json(data: bytes, where: str, *, allow_nan: bool = False) -> Any:
    """Check syntax, UTF-8 and key uniqueness. `check_values` does the rest."""
    try:
        return jiter.from_json(data, allow_inf_nan=allow_nan, catch_duplicate_keys=True, cache_mode="keys")
    except ValueError as cause:
        reason = str(cause)
        if "recursion limit" in reason:
            raise too_deep(where) from None
        if "duplicate key" in reason:
            raise Malformed("DUPLICATE_KEY", where, reason.replace("Detected duplicate", "repeats the")) from None
        raise Malformed("MALFORMED_JSON", where, f"is not valid JSON: {reason}") from None


def too_deep(where: str) -> TooLarge:
    return TooLarge("NESTING_TOO_DEEP", where, f"is nested more than {NESTING} levels deep")


def check_values(container: Any, where: str, *, allow_null: bool = False, depth: int = 1) -> None:
    """Enforce the bounds on numbers and nesting in a dict or list, and turn `100.0` into `100` in place."""
    if found := _first_error(container, allow_null, depth):
        error, steps = found
        raise error.within(reduce(child_path, reversed(steps), where))


def _first_error(container: Any, allow_null: bool, depth: int) -> tuple[Refusal, list[str | int]] | None:
    """Return the first error, and the keys from it up to `container`. Valid input never pays for building a path."""
    if depth > NESTING:
        return too_deep(""), []
    for key, value in container.items() if type(container) is dict else enumerate(container):
        kind = type(value)
        if kind is str:
            continue
        if kind is dict or kind is list:
            if found := _first_error(value, allow_null, depth + 1):
                return found[0], [*found[1], key]
        elif kind is int:
            if not -SAFE_INTEGER <= value <= SAFE_INTEGER:
                why = "is an integer beyond ±(2^53 − 1), which JSON cannot carry exactly"
                return Invalid("NUMBER_OUT_OF_RANGE", "", why), [key]
        elif kind is float:
            if not isfinite(value):
                return Invalid("NUMBER_OUT_OF_RANGE", "", "is not a finite number"), [key]
            if value.is_integer() and abs(value) <= SAFE_INTEGER:
                container[key] = int(value)
        elif value is None and not allow_null:
            return Invalid("INVALID_FIELD", "", "is null or empty; give a value or leave it out"), [key]
    return None


def child_path(parent: str, key: str | int) -> str:
    if type(key) is int:
        return f"{parent}[{key}]"
    return f"{parent}.{key}" if parent else str(key)
