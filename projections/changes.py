"""Which levels an event changed. The server, the monitor and the live audit all ask here."""

from collections.abc import Iterable

from projections.rows import HistoryRow, Row
from projections.state import Lookup
from projections.views import LevelChange


class LevelFollower:
    def __init__(self, latest: Lookup[str, HistoryRow | None] | None = None) -> None:
        """`latest` is how the runs stood before the first event to be followed. By default there are none."""
        self._latest = Lookup[str, HistoryRow | None](None) if latest is None else latest

    def follow(self, rows: Iterable[Row]) -> list[LevelChange]:
        """Takes the next event's rows. A run's ingestion is a change from no level."""
        changes = []
        for row in rows:
            if isinstance(row, HistoryRow):
                before, self._latest[row.run] = self._latest[row.run], row
                if before is None or before.level != row.level:
                    changes.append(LevelChange(row.run, before.level if before else None, row.level))
        return changes
