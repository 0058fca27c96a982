"""Formats times in UTC, and decides whether the machine's clock can be trusted.

The log's time never goes back, so a single event recorded under a fast clock would move it forward permanently.
"""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Final

import msgspec

# Correct clocks differ by less than this.
TOLERANCE: Final = timedelta(minutes=10)
# An envelope may be this old when it is sent, without casting doubt on the clock.
SHELF_LIFE: Final = timedelta(days=30)
# `kiledger confirm-time` is valid for this long.
CONFIRMATION_LIFE: Final = timedelta(days=1)


def now() -> datetime:
    return datetime.now(UTC)


def format_time(moment: datetime) -> str:
    """`2026-09-01T10:00:00.000Z`. Times in this form sort as text."""
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def sortable_instant(timestamp: str) -> str:
    """Text that sorts as a manifest's timestamp does, with or without seconds and at any precision."""
    clock, _, fraction = timestamp.removesuffix("Z").partition(".")
    seconds = "" if clock.count(":") == 2 else ":00"
    return f"{clock}{seconds}.{fraction.rstrip('0')}"


class Clocks(msgspec.Struct, frozen=True, kw_only=True):
    """The reading of each available clock when an append begins."""

    wall: datetime
    # What the wall clock would show if nobody had set it since `steady_since`, when it was last trusted.
    steady: datetime
    steady_since: datetime
    # None for SQLite, which has no clock of its own.
    database: datetime | None = None
    confirmed: datetime | None = None


def objection(last: datetime, clocks: Clocks, issued: Iterable[datetime]) -> str | None:
    """Say why the wall clock looks wrong, if it does. `last` is the log's time; `issued` are the new events' times."""
    wall = clocks.wall
    if wall - last <= TOLERANCE or (clocks.confirmed and -TOLERANCE <= wall - clocks.confirmed <= CONFIRMATION_LIFE):
        return None
    if wall - clocks.steady > TOLERANCE:
        return f"it was set forward by {describe_span(wall - clocks.steady)} while this node ran"
    if clocks.database and wall - clocks.database > TOLERANCE:
        return f"it is {describe_span(wall - clocks.database)} ahead of the database's clock"
    # The steady clock covers only the time since `steady_since`. For earlier time, compare with the signers' clocks.
    newest = max((moment for moment in issued if moment - wall <= TOLERANCE), default=None)
    if newest and min(clocks.steady_since, wall) - max(last, newest) > SHELF_LIFE:
        return f"the events at hand were signed {describe_span(wall - newest)} earlier"
    return None


def is_ahead(stated: datetime | float, moment: datetime) -> bool:
    """Whether a time is later than a correct clock could show at `moment`. A number is in POSIX seconds."""
    return (stated.timestamp() if isinstance(stated, datetime) else stated) > (moment + TOLERANCE).timestamp()


def describe_lead(recorded_at: str, moment: datetime) -> str | None:
    """A warning, if the log's time is ahead of `moment`."""
    lead = datetime.fromisoformat(recorded_at) - moment
    if lead <= TOLERANCE:
        return None
    return (
        f"the ledger's time, {recorded_at}, is {describe_span(lead)} ahead of this machine's clock; "
        "until the clock reaches it, every event is recorded at that time, and rerun requests expire by it"
    )


def describe_span(span: timedelta) -> str:
    for unit, length in (("days", timedelta(days=1)), ("hours", timedelta(hours=1))):
        if span >= 2 * length:
            return f"{round(span / length):,} {unit}"
    if span < timedelta(minutes=1):
        return f"{span.total_seconds():.0f} s"
    minutes = round(span / timedelta(minutes=1))
    return f"{minutes} minute{'s' * (minutes != 1)}"
