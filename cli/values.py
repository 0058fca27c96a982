"""Flag values as people write them."""

from math import isnan
from typing import Any, Final

import click

from ledger.errors import Invalid
from ledger.typed_durations import parse_typed_duration_ns


class _Seconds(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        seconds = super().convert(value, param, ctx)
        return self.fail("must be a number", param, ctx) if isnan(seconds) else seconds


SECONDS: Final = _Seconds(0, 10**7, min_open=True)
SECONDS_OR_NONE: Final = _Seconds(0, 10**7)


def fraction(given: str | float) -> float:
    """From `0.05` or `5%`."""
    text = str(given).strip()
    try:
        value = float(f"{text[:-1].strip()}e-2" if text.endswith("%") else text)
    except ValueError:
        value = -1
    if not 0 <= value <= 1:
        raise ValueError("must be a fraction such as 0.05, or a percentage such as 5%")
    return value


def duration_ns(given: str) -> int:
    try:
        return parse_typed_duration_ns(given, "")
    except Invalid as error:
        raise ValueError(error.why) from None
