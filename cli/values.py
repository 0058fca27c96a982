"""Flag values as people write them."""

import re
from datetime import UTC, datetime, timedelta
from math import isnan
from typing import Any, Final

import click

from ledger.errors import Invalid
from ledger.times import format_time
from ledger.typed_durations import parse_typed_duration_ns


class _Seconds(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        seconds = super().convert(value, param, ctx)
        return self.fail("must be a number", param, ctx) if isnan(seconds) else seconds


_SECONDS_IN: Final = {"s": 1, "m": 60, "h": 3600, "d": 86400}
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


def expiry(given: str, start: datetime) -> str:
    try:
        if span := re.fullmatch(r"([0-9]+) ?([smhd])", given):
            return format_time(start + timedelta(seconds=int(span[1]) * _SECONDS_IN[span[2]]))
        moment = datetime.fromisoformat(given)
        return format_time(moment if moment.tzinfo else moment.replace(tzinfo=UTC))
    except (ValueError, OverflowError):
        raise click.BadParameter(
            "must be a span such as 12h or 7d, or a time such as 2026-09-01T10:00:00Z", param_hint="--expires"
        ) from None
