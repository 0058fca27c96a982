"""The moves of rank in some cohorts. No table holds them: they are replayed from the runs that joined and left."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import partial
from itertools import groupby
from math import inf
from operator import itemgetter
from typing import NamedTuple

import sqlalchemy as sa

from ledger.events.predicates import ManifestIngested
from ledger.store.sql import Query
from projections.ladder import Ladder, Move, Turn
from projections.queries.cohorts import cached_if_large
from projections.queries.reader import LedgerReader
from projections.rows import RunRow
from projections.store import tables as t

_r, _h = t.runs.c, t.history.c
_rankable = (_r.cohort == sa.bindparam("cohort"), _r.unrankable == "", _r.log_index < t.SIZE)
_RUNS = Query(sa.select(_r.log_index, _r.native, _r.value, _r.digest, _r.low, _r.high).where(*_rankable))
_STANDINGS = Query(
    sa.select(_h.log_index, _h.type, _h.run, t.MAY_RANK)
    .join_from(t.runs, t.history, _h.run == _r.digest)
    .where(*_rankable, t.IS_EVIDENCE, _h.log_index < t.SIZE)
)


class Moved(NamedTuple):
    event_index: int
    run_index: int
    run: str
    move: Move


class _Step(NamedTuple):
    event_index: int
    type: str
    run_index: int
    turn: Turn


def rank_moves(
    reader: LedgerReader,
    followed: Mapping[str, Collection[str] | None],
    since: int | None,
    *,
    event_type: str | None = None,
    most_work: float = inf,
    per_event: int | None = None,
) -> Iterator[Moved | int]:
    """The moves from the event `since` on, or if that is None from the newest back.

    `followed` gives the runs to follow in each cohort, or None for all. Once `most_work` runs have been ranked, the
    last item is the index of the first event that was not looked at. `per_event` keeps only the moves nearest the top.
    """
    is_backwards, start = since is None, reader.size if since is None else since
    ladders, run_indexes, ahead = dict[str, Ladder](), dict[str, int](), list[tuple[int, str, _Step]]()
    reader.state.cohorts.prefetch(followed)
    for name in followed:
        cohort = reader.state.cohorts[name]
        # A cohort gets a new row whenever a run joins or leaves, so a poll that finds none reads nothing more.
        if cohort and cohort.log_index >= (since or 0):
            steps = cached_if_large(reader, cohort, "steps", partial(_steps, reader, name))
            ladders[name] = Ladder(step.turn for step in steps if step.event_index < start)
            run_indexes |= {step.turn.run: step.run_index for step in steps}
            ahead += [(step.event_index, name, step) for step in steps if step.event_index >= (since or 0)]
    for index, of_event in groupby(sorted(ahead, key=itemgetter(0, 1), reverse=is_backwards), key=itemgetter(0)):
        if sum(ladder.work for ladder in ladders.values()) >= most_work:
            yield index
            return
        moves: dict[str, Move] = {}
        for name, of_cohort in groupby(of_event, key=itemgetter(1)):
            ladder, steps = ladders[name], [step for _, _, step in of_cohort]
            wanted = followed[name] if event_type in (None, steps[0].type) else ()
            moves |= ladder.moves([step.turn for step in steps], wanted)
        moved = [run for run in moves if run_indexes[run] != index]  # a run's own ingestion is no move
        kept = sorted(moved, key=lambda run: (min(filter(None, moves[run])), run_indexes[run]))[:per_event]
        for run in sorted(kept, key=run_indexes.__getitem__, reverse=is_backwards):
            old, new = moves[run]
            yield Moved(index, run_indexes[run], run, (new, old) if is_backwards else (old, new))


def moves_by_event(reader: LedgerReader, runs: Collection[str], since: int) -> dict[int, dict[str, Move]]:
    """Every move of these runs from the event `since` on. A run that the log lacks has none."""
    found = defaultdict[int, dict[str, Move]](dict)
    for moved in rank_moves(reader, by_cohort(filter(None, (reader.state.runs[run] for run in runs))), since):
        if isinstance(moved, Moved):
            found[moved.event_index][moved.run] = moved.move
    return dict(found)


def by_cohort(runs: Iterable[RunRow]) -> dict[str, set[str]]:
    found = defaultdict[str, set[str]](set)
    for run in runs:
        if run.cohort:
            found[run.cohort].add(run.digest)
    return dict(found)


def _steps(reader: LedgerReader, cohort: str) -> list[_Step]:
    """Each time that a run joined the cohort's ranking or left it."""
    arrivals = {
        digest: _Step(index, ManifestIngested.TYPE, index, Turn((value, digest, low, high), bool(native)))
        for index, native, value, digest, low, high in reader.session.rows(_RUNS, cohort=cohort, size=reader.size)
    }
    steps, fallen = list(arrivals.values()), set[str]()
    for index, event_type, run, may_rank in sorted(reader.session.rows(_STANDINGS, cohort=cohort, size=reader.size)):
        if bool(may_rank) == (run in fallen):
            fallen ^= {run}
            steps.append(arrivals[run]._replace(event_index=index, type=event_type))
    return steps
