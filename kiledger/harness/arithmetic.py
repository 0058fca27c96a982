"""Timings as exact nanoseconds. Nothing is rounded until a figure is stated."""

from collections.abc import Sequence
from decimal import MAX_EMAX, Context, Decimal
from fractions import Fraction
from math import floor, isfinite
from typing import Final

from ledger.durations import to_ns
from ledger.errors import Unreadable
from ledger.limits import SAFE_INTEGER

# Logarithms and roots have no exact form. This is far more than any latency's digits.
_PRECISE: Final = Context(prec=40, Emax=MAX_EMAX)


def latency_ns(value: float, unit: str, where: str) -> Fraction:
    finite = isinstance(value, int) or isfinite(value)
    if not finite or not 1 <= (nanoseconds := to_ns(value, unit)) <= SAFE_INTEGER:
        raise Unreadable("BAD_TIMING", where, f"{value!s:.40} {unit} is not a time that a kernel can have taken")
    return nanoseconds


def whole_ns(nanoseconds: Fraction) -> int:
    """Halves go up, where `round` would send them to the even neighbour."""
    return floor(nanoseconds + Fraction(1, 2))


def geometric_mean(values: Sequence[Fraction]) -> Fraction:
    if len(set(values)) == 1:
        return values[0]
    product = Decimal(1)
    for value in values:
        product = _PRECISE.multiply(product, _PRECISE.divide(value.numerator, value.denominator))
    return Fraction(_PRECISE.power(product, _PRECISE.divide(1, len(values))))


def percentile(ordered: Sequence[Fraction], percent: Fraction) -> Fraction:
    """Interpolated between the two nearest samples, as NumPy does by default."""
    below, part = divmod(percent / 100 * (len(ordered) - 1), 1)
    return ordered[below] + part * (ordered[min(below + 1, len(ordered) - 1)] - ordered[below])


def interval_of_mean(mean: Fraction, deviation: Fraction, count: int) -> tuple[int, int]:
    """mean ± 1.96·deviation/√count, which stops at zero."""
    margin = Fraction("1.96") * deviation / Fraction(_PRECISE.sqrt(count))
    return max(0, whole_ns(mean - margin)), min(SAFE_INTEGER, whole_ns(mean + margin))
