"""Controlled reruns: announced by a maintainer, answered once by the named runner.

Apart from ingestion, this is the only module that sets a level.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from msgspec.structs import replace

from ledger.errors import Conflict, Forbidden, Invalid, NotFound
from ledger.events import predicates as p
from ledger.manifests.benchmarks import BenchmarkRun, ExecutionEnvironment
from ledger.manifests.comparison import primary_measurement
from projections.rows import HistoryRow, RerunRow, Row, RunRow
from projections.rules import evidence, verdicts
from projections.rules.ingestion import facts_of
from projections.rules.step import Step

RerunState = Literal["open", "completed", "expired"]


def request(step: Step, requested: p.RerunRequested) -> list[Row]:
    latest, run = step.latest(), step.run()
    if run.cohort is None or run.status != "passed":
        what = "a ServingRun" if run.cohort is None else f"a run with the status {run.status}"
        raise Invalid("NOT_RERUNNABLE", "subject", f"only a passed BenchmarkRun can be rerun, and this is {what}")
    if not latest.stands:
        raise Conflict("RUN_NOT_STANDING", "subject", "a retracted or superseded run cannot be rerun")
    runner = step.state.keys[requested.runner]
    if runner is None or runner.operator is None or runner.host is None:
        raise Invalid("NOT_A_RUNNER", "predicate.runner", f"{requested.runner} does not have the role runner")
    if runner.revoked_at is not None:
        raise Conflict("RUNNER_REVOKED", "predicate.runner", f"this runner was revoked at event {runner.revoked_at}")
    if has_expired(requested.expires_at, step.recorded_at):
        raise Invalid("ALREADY_EXPIRED", "predicate.expiresAt", "must be in the future")
    for earlier in step.state.reruns[run.digest]:
        if earlier.verdict == "diverged" and requested.tolerance > earlier.tolerance:
            why = f"may not be wider than {earlier.tolerance}, at which event {earlier.completed_at} diverged"
            raise Conflict("TOLERANCE_WIDENED", "predicate.tolerance", why)
    row = RerunRow(
        step.index,
        requested_at=step.index,
        request=step.event.id,
        run=run.digest,
        runner=runner.id,
        operator=runner.operator,
        host=runner.host,
        tolerance=requested.tolerance,
        expires_at=requested.expires_at,
    )
    return [step.touch(latest, reruns=latest.reruns + 1), row]


def complete(step: Step, completed: p.RerunCompleted) -> list[Row]:
    latest, original = step.latest(), step.run()
    reruns = step.state.reruns[original.digest]
    asked = _open_request(step, completed.request, reruns)
    result, environment = step.event.manifests
    spec = result.spec_as(BenchmarkRun)
    _require_same_experiment(spec, original, environment.digest)
    if result.digest == original.digest or step.state.results[result.digest]:
        why = "is a copy of the original or of an earlier result, not a new measurement"
        raise Conflict("RESULT_REUSED", "predicate.run", why)
    if completed.samples_ns:
        verdicts.require_samples_agree(completed.samples_ns, spec)
    stated = facts_of(step.state, original.environment or "", "ExecutionEnvironment") or {}
    verdict, cause = verdicts.judge(
        original,
        spec,
        stands=latest.stands,
        same_platform=not verdicts.platform_differences(stated, environment.spec_as(ExecutionEnvironment)),
        tolerance=asked.tolerance,
    )
    primary = primary_measurement(spec)
    answered = replace(
        asked,
        log_index=step.index,
        completed_at=step.index,
        result=result.digest,
        status=spec.status,
        value=float(primary.value) if primary and verdicts.same_metric(original, spec) else None,
        verdict=verdict,
        cause=cause,
    )
    return [_reassess(step, original, [answered if row is asked else row for row in reruns]), answered]


def void_results(step: Step, *, runner: str, since: int) -> list[Row]:
    """Void what a distrusted runner sent at or after an index."""
    history: list[Row] = []
    voided: list[RerunRow] = []
    for digest in sorted(step.state.answered[runner]):
        reruns = [
            replace(row, log_index=step.index, voided_at=step.index)
            if row.runner == runner and row.voided_at is None and (row.completed_at or -1) >= since
            else row
            for row in step.state.reruns[digest]
        ]
        changed, run = [row for row in reruns if row.log_index == step.index], step.state.runs[digest]
        if changed and run:
            voided += changed
            history.append(_reassess(step, run, reruns))
    return [*history, *sorted(voided, key=lambda row: row.requested_at)]


def has_expired(expires_at: str, moment: datetime) -> bool:
    return moment >= datetime.fromisoformat(expires_at)


def rerun_state(row: RerunRow, moment: datetime) -> RerunState:
    if row.completed_at is not None:
        return "completed"
    return "expired" if has_expired(row.expires_at, moment) else "open"


def _reassess(step: Step, run: RunRow, reruns: Sequence[RerunRow]) -> HistoryRow:
    latest = step.state.latest[run.digest]
    assert latest is not None
    return step.touch(
        latest, level=evidence.level(run.starting_level, reruns), contested=bool(evidence.disputes(reruns))
    )


def _open_request(step: Step, request_id: str, reruns: Sequence[RerunRow]) -> RerunRow:
    where = "predicate.request"
    asked = next((row for row in reruns if row.request == request_id), None)
    if asked is None:
        raise NotFound("UNKNOWN_REQUEST", where, f"{request_id} is not a rerun request for this run")
    if asked.runner != step.event.signer:
        raise Forbidden("WRONG_RUNNER", where, f"this request is for the runner {asked.runner}")
    if asked.completed_at is not None:
        raise Conflict("ALREADY_COMPLETED", where, f"this request was already answered at event {asked.completed_at}")
    if has_expired(asked.expires_at, step.recorded_at):
        raise Conflict("REQUEST_EXPIRED", where, f"this request expired at {asked.expires_at}")
    return asked


def _require_same_experiment(result: BenchmarkRun, original: RunRow, environment: str) -> None:
    for member, found, wanted in (
        ("implementationDigest", result.implementation_digest, original.implementation),
        ("workloadDigest", result.workload_digest, original.workload),
        ("protocolDigest", result.protocol_digest, original.protocol),
        ("environmentDigest", result.environment_digest, environment),
    ):
        if found != wanted:
            whose = "the digest of `environment`" if member == "environmentDigest" else "the original's"
            raise Invalid("RESULT_MISMATCH", f"predicate.run.spec.{member}", f"must be {whose}, {wanted}")
