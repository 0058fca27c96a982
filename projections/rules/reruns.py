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
from ledger.manifests.manifest import Manifest
from projections.rows import RerunRow, Row, RunRow
from projections.rules import evidence, repeats, verdicts
from projections.rules.ingestion import facts_of
from projections.rules.standing import recounted_cohorts
from projections.rules.step import Step
from projections.state import State

RerunState = Literal["open", "completed", "expired", "voided"]


def request(step: Step, requested: p.RerunRequested) -> list[Row]:
    """Under policies v1 and v2."""
    _refuse_before_v3("repeats", requested.repeats)
    rows = _request(step, requested)
    for earlier in step.state.reruns[step.event.subject]:
        if earlier.verdict == "diverged" and requested.tolerance > earlier.tolerance:
            why = f"may not be wider than {earlier.tolerance}, at which event {earlier.completed_at} diverged"
            raise Conflict("TOLERANCE_WIDENED", "predicate.tolerance", why)
    return rows


def request_repeats(step: Step, requested: p.RerunRequested) -> list[Row]:
    """Under policy v3."""
    rows, run = _request(step, requested), step.run()
    repeats.require_fair_terms(run, requested, repeats.unvoided_before(step.state.reruns[run.digest], step.index))
    return rows


def _request(step: Step, requested: p.RerunRequested) -> list[Row]:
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
        repeats=requested.repeats,
    )
    return [step.touch(latest, reruns=latest.reruns + 1), row]


def complete(step: Step, completed: p.RerunCompleted) -> list[Row]:
    """Under policies v1 and v2."""
    _refuse_before_v3("repeatsNs", completed.repeats_ns)
    return _complete(step, completed, _open_request(step, completed.request))


def complete_repeats(step: Step, completed: p.RerunCompleted) -> list[Row]:
    """Under policy v3."""
    asked = _open_request(step, completed.request)
    if not asked.repeats:
        why = "this request was made before policy v3, so it takes no result; ask a maintainer for a new one"
        raise Conflict("REQUEST_PREDATES_POLICY", "predicate.request", why)
    spec = step.event.manifests[0].spec_as(BenchmarkRun)
    repeats.require_repeats_agree(step.run(), asked, completed.repeats_ns, spec)
    return _complete(step, completed, asked)


def _complete(step: Step, completed: p.RerunCompleted, asked: RerunRow) -> list[Row]:
    original, (result, environment) = step.run(), step.event.manifests
    spec = result.spec_as(BenchmarkRun)
    _require_same_experiment(spec, original, environment.digest)
    if result.digest == original.digest or step.state.results[result.digest]:
        why = "is a copy of the original or of an earlier result, not a new measurement"
        raise Conflict("RESULT_REUSED", "predicate.run", why)
    if completed.samples_ns:
        verdicts.require_samples_agree(completed.samples_ns, spec)
    return _update(step, [answered(step.state, asked, step.index, result, environment, completed.repeats_ns)])


def answered(
    state: State, asked: RerunRow, index: int, result: Manifest, environment: Manifest, repeats_ns: Sequence[int] | None
) -> RerunRow:
    """The request's row with its verdict, if this result is recorded at that index."""
    original, spec, stands = state.runs[asked.run], result.spec_as(BenchmarkRun), state.stands(asked.run)
    assert original is not None
    stated = facts_of(state, original.environment or "", "ExecutionEnvironment") or {}
    same_platform = not verdicts.platform_differences(stated, environment.spec_as(ExecutionEnvironment))
    primary = primary_measurement(spec)
    row = replace(
        asked,
        log_index=index,
        completed_at=index,
        result=result.digest,
        status=spec.status,
        value=float(primary.value) if primary and verdicts.same_metric(original, spec) else None,
        repeats_text=" ".join(map(str, repeats_ns)) if repeats_ns else None,
    )
    if asked.repeats:
        verdict, cause = verdicts.without_value(original, spec, same_platform=same_platform) or repeats.judge(
            repeats.weigh(original, row, state.reruns[asked.run]), stands=stands
        )
    else:
        verdict, cause = verdicts.judge(
            original, spec, stands=stands, same_platform=same_platform, tolerance=asked.tolerance
        )
    return replace(row, verdict=verdict, cause=cause)


def void(step: Step, voided: p.RerunVoided) -> list[Row]:
    """Void one result, or close a request that has none."""
    asked = _find_request(step, voided.request)
    if asked.voided_at is not None:
        raise Conflict("ALREADY_VOIDED", "predicate.request", f"this rerun was voided at event {asked.voided_at}")
    return _update(step, [replace(asked, log_index=step.index, voided_at=step.index, voided_singly=True)])


def void_results(step: Step, *, runner: str, since: int) -> list[Row]:
    """Void what a distrusted runner sent at or after an index."""
    sent = (row for run in step.state.answered[runner] for row in step.state.reruns[run] if row.runner == runner)
    voided = (row for row in sent if row.voided_at is None and (row.completed_at or -1) >= since)
    return _update(step, [replace(row, log_index=step.index, voided_at=step.index) for row in voided])


def has_expired(expires_at: str, moment: datetime) -> bool:
    return moment >= datetime.fromisoformat(expires_at)


def rerun_state(row: RerunRow, moment: datetime) -> RerunState:
    if row.completed_at is not None:
        return "completed"
    if row.voided_at is not None:
        return "voided"
    return "expired" if has_expired(row.expires_at, moment) else "open"


def _update(step: Step, changed: Sequence[RerunRow]) -> list[Row]:
    """The changed reruns, with what follows from them for their runs' levels and for those runs' cohorts."""
    newer, history = {row.request: row for row in changed}, []
    for digest in sorted({row.run for row in changed}):
        run, latest = step.state.runs[digest], step.state.latest[digest]
        assert run is not None and latest is not None
        reruns = [newer.get(row.request, row) for row in step.state.reruns[digest]]
        level, contested = evidence.level(run.starting_level, reruns), bool(evidence.disputes(reruns))
        failed_rerun = evidence.has_failed_rerun(reruns)
        history.append(step.touch(latest, level=level, contested=contested, failed_rerun=failed_rerun))
    return [*history, *sorted(changed, key=lambda row: row.requested_at), *recounted_cohorts(step, history)]


def _refuse_before_v3(member: str, value: object) -> None:
    if value is not None:
        raise Invalid("UNKNOWN_FIELD", f"predicate.{member}", "needs policy v3; remove it, or upgrade the ledger")


def _find_request(step: Step, request_id: str) -> RerunRow:
    for row in step.state.reruns[step.run().digest]:
        if row.request == request_id:
            return row
    raise NotFound("UNKNOWN_REQUEST", "predicate.request", f"{request_id} is not a rerun request for this run")


def _open_request(step: Step, request_id: str) -> RerunRow:
    asked, where = _find_request(step, request_id), "predicate.request"
    if asked.runner != step.event.signer:
        raise Forbidden("WRONG_RUNNER", where, f"this request is for the runner {asked.runner}")
    if asked.completed_at is not None:
        raise Conflict("ALREADY_COMPLETED", where, f"this request was already answered at event {asked.completed_at}")
    if asked.voided_at is not None:
        raise Conflict("REQUEST_VOIDED", where, f"this request was voided at event {asked.voided_at}")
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
