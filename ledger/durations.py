"""Durations: exact conversion to nanoseconds, and the way they are shown to people."""

import re
from decimal import Decimal
from fractions import Fraction
from typing import Final

from ledger.canonical import exact
from ledger.errors import Invalid
from ledger.limits import SAFE_INTEGER

NS_PER_UNIT: Final = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9}
DURATION_PATTERN: Final = r"([0-9]+(?:\.[0-9]+)?)\s?(ns|us|µs|μs|ms|s)"


def parse_duration_ns(text: str, where: str) -> int:
    parts = re.fullmatch(DURATION_PATTERN, text)
    if parts is None:
        why = f"{text!r} is not a duration; give a unit, and a decimal point if any, as in 198us or 0.198 ms"
        raise Invalid("INVALID_DURATION", where, why)
    if len(text) > 100:
        raise Invalid("INVALID_DURATION", where, "has too many digits for a duration")
    nanoseconds = Fraction(parts[1]) * NS_PER_UNIT.get(parts[2], NS_PER_UNIT["us"])  # either mu
    if nanoseconds.denominator != 1:
        raise Invalid("INVALID_DURATION", where, f"{text} is not a whole number of nanoseconds; round it")
    if nanoseconds > SAFE_INTEGER:
        raise Invalid("NUMBER_OUT_OF_RANGE", where, f"{text} is more than 2^53 − 1 nanoseconds")
    return int(nanoseconds)


def to_ns(value: float, unit: str) -> Fraction:
    return Fraction(exact(value)) * NS_PER_UNIT[unit]


def format_quantity(value: float, unit: str) -> str:
    """A duration to four significant digits in the unit that suits it (197.7 µs); anything else as stated."""
    if unit not in NS_PER_UNIT:
        return f"{value:,} {unit}"
    rounded = Decimal(f"{exact(value) * NS_PER_UNIT[unit]:.4g}")
    name = next((name for name in ("s", "ms", "us") if abs(rounded) >= NS_PER_UNIT[name]), "ns")
    return f"{(rounded / NS_PER_UNIT[name]).normalize():f} {name.replace('u', 'µ')}"
