"""Instants as the ledger writes them: UTC, ending in Z."""

from datetime import UTC, datetime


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
