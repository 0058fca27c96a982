"""JSON that every implementation reads alike: no duplicate keys, no infinities, no inexact integers."""

from math import isfinite
from typing import Any

import jiter

from ledger.errors import Invalid, Malformed, TooLarge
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
    if depth > NESTING:
        raise too_deep(where)
    for key, value in container.items() if type(container) is dict else enumerate(container):
        kind = type(value)
        if kind is str:
            continue
        if kind is dict or kind is list:
            check_values(value, child_path(where, key), allow_null=allow_null, depth=depth + 1)
        elif kind is int:
            if not -SAFE_INTEGER <= value <= SAFE_INTEGER:
                why = "is an integer beyond ±(2^53 − 1), which JSON cannot carry exactly"
                raise Invalid("NUMBER_OUT_OF_RANGE", child_path(where, key), why)
        elif kind is float:
            if not isfinite(value):
                raise Invalid("NUMBER_OUT_OF_RANGE", child_path(where, key), "is not a finite number")
            if value.is_integer() and abs(value) <= SAFE_INTEGER:
                container[key] = int(value)
        elif value is None and not allow_null:
            raise Invalid("INVALID_FIELD", child_path(where, key), "is null or empty; give a value or leave it out")


def child_path(parent: str, key: str | int) -> str:
    if type(key) is int:
        return f"{parent}[{key}]"
    return f"{parent}.{key}" if parent else str(key)
