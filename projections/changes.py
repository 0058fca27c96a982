"""Works out how an event changed a run. The server, the monitor and the live audit share this."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal

from ledger.events.predicates import CHANGING_TYPES, ManifestIngested
from projections.rows import HistoryRow, Row
from projections.state import Lookup
from projections.views import LevelChange, RankedRun, View

# The types of event that the feed of changes lists. A type checker cannot read a `Literal` that is computed.
if TYPE_CHECKING:
    ChangeType = str
else:
    ChangeType = Literal[(ManifestIngested.TYPE, *CHANGING_TYPES)]


class RunState(View, frozen=True):
    level: str
    contested: bool = False
    retracted: bool = False
    superseded_by: str | None = None
    failed_rerun: bool = False


class RunChange(View, frozen=True):
    run: str
    # None at its ingestion.
    before: RunState | None
    after: RunState


class Change(RunChange, frozen=True):
    index: int
    event: str
    type: str
    recorded_at: str


class ChangePage(View, frozen=True):
    items: list[Change]
    next: str | None
    # Once `next` is None, the `since` to ask with next time.
    size: int


class RankingChange(View, frozen=True):
    index: int
    event: str
    type: str
    recorded_at: str
    # The run that the event added, took out, put back, or moved within its rank.
    run: str
    # The leader before the event, and after it.
    before: RankedRun | None
    after: RankedRun | None


def run_state(row: HistoryRow) -> RunState:
    return RunState(row.level, row.contested, row.retracted, row.superseded_by, row.failed_rerun)


def level_changes(changes: Iterable[RunChange]) -> list[LevelChange]:
    levels = (LevelChange(each.run, each.before.level if each.before else None, each.after.level) for each in changes)
    return [each for each in levels if each.before != each.after]


def describe_change(change: RunChange) -> dict[str, str]:
    """The change in words, under those of `ingested`, `level`, `contested`, `rank` and `standing` that apply."""
    before, after = change.before, change.after
    if before is None:
        return {"ingested": f"ingested as {after.level}"}
    said = {}
    if before.level != after.level:
        said["level"] = f"level {before.level} → {after.level}"
    if before.contested != after.contested:
        said["contested"] = "now contested" if after.contested else "no longer contested"
    if before.failed_rerun != after.failed_rerun:
        said["rank"] = (
            "unranked, since a rerun failed" if after.failed_rerun else "no longer unranked by a failed rerun"
        )
    # Between a permalink's size and the present, several of these can happen.
    standing = {
        "reinstated": (before.retracted or before.superseded_by) and not (after.retracted or after.superseded_by),
        "no longer retracted": before.retracted > after.retracted and after.superseded_by,
        "no longer superseded": before.superseded_by and not after.superseded_by and after.retracted,
        "retracted": after.retracted > before.retracted,
        f"superseded by {after.superseded_by}": after.superseded_by not in (None, before.superseded_by),
    }
    if any(standing.values()):
        said["standing"] = "; ".join(filter(standing.get, standing))
    return said


class ChangeFollower:
    def __init__(self, latest: Lookup[str, HistoryRow | None] | None = None) -> None:
        """`latest` is how the runs stood before the first event to be followed. By default there are none."""
        self._latest = Lookup[str, HistoryRow | None](None) if latest is None else latest

    def follow(self, rows: Iterable[Row]) -> list[RunChange]:
        """The changes that the next event made, given its rows."""
        changes = []
        for row in rows:
            if isinstance(row, HistoryRow):
                before, self._latest[row.run] = self._latest[row.run], row
                changes.append(RunChange(row.run, run_state(before) if before else None, run_state(row)))
        return [each for each in changes if each.before != each.after]
