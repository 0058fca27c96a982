"""Chooses the time at which an append is recorded. It reads the clocks, and `ledger.times` compares them."""

import time
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Final

from ledger import times
from ledger.errors import Unavailable
from ledger.files.atomic import write_atomically
from ledger.store.sql import Session
from ledger.times import format_time, now

# Nobody can set this clock. On Linux it is the boot clock, which keeps counting while the machine sleeps.
_steady_seconds: Final = partial(time.clock_gettime, getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class Timekeeper:
    def __init__(self, confirmation_file: Path | None, clock: Callable[[], datetime] = now) -> None:
        """A custom `clock` is compared only with the times that signers put in their events."""
        self.clock: Final = clock
        self._confirmation_file = confirmation_file
        self._believed = clock(), _steady_seconds()

    def time_after(self, recorded_at: str, session: Session, issued: Iterable[str] = ()) -> str:
        """The time for events that follow one recorded at `recorded_at`, or `CLOCK_LEAP`."""
        wall, seconds, last = self.clock(), _steady_seconds(), datetime.fromisoformat(recorded_at)
        is_own, is_leap = self.clock is now, wall - last > times.TOLERANCE
        # If the clock was behind the log, it was wrong, and a jump forward is not suspicious.
        was_behind = last - self._steady_time(seconds) > times.TOLERANCE
        if was_behind or not is_own or not is_leap:
            self._believed = wall, seconds
        if not is_leap:
            return max(format_time(wall), recorded_at)
        readings = times.Clocks(
            wall=wall,
            steady=self._steady_time(seconds),
            steady_since=self._believed[0],
            database=session.clock() if is_own else None,
            confirmed=self._confirmed(),
        )
        if against := times.objection(last, readings, map(datetime.fromisoformat, issued)):
            why = (
                f"reads {format_time(wall)}, {times.describe_span(wall - last)} after the last event, but {against}. "
                "The log's time can never be set back, so nothing was recorded. Correct the clock. If it is right, "
                "run `kiledger confirm-time --data DIR` on this node"
            )
            raise Unavailable("CLOCK_LEAP", "the node's clock", why)
        return format_time(wall)

    def _steady_time(self, seconds: float) -> datetime:
        """Where the wall clock would be if nobody had set it since it was last believed."""
        moment, seconds_then = self._believed
        return moment + timedelta(seconds=seconds - seconds_then)

    def _confirmed(self) -> datetime | None:
        file = self._confirmation_file
        try:
            return datetime.fromisoformat(file.read_text().strip()) if file else None
        except (OSError, ValueError):
            return None


def confirm_time(confirmation_file: Path, moment: datetime) -> None:
    write_atomically(confirmation_file, f"{format_time(moment)}\n".encode())
