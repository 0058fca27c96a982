"""Retraction, supersession and reinstatement. They decide whether a run is ranked, never its level."""

from typing import Any

from msgspec.structs import replace

from ledger.errors import Conflict, Invalid, NotFound
from ledger.events import predicates as p
from projections.rows import Row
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
    before, run = step.latest(), step.run()
    after = step.touch(before, **changes)
    joined = after.stands - before.stands
    cohort = step.state.cohorts[run.cohort] if run.cohort else None
    if not joined or run.unrankable or cohort is None:
        return [after]
    size, native, fallen = cohort.size + joined, cohort.native + joined * run.native, cohort.fallen - joined
    return [after, replace(cohort, log_index=step.index, size=size, native=native, fallen=fallen)]
