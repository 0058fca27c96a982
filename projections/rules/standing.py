"""Retraction, supersession and reinstatement. They decide whether a run is ranked, never its level."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from ledger.errors import Conflict, Invalid, NotFound
from ledger.events import predicates as p
from projections.rows import CohortRow, HistoryRow, Row
from projections.rules.step import Step


def retract(step: Step, _: p.RunRetracted) -> list[Row]:
    if step.latest().retracted:
        raise Conflict("ALREADY_RETRACTED", "subject", "this run is already retracted")
    return _change_standing(step, retracted=True)


def supersede(step: Step, superseded: p.RunSuperseded) -> list[Row]:
    latest = step.latest()
    if latest.superseded_by:
        raise Conflict("ALREADY_SUPERSEDED", "subject", f"this run is already superseded by {latest.superseded_by}")
    if superseded.by == latest.run:
        raise Invalid("INVALID_FIELD", "predicate.by", "a run cannot supersede itself")
    if not step.state.stands(superseded.by):
        if step.state.latest[superseded.by] is None:
            raise NotFound("UNKNOWN_RUN", "predicate.by", f"{superseded.by} is not an ingested run")
        raise Conflict("RUN_NOT_STANDING", "predicate.by", "that run is itself retracted or superseded")
    return _change_standing(step, superseded_by=superseded.by)


def reinstate(step: Step, _: p.RunReinstated) -> list[Row]:
    if step.latest().stands:
        raise Conflict("ALREADY_STANDING", "subject", "this run is neither retracted nor superseded")
    return _change_standing(step, retracted=False, superseded_by=None)


def _change_standing(step: Step, **changes: Any) -> list[Row]:
    after = step.touch(step.latest(), **changes)
    return [after, *recounted_cohorts(step, [after])]


def recounted_cohorts(step: Step, changed: Iterable[HistoryRow]) -> list[CohortRow]:
    """A new row for each cohort that gains or loses an eligible run by these new history rows."""
    cohorts: dict[str, CohortRow] = {}
    for after in changed:
        before, run = step.state.latest[after.run], step.state.runs[after.run]
        assert before is not None and run is not None
        joined = after.may_rank - before.may_rank
        if joined and run.cohort and not run.unrankable:
            old = cohorts.get(run.cohort) or step.state.cohorts[run.cohort]
            assert old is not None
            size, native, fallen = old.size + joined, old.native + joined * run.native, old.fallen - joined
            cohorts[old.id] = replace(old, log_index=step.index, size=size, native=native, fallen=fallen)
    return [cohorts[name] for name in sorted(cohorts)]
