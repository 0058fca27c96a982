"""Works out how an event changed a run. The server, the monitor and the live audit share this."""

from collections.abc import Iterable
from math import inf
from typing import TYPE_CHECKING, Final, Literal, get_args

from msgspec import UNSET, UnsetType

from ledger.errors import Invalid
from ledger.events import predicates as p
from projections.ladder import Move
from projections.rows import HistoryRow, Row
from projections.rules.evidence import LEVELS
from projections.state import Lookup
from projections.views import LevelChange, RankedRun, View

# The types of event that the feed of changes lists. A type checker cannot read a `Literal` that is computed.
if TYPE_CHECKING:
    ChangeType = str
else:
    ChangeType = Literal[(p.ManifestIngested.TYPE, *p.CHANGING_TYPES)]

# What an item of the feed is about. One event's items for one run come in this order.
About = Literal["evidence", "rank", "correction", "report", "note"]
ABOUTS: Final[tuple[About, ...]] = get_args(About)
INCLUDABLE: Final = ABOUTS[1:]
# The events that leave a run's result as it was. A redaction is about what the event that it erases is about.
ABOUT_OF_TYPE: Final[dict[str, About]] = {
    p.ManifestCorrected.TYPE: "correction",
    p.ReportFiled.TYPE: "report",
    p.ReportResolved.TYPE: "report",
    p.AttestationFiled.TYPE: "note",
    p.AttestationWithdrawn.TYPE: "note",
}
# The most runs that one feed follows.
FOLLOWED_RUNS: Final = 100


class RunState(View, frozen=True):
    level: str
    contested: bool = False
    retracted: bool = False
    superseded_by: str | None = None
    failed_rerun: bool = False
    # Only in an item about a rank. None is unranked.
    rank: int | UnsetType | None = UNSET


# The members of a `RunState` that a row of a run's history holds.
STORED_STATE: Final = tuple(name for name in RunState.__struct_fields__ if name != "rank")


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
    about: About = "evidence"
    # With `include`: what happened, why, and who did it.
    summary: str | UnsetType = UNSET


class ChangePage(View, frozen=True):
    items: list[Change]
    next: str | None
    # Once `next` is None, the `since` to ask with next time.
    size: int
    # What `include` stood for, if it was given.
    include: list[About] | UnsetType = UNSET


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


def included(names: Iterable[str], *, has_ranks: bool, where: str, needed: str) -> tuple[About, ...]:
    """Read `include`. Ranks are known only where runs are named, by what is `needed`; elsewhere `all` omits them."""
    asked = {name.strip() for each in names for name in each.split(",")} - {""}
    if asked - {*INCLUDABLE, "all"}:
        raise Invalid("INVALID_PARAMETER", where, f"must be any of {', '.join(INCLUDABLE)}, or all")
    if "rank" in asked and not has_ranks:
        raise Invalid("INVALID_PARAMETER", where, f"has rank, which needs {needed}")
    return tuple(each for each in INCLUDABLE if asked & {each, "all"} and (has_ranks or each != "rank"))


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
    if before.rank is not UNSET and after.rank is not UNSET:
        return {"rank": describe_move((before.rank, after.rank))}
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


def describe_move(move: Move) -> str:
    before, after = move
    if before is None or after is None:
        return f"no longer ranked, after rank {before}" if before else f"ranked again, at rank {after}"
    return f"{'fell' if after > before else 'rose'} from rank {before} to {after}"


def setbacks(changes: Iterable[Change]) -> dict[str, list[str]]:
    """How each run stands worse after these changes than before them. What was undone again does not count."""
    spans: dict[tuple[str, About], tuple[RunState, RunState]] = {}
    for each in changes:
        first, _ = spans.get((each.run, each.about), (each.before or each.after, None))
        spans[each.run, each.about] = first, each.after
    found: dict[str, list[str]] = {}
    for (run, about), (first, last) in spans.items():
        said = describe_change(RunChange(run, first, last))
        if worse := [said[topic] for topic, is_worse in _is_worse(about, first, last).items() if is_worse]:
            found.setdefault(run, []).extend(worse)
    return found


def _is_worse(about: About, first: RunState, last: RunState) -> dict[str, bool]:
    """By the topics of `describe_change`."""
    if about == "rank" and first.rank is not UNSET and last.rank is not UNSET:
        return {"rank": (last.rank or inf) > (first.rank or inf)}
    if about != "evidence":
        return {}
    return {
        "level": LEVELS.index(last.level) < LEVELS.index(first.level),
        "contested": last.contested > first.contested,
        "rank": last.failed_rerun > first.failed_rerun,
        "standing": last.retracted > first.retracted or bool(last.superseded_by) > bool(first.superseded_by),
    }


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
