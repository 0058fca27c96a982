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
from projections.rules.step import Step
from projections.state import State

_decode_facts = msgspec.json.Decoder(dict[str, Any]).decode


def ingest(step: Step, _: p.ManifestIngested) -> list[Row]:
    (manifest,) = step.event.manifests
    if known := step.state.manifests[manifest.digest]:
        raise Conflict("ALREADY_INGESTED", "subject", f"this manifest was ingested at event {known.log_index}")
    facts = canonical_json(_facts(manifest)).decode()
    rows: list[Row] = [
        ManifestRow(step.index, manifest.digest, intern(manifest.kind), manifest.metadata_digest, intern(facts))
    ]
    spec = manifest.spec
    if manifest.kind in WORKLOAD_KINDS:
        return rows + _name_waiting_cohorts(step, manifest)
    if isinstance(spec, BenchmarkRun):
        _require(step.state, spec.protocol_digest, "BenchmarkProtocol", "protocolDigest")
        _require(step.state, spec.environment_digest, "ExecutionEnvironment", "environmentDigest")
        run = _benchmark_run(step, manifest.digest, spec)
        rows += _join_cohort(step, run, comparison.cohort_terms(spec))
    elif isinstance(spec, ServingRun):
        observed = sortable_instant(spec.observed_at)
        run = RunRow(step.index, manifest.digest, spec.status, observed, "reported", "SERVING_RUN", "SERVING_RUN")
    else:
        return rows
    first = HistoryRow(step.index, run.digest, step.event.type, step.event.signer, run.starting_level)
    return [*rows, run, first]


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


def _benchmark_run(step: Step, digest: str, spec: BenchmarkRun) -> RunRow:
    implementation = facts_of(step.state, spec.implementation_digest, "ImplementationRevision")
    gaps = evidence.starting_gaps(
        spec,
        has_workload=facts_of(step.state, spec.workload_digest, *WORKLOAD_KINDS) is not None,
        has_source=None if implementation is None else implementation["hasSource"],
    )
    primary, terms = comparison.primary_measurement(spec), comparison.cohort_terms(spec)
    low, high = (spec.timing and spec.timing.latency_ns.confidence95) or (None, None)
    # A replay keeps every run in memory, and most of these strings are shared by many.
    return RunRow(
        step.index,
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


def _name_waiting_cohorts(step: Step, workload: Manifest) -> list[Row]:
    """Runs may arrive before their workload. Their cohorts get a comparison key when it does."""
    rows: list[Row] = []
    for cohort_id in sorted(step.state.awaiting[workload.digest]):
        cohort = step.state.cohorts[cohort_id]
        assert cohort is not None
        terms = comparison.CohortTerms(cohort.workload, cohort.protocol, cohort.environment, cohort.metric)
        key = comparison.comparison_key(terms, comparison.workload_terms(workload))
        rows.append(msgspec.structs.replace(cohort, log_index=step.index, comparison_key=key))
    return rows
