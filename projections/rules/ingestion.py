"""Rules for ingesting a manifest, checking it against its source, and correcting its metadata."""

from sys import intern
from typing import Any

import msgspec

from ledger.canonical import canonical_json, digest_of
from ledger.durations import NS_PER_UNIT
from ledger.errors import Conflict, Invalid, NotFound
from ledger.events import predicates as p
from ledger.manifests import comparison
from ledger.manifests.benchmarks import BenchmarkRun, ExecutionEnvironment
from ledger.manifests.manifest import RUN_KINDS, WORKLOAD_KINDS, Manifest
from ledger.manifests.serving import ServingRun
from ledger.manifests.software import ImplementationRevision
from ledger.times import sortable_instant
from projections.rows import CohortRow, CorrectionRow, HistoryRow, ManifestRow, Row, RunRow
from projections.rules import evidence, verdicts
from projections.rules.step import Outline, Step
from projections.state import State

_decode_facts = msgspec.json.Decoder(dict[str, Any]).decode


def outline_of(manifest: Manifest, index: int) -> Outline:
    facts, spec = canonical_json(_facts(manifest)).decode(), manifest.spec
    # A replay keeps many rows in memory, and most of them share these strings.
    row = ManifestRow(index, manifest.digest, intern(manifest.kind), manifest.metadata_digest, intern(facts))
    if isinstance(spec, ServingRun):
        observed = sortable_instant(spec.observed_at)
        return Outline(row, RunRow(index, row.digest, spec.status, observed, "reported", "SERVING_RUN", "SERVING_RUN"))
    return Outline(row, _benchmark_run(index, row.digest, spec) if isinstance(spec, BenchmarkRun) else None)


def ingest(step: Step, _: p.ManifestIngested | None) -> list[Row]:
    outline = step.outline or outline_of(step.event.manifests[0], step.index)
    manifest, run = outline.manifest, outline.run
    if known := step.state.manifests[manifest.digest]:
        raise Conflict("ALREADY_INGESTED", "subject", f"this manifest was ingested at event {known.log_index}")
    if run is None:
        return [manifest, *(_name_waiting_cohorts(step, manifest) if manifest.kind in WORKLOAD_KINDS else ())]
    cohort: list[Row] = []
    if run.workload and run.protocol and run.environment and run.metric:  # a ServingRun has none of these
        _require(step.state, run.protocol, "BenchmarkProtocol", "protocolDigest")
        _require(step.state, run.environment, "ExecutionEnvironment", "environmentDigest")
        terms = comparison.CohortTerms(run.workload, run.protocol, run.environment, run.metric)
        run = _with_gaps_in_log(step.state, run)
        cohort = _join_cohort(step, run, terms)
    first = HistoryRow(step.index, run.digest, step.event.type, step.event.signer, run.starting_level)
    return [manifest, *cohort, run, first]


def check_source(step: Step, _: p.SourceChecked) -> list[Row]:
    return [step.touch(step.latest())]


def correct(step: Step, corrected: p.ManifestCorrected) -> list[Row]:
    """A correction changes no digest, level or rank."""
    manifest = step.state.manifests[step.event.subject]
    if manifest is None:
        raise NotFound("UNKNOWN_MANIFEST", "subject", f"{step.event.subject} is not an ingested manifest")
    row = CorrectionRow(step.index, manifest.digest, digest_of(msgspec.to_builtins(corrected.metadata)))
    return [step.touch(step.latest()), row] if manifest.kind in RUN_KINDS else [row]


def facts_of(state: State, digest: str, *kinds: str) -> dict[str, Any] | None:
    """The values kept from a manifest, if the log holds one of the right kind under this digest."""
    row = state.manifests[digest]
    return _decode_facts(row.facts) if row and row.kind in kinds else None


def _facts(manifest: Manifest) -> dict[str, Any]:
    spec = manifest.spec
    if manifest.kind in WORKLOAD_KINDS:
        return comparison.workload_terms(manifest)
    if isinstance(spec, ImplementationRevision):
        return {"hasSource": bool(spec.project_revision.repository or spec.source)}
    return verdicts.platform_of(spec) if isinstance(spec, ExecutionEnvironment) else {}


def _require(state: State, digest: str, kind: str, member: str) -> None:
    if facts_of(state, digest, kind) is None:
        why = f"names {digest}, but this ledger has no such {kind}; ingest that first"
        raise Invalid("MISSING_DEPENDENCY", f"predicate.manifest.spec.{member}", why)


def _with_gaps_in_log(state: State, run: RunRow) -> RunRow:
    assert run.implementation and run.workload
    implementation = facts_of(state, run.implementation, "ImplementationRevision")
    gaps = evidence.gaps_in_log(
        has_workload=facts_of(state, run.workload, *WORKLOAD_KINDS) is not None,
        has_source=None if implementation is None else implementation["hasSource"],
    )
    if not gaps:
        return run
    return msgspec.structs.replace(run, starting_level="reported", gaps=intern(" ".join(gaps + run.gaps.split())))


def _benchmark_run(index: int, digest: str, spec: BenchmarkRun) -> RunRow:
    gaps = evidence.starting_gaps(spec, has_workload=True, has_source=True)
    primary, terms = comparison.primary_measurement(spec), comparison.cohort_terms(spec)
    low, high = (spec.timing and spec.timing.latency_ns.confidence95) or (None, None)
    return RunRow(
        index,
        digest,
        status=intern(spec.status),
        observed=sortable_instant(spec.observed_at),
        starting_level="reported" if gaps else "reproducible",
        gaps=intern(" ".join(gaps)),
        unrankable=" ".join(_unrankable(spec.status, primary)),
        cohort=intern(comparison.cohort_id(terms)),
        implementation=spec.implementation_digest,
        workload=intern(terms.workload),
        protocol=intern(terms.protocol),
        environment=intern(terms.environment),
        metric=intern(terms.metric),
        value=float(primary.value) if primary else None,
        low=None if low is None else int(low),
        high=None if high is None else int(high),
        native=spec.source_native is not None,
    )


def _unrankable(status: str, primary: comparison.Primary | None) -> list[str]:
    """Why a BenchmarkRun can never be ranked, whatever happens to it later."""
    reasons = [] if status == "passed" else [f"STATUS_{status.upper()}"]
    if primary is None:
        reasons.append("MISSING_PRIMARY_METRIC")
    elif primary.unit not in NS_PER_UNIT:
        reasons.append("NOT_A_DURATION")
    return reasons


def _join_cohort(step: Step, run: RunRow, terms: comparison.CohortTerms) -> list[Row]:
    assert run.cohort is not None
    cohort = step.state.cohorts[run.cohort]
    if cohort is None:
        workload = facts_of(step.state, terms.workload, *WORKLOAD_KINDS)
        key = comparison.comparison_key(terms, workload) if workload else None
        cohort = CohortRow(step.index, run.cohort, terms.workload, terms.protocol, terms.environment, terms.metric, key)
    elif run.unrankable:
        return []
    if run.unrankable:
        return [cohort]
    return [
        msgspec.structs.replace(cohort, log_index=step.index, size=cohort.size + 1, native=cohort.native + run.native)
    ]


def _name_waiting_cohorts(step: Step, workload: ManifestRow) -> list[Row]:
    """Runs may arrive before their workload. Their cohorts get a comparison key when it does."""
    rows: list[Row] = []
    for cohort_id in sorted(step.state.awaiting[workload.digest]):
        cohort = step.state.cohorts[cohort_id]
        assert cohort is not None
        terms = comparison.CohortTerms(cohort.workload, cohort.protocol, cohort.environment, cohort.metric)
        key = comparison.comparison_key(terms, _decode_facts(workload.facts))
        rows.append(msgspec.structs.replace(cohort, log_index=step.index, comparison_key=key))
    return rows
