"""Parses and formats durations.

`parse_duration_ns` is exact and is for manifests, whose digests depend on it. `parse_typed_duration_ns` is lenient and
is for what a person types.
"""

import re
from decimal import Decimal
from fractions import Fraction
from math import floor
from typing import Final

from ledger.canonical import exact
from ledger.errors import Invalid
from ledger.limits import SAFE_INTEGER

NS_PER_UNIT: Final = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9}
DURATION_PATTERN: Final = r"([0-9]+(?:\.[0-9]+)?)\s?(ns|us|µs|μs|ms|s)"
# A value this many times off probably has the wrong unit: units are 1,000 apart, and real reruns are much closer.
UNIT_SLIP: Final = 100

_LONGEST: Final = 100
_PREFIXES: Final = {"ns": ("n", "nano"), "us": ("u", "μ", "micro"), "ms": ("m", "milli"), "s": ("",)}
_NS_PER_SPELLING: Final = {
    prefix + second: NS_PER_UNIT[unit]
    for unit, prefixes in _PREFIXES.items()
    for prefix in prefixes
    for second in ("s", "sec", "secs", "second", "seconds")
}
_TYPED: Final = re.compile(
    r"\+?(?P<digits>[0-9.,]+(?:\s[0-9][0-9.,]*)*)(?P<exponent>e[-+]?[0-9]{1,3})?\s*(?P<unit>\w+)"
)
_DECIMAL: Final = re.compile(r"[0-9]+\.?|[0-9]*[.,][0-9]+")
# Groups of three digits with the same mark between them, and perhaps decimals after another mark.
_THOUSANDS: Final = re.compile(
    r"[1-9][0-9]{0,2}(?P<mark>[,.\s])[0-9]{3}(?:(?P=mark)[0-9]{3})*(?:(?!(?P=mark))[.,][0-9]+)?"
)


def parse_duration_ns(text: str, where: str) -> int:
    parts = re.fullmatch(DURATION_PATTERN, text)
    if parts is None:
        why = f"{text!r} is not a duration; give a unit, and a decimal point if any, as in 198us or 0.198 ms"
        raise Invalid("INVALID_DURATION", where, why)
    if len(text) > _LONGEST:
        raise Invalid("INVALID_DURATION", where, "has too many digits for a duration")
    nanoseconds = Fraction(parts[1]) * NS_PER_UNIT.get(parts[2], NS_PER_UNIT["us"])  # the default covers µs and μs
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


def parse_typed_duration_ns(text: str, where: str) -> int:
    """`.198 ms`, `198 usec`, `1.98e-4 s` and `0,198 ms` are all 198,000. Half a nanosecond rounds up."""
    text = text.strip()
    if len(text) > _LONGEST:
        raise Invalid("INVALID_DURATION", where, "has too many digits for a duration")
    parts = _TYPED.fullmatch(text.casefold().replace("−", "-"))  # casefold also turns µ into μ
    if parts is None or parts["unit"] not in _NS_PER_SPELLING:
        why = f"{text!r} is not a duration; give one number and a unit (ns, us, ms or s), as in 198us or 0.198 ms"
        raise Invalid("INVALID_DURATION", where, why)
    number = Fraction(_with_decimal_point(parts["digits"], where) + (parts["exponent"] or ""))
    nanoseconds = floor(number * _NS_PER_SPELLING[parts["unit"]] + Fraction(1, 2))
    if nanoseconds == 0:
        raise Invalid("INVALID_DURATION", where, f"{text} is less than a nanosecond; check its unit")
    if nanoseconds > SAFE_INTEGER:
        raise Invalid("NUMBER_OUT_OF_RANGE", where, f"{text} is more than 2^53 − 1 nanoseconds")
    return nanoseconds


def _with_decimal_point(digits: str, where: str) -> str:
    """`1,234.5`, `1.234,5` and `1 234,5` are the same. A lone point marks decimals; a lone comma may mark either."""
    as_decimal = digits.replace(",", ".") if _DECIMAL.fullmatch(digits) else None
    grouped = _THOUSANDS.fullmatch(digits)
    as_thousands = digits.replace(grouped["mark"], "").replace(",", ".") if grouped else None
    if as_decimal and as_thousands and "," in digits:
        why = f"the comma in {digits} could mark decimals or thousands; write {as_decimal} or {as_thousands}"
    elif number := as_decimal or as_thousands:
        return number
    else:
        why = f"{digits} is not a number; write it with one decimal point at most, and no comma or space"
    raise Invalid("INVALID_DURATION", where, why)


def show_quantity(value: float, unit: str) -> str:
    """Format a quantity as KernelIndex prints it, where a duration keeps its trailing zeros (751.0 µs)."""
    if unit not in NS_PER_UNIT:
        return format_quantity(value, re.sub(r"_s$", "/s", unit))
    number, name = format_quantity(value, unit).split(" ")
    places = max(0, 3 - Decimal(number).adjusted())
    return f"{number} {name}" if name == "ns" else f"{Decimal(number):.{places}f} {name}"


def suggests_wrong_unit(measured_ns: Fraction | int, reported_ns: Fraction) -> bool:
    return max(measured_ns, reported_ns) > UNIT_SLIP * min(measured_ns, reported_ns) > 0
