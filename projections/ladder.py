"""Works out whose rank an event moved. The feed of changes and the monitor share this."""

from array import array
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from projections.rows import HistoryRow, Row, RunRow
from projections.rules import ranking
from projections.state import State

# A run's rank before an event, and after it. None is unranked.
Move = tuple[int | None, int | None]


class Turn(NamedTuple):
    """A run joins its cohort's ranking or, if it is in it, leaves. So a turn that is taken again is undone."""

    contender: ranking.Contender
    native: bool

    @property
    def run(self) -> str:
        return self.contender[1]


class Ladder:
    """One cohort's eligible runs, fastest first."""

    def __init__(self, turns: Iterable[Turn] = ()) -> None:
        self._present: dict[str, ranking.Contender] = {}
        self._natives = 0
        for turn in turns:
            self._count(turn)
        self._order = sorted(self._present.values())
        # How many runs `moves` has had to rank so far.
        self.work = 0

    def holds(self, run: str) -> bool:
        return run in self._present

    def take(self, turns: Iterable[Turn]) -> None:
        for turn in turns:
            if self._count(turn):
                insort(self._order, turn.contender)
            else:
                del self._order[bisect_left(self._order, turn.contender)]

    def moves(self, turns: Iterable[Turn], followed: Collection[str] | None) -> dict[str, Move]:
        """Take one event's turns, and give the ranks that changed, among the `followed` runs or else among all."""
        before = self._ranks(followed)
        self.take(turns)
        after = self._ranks(followed)
        return {run: (before.get(run), after.get(run)) for run in before | after if before.get(run) != after.get(run)}

    def _count(self, turn: Turn) -> bool:
        """Whether the run joined."""
        if joins := self._present.pop(turn.run, None) is None:
            self._present[turn.run] = turn.contender
        self._natives += turn.native if joins else -turn.native
        return joins

    def _ranks(self, followed: Collection[str] | None) -> dict[str, int]:
        order = self._order
        if followed is not None:  # a rank depends only on the faster runs
            slowest = max((self._present[run] for run in followed if run in self._present), default=None)
            order = order[: bisect_right(order, slowest)] if slowest else []
        self.work += len(order)
        ranked = ranking.ranked(order, ranking.profile_with(self._natives))
        return {each[1]: rank for rank, each in ranked if followed is None or each[1] in followed}


class RankFollower:
    """Follows some runs' ranks through a replay of the whole log. It holds only their cohorts in memory."""

    def __init__(self, runs: Collection[str]) -> None:
        self._runs = frozenset(runs)
        self._ladders: dict[str, Ladder] = {}
        # A hash of each run's cohort, in the order of ingestion. By it a followed run finds those that came before.
        self._marks = array("q")

    def follow(self, rows: Iterable[Row], state: State) -> dict[str, Move]:
        """The next event's moves, given its rows and the state after it. A run's own ingestion is no move."""
        turns, arrived = defaultdict(list), None
        for row in rows:
            if isinstance(row, RunRow):
                arrived = row.digest
                self._marks.append(hash(row.cohort))
                if row.digest in self._runs and row.cohort and row.cohort not in self._ladders:
                    self._ladders[row.cohort] = Ladder(self._ranked_in(row.cohort, state))
            elif isinstance(row, HistoryRow) and (run := state.runs[row.run]) and run.cohort:
                ladder = self._ladders.get(run.cohort)
                if ladder and (turn := _turn_of(run)) and row.may_rank != ladder.holds(run.digest):
                    turns[run.cohort].append(turn)
        moves = (self._ladders[cohort].moves(taken, self._runs) for cohort, taken in turns.items())
        return {run: move for each in moves for run, move in each.items() if run != arrived}

    def _ranked_in(self, cohort: str, state: State) -> Iterator[Turn]:
        runs, wanted = state.runs.in_order(), hash(cohort)
        for run in (runs[place] for place, mark in enumerate(self._marks) if mark == wanted):
            latest = state.latest[run.digest]
            if run.cohort == cohort and latest and latest.may_rank and (turn := _turn_of(run)):
                yield turn


def _turn_of(run: RunRow) -> Turn | None:
    """None if the run can never be ranked."""
    if run.value is None or run.unrankable:
        return None
    return Turn((run.value, run.digest, run.low, run.high), run.native)
