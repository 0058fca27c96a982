"""The rows by which runs are listed and found, and a key's acts are listed. No level or rank depends on them."""

import sys
from collections.abc import Iterable
from math import inf
from typing import Final

import msgspec

from ledger.canonical import digest_of
from ledger.durations import NS_PER_UNIT
from ledger.events.predicates import PREDICATES, ManifestCorrected, ManifestIngested, Source, Trait
from ledger.events.statement import Event
from ledger.manifests.benchmarks import BenchmarkProtocol, BenchmarkRun, RunEvidence
from ledger.manifests.comparison import Primary, primary_measurement
from ledger.manifests.fields import Metadata
from ledger.manifests.manifest import RUN_KINDS, WORKLOAD_KINDS, Manifest
from ledger.manifests.serving import (
    ModelRevision,
    ServingConfiguration,
    ServingRun,
    ServingStackRevision,
    ServingWorkload,
)
from ledger.manifests.serving_comparison import ServingTerms, is_rate, load_pattern, serving_terms
from ledger.manifests.software import ImplementationRevision, Licensing
from projections.index_rows import (
    ActRow,
    LabelRow,
    ListingRow,
    MentionRow,
    NonRunEventRow,
    PartRow,
    ServingRow,
    TermRow,
)
from projections.rows import Row
from projections.rules.ingestion import facts_of
from projections.rules.policy import in_force
from projections.search_words import terms_of, words_of
from projections.state import State
from projections.views import Identity

_PART_KINDS: Final = (
    "BenchmarkProtocol",
    "ModelRevision",
    "ServingWorkload",
    "ServingConfiguration",
    "ServingStackRevision",
)
# A search finds a run by the names of these manifests.
_LABELLED_KINDS: Final = (*RUN_KINDS, *WORKLOAD_KINDS, *_PART_KINDS, "ImplementationRevision")


class Card(msgspec.Struct, frozen=True):
    """What a run's view shows of its manifest, stored so that a list need not parse events."""

    identity: Identity
    primary: Primary | None
    source: Source | None


class ServingCard(msgspec.Struct, frozen=True):
    """What a serving cohort needs of a run's manifest."""

    terms: ServingTerms
    configuration: str
    accelerators: int
    measurements: list[Primary]


def storable(text: str) -> str:
    """PostgreSQL's text type cannot hold NUL."""
    return text.replace("\0", "\ufffd")


def index_event(state: State, event: Event, index: int) -> list[Row]:
    """The look-up rows of an event that the policy has admitted."""
    said, rows = event.predicate, list[Row]()
    is_about_run = Trait.ABOUT_RUN in PREDICATES[event.type].TRAITS
    if isinstance(said, ManifestIngested | ManifestCorrected) and (manifest := state.manifests[event.subject]):
        is_about_run = manifest.kind in RUN_KINDS
        if manifest.kind in _LABELLED_KINDS and isinstance(said, ManifestCorrected):
            rows += _label(index, manifest.digest, said.metadata, [])
        elif manifest.kind in _LABELLED_KINDS and isinstance(said, ManifestIngested):
            rows += _list_manifest(state, event.manifests[0], said.source, index)
            rows += _mentions(event.manifests[0], index)
    if in_force(state).required_role(event.type, signer=event.signer, subject=event.subject) in ("maintainer", "admin"):
        rows.append(ActRow(index, event.signer))
    return rows if is_about_run else [*rows, NonRunEventRow(index, event.type, event.signer, event.subject)]


def artifacts_named_by(manifest: Manifest) -> dict[str, str]:
    """The digests of the files that a manifest names, each with its role."""
    spec = manifest.spec
    if isinstance(spec, ImplementationRevision) and spec.source:
        return {spec.source.content_digest: "source"}
    if not isinstance(spec, BenchmarkRun):
        return {}
    evidence = spec.evidence or RunEvidence()
    files = (
        (evidence.logs, "logs"),
        (evidence.raw_samples, "samples"),
        (spec.timing.raw_samples if spec.timing else None, "samples"),
    )
    return {file.digest: role for file, role in files if file}


def _mentions(manifest: Manifest, index: int) -> list[Row]:
    licensing = manifest.spec.licensing if isinstance(manifest.spec, ImplementationRevision) else Licensing()
    licence = licensing.concluded or licensing.declared
    named = sorted(artifacts_named_by(manifest).items())
    return [MentionRow(index, digest, manifest.digest, role, licence and storable(licence)) for digest, role in named]


def _list_manifest(state: State, manifest: Manifest, source: Source | None, index: int) -> list[Row]:
    spec = manifest.spec
    if isinstance(spec, BenchmarkRun | ServingRun):
        listing = _listing(state, manifest, spec, source, index)
        ids = (listing.external_id, listing.native_id, source.upstream_id if source else None)
        lasting = [*ids, listing.benchmark, listing.source, listing.hardware, manifest.digest]
        serving = [_serving(index, manifest.digest, spec)] if isinstance(spec, ServingRun) else []
        return [listing, *serving, *_label(index, manifest.digest, manifest.metadata, lasting)]
    label = _label(index, manifest.digest, manifest.metadata, _names_in(spec))
    return [_part(index, manifest), *label] if manifest.kind in _PART_KINDS else label


def _names_in(spec: object) -> list[str | None]:
    """The words of a manifest's spec by which a search finds the runs that name it."""
    match spec:
        case ImplementationRevision():
            return [(spec.project_revision.repository or "").removeprefix("https://")]
        case BenchmarkProtocol():
            return [spec.harness.name]
        case ModelRevision():
            return [spec.model]
        case ServingConfiguration():
            return [spec.dtype, spec.quantization, spec.attention_backend, *(spec.options or {}).values()]
        case ServingStackRevision():
            return [spec.project.name, spec.revision.version, *(spec.backends or ())]
    return []


def _part(index: int, manifest: Manifest) -> PartRow:
    fact = stack = None
    match spec := manifest.spec:
        case ModelRevision():
            fact = spec.tokenizer.name if spec.tokenizer else None
        case ServingWorkload():
            fact = load_pattern(spec)
        case ServingConfiguration():
            fact, stack = spec.dtype, spec.stack_digest
        case ServingStackRevision():
            fact = " ".join(filter(None, (spec.project.name, spec.revision.version)))
    return PartRow(index, manifest.digest, manifest.kind, msgspec.json.encode(fact).decode(), stack)


def _serving(index: int, digest: str, spec: ServingRun) -> ServingRow:
    terms, accelerators = serving_terms(spec), spec.topology.accelerators_per_node * spec.topology.node_count
    figures = [Primary(each.metric, each.statistic, each.unit, each.value) for each in spec.measurements]
    card = ServingCard(terms, spec.configuration_digest, accelerators, figures)
    return ServingRow(index, digest, digest_of(msgspec.structs.asdict(terms)), msgspec.json.encode(card).decode())


def _label(index: int, digest: str, metadata: Metadata, lasting: Iterable[str | None]) -> list[Row]:
    authors = (name for author in metadata.authors or () for name in (author.name, author.github))
    changing, unchanging = terms_of([metadata.title, metadata.name, *authors]), terms_of(lasting)
    names = msgspec.json.encode([metadata.name, metadata.title]).decode()
    label = LabelRow(index, digest, names, *(" " + " ".join(sorted(terms)) for terms in (changing, unchanging)))
    return [label, *(TermRow(index, term) for term in sorted(changing | unchanging))]


def _listing(
    state: State, manifest: Manifest, spec: BenchmarkRun | ServingRun, source: Source | None, index: int
) -> ListingRow:
    run, native, metadata = state.runs[manifest.digest], spec.source_native, manifest.metadata
    assert run is not None
    if isinstance(spec, BenchmarkRun):
        hardware = (facts_of(state, spec.environment_digest, "ExecutionEnvironment") or {})["product"]
    else:
        hardware = spec.topology.accelerator_model
    named = {
        name.removesuffix("Digest"): value
        for name, value in manifest.document["spec"].items()
        if name.endswith("Digest")
    }
    benchmark, native_id = (native.benchmark, native.external_id) if native else (None, None)
    identity = Identity(
        manifest.kind, metadata.name, metadata.title, spec.status, spec.observed_at, hardware, benchmark, named
    )
    primary, external_id = primary_measurement(spec), source.external_id if source else None
    nanoseconds = primary.value * NS_PER_UNIT[primary.unit] if primary and primary.unit in NS_PER_UNIT else inf
    return ListingRow(
        index,
        digest=run.digest,
        cohort=run.cohort,
        implementation=named.get("implementation") or named["model"],
        workload=spec.workload_digest,
        source=source.slug if source else native.source if native else "",
        external_id=external_id and storable(external_id),
        native_id=native_id and storable(native_id),
        benchmark=benchmark and storable(benchmark),
        status=run.status,
        hardware=storable(hardware),
        hardware_words=f" {' '.join(words_of(hardware))} ",
        observed=run.observed,
        nanoseconds=float(min(nanoseconds, sys.float_info.max)),
        card=msgspec.json.encode(Card(identity, primary, source)).decode(),
        setup=named.get("protocol") or named["configuration"],
        rate=float(primary.value) if primary and is_rate(primary.unit) else 0.0,
    )
