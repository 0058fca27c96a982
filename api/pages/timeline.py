"""A run's timeline: one page of its events, and the earlier ones that no flood of notes may push out of sight."""

from collections.abc import Sequence
from typing import Final, NamedTuple

from api.pages.site import PAGE_ITEMS
from ledger.events import predicates as p
from projections.queries import browsing, lookups
from projections.queries.reader import LedgerReader
from projections.rules.evidence import LEVELS
from projections.views import HistoryItem, KeyView

_LANDMARKS: Final = 100


class Grant(NamedTuple):
    """On whose authority a runner spoke."""

    runner: KeyView
    admin: KeyView
    approvers: list[KeyView]


class Step(NamedTuple):
    item: HistoryItem
    # How the run stood before it. None at its ingestion.
    level: str | None
    contested: bool
    # Where the level rose.
    grant: Grant | None


class Timeline(NamedTuple):
    steps: list[Step]
    # The index below which the next page goes on.
    older: int | None
    landmarks: list[Step]
    # By type, the newest event that bears on evidence or standing.
    newest: dict[str, HistoryItem]


def timeline_of(reader: LedgerReader, run: str, before: int | None) -> Timeline:
    items = browsing.newest_history(reader, run, PAGE_ITEMS + 1, before)
    evidence = browsing.newest_history(reader, run, _LANDMARKS + 1, evidence=True)
    older, starting_level = (
        items[PAGE_ITEMS - 1].index if len(items) > PAGE_ITEMS else None,
        reader.run(run).starting_level,
    )

    def steps(newest_first: Sequence[HistoryItem], limit: int) -> list[Step]:
        earlier = [*((item.level, item.contested) for item in newest_first[1:]), (starting_level, False)]
        return [_step(reader, item, *state) for item, state in zip(newest_first[:limit], earlier, strict=False)]

    landmarks = (
        [step for step in steps(evidence, _LANDMARKS) if step.item.index < older] if older and not before else []
    )
    return Timeline(steps(items, PAGE_ITEMS), older, landmarks, {item.type: item for item in reversed(evidence)})


def _step(reader: LedgerReader, item: HistoryItem, level: str, contested: bool) -> Step:
    if item.type == p.ManifestIngested.TYPE:
        return Step(item, None, False, None)
    rose = LEVELS.index(item.level) > LEVELS.index(level)
    return Step(item, level, contested, _grant(reader, item.signer) if rose else None)


def _grant(reader: LedgerReader, runner_id: str) -> Grant:
    runner = lookups.key(reader, runner_id)
    (event,) = lookups.events_at(reader, [runner.granted_at or 0])
    return Grant(runner, lookups.key(reader, event.signer), [lookups.key(reader, each) for each in event.approved_by])
