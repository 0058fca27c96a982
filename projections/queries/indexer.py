"""The rows by which runs are listed and found, and a key's acts are listed. No level or rank depends on them."""

import re

import msgspec

from ledger.events.predicates import ManifestIngested, Source
from ledger.events.statement import Event
from ledger.manifests.benchmarks import BenchmarkRun
from ledger.manifests.comparison import Primary, primary_measurement
from ledger.manifests.manifest import Manifest
from ledger.manifests.serving import ServingRun
from projections.index_rows import ActRow, ListingRow, TermRow
from projections.rows import Row
from projections.rules.ingestion import facts_of
from projections.rules.policy import in_force
from projections.state import State
from projections.views import Identity

# A UUID stays whole, as one word. Long words are cut, in the index and in queries alike.
_WORD = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f-]+|[^\W_]+")
_WORD_LENGTH = 64


class Card(msgspec.Struct, frozen=True):
    """What a run's view shows of its manifest, stored so that a list need not parse events."""

    identity: Identity
    primary: Primary | None
    source: Source | None


def words_of(text: str) -> list[str]:
    return [word[:_WORD_LENGTH] for word in _WORD.findall(text.casefold().replace("sha256:", " "))]


def storable(text: str) -> str:
    """PostgreSQL's text type cannot hold NUL."""
    return text.replace("\0", "\ufffd")


def index_event(state: State, event: Event, index: int) -> list[Row]:
    """The look-up rows of an event that the policy has admitted."""
    if isinstance(event.predicate, ManifestIngested):
        return list_run(state, event.manifests[0], event.predicate.source, index)
    needed = in_force(state).required_role(event.type, signer=event.signer, subject=event.subject)
    return [ActRow(index, event.signer)] if needed in ("maintainer", "admin") else []


def list_run(state: State, manifest: Manifest, source: Source | None, index: int) -> list[Row]:
    """Empty for a manifest that is no run."""
    spec = manifest.spec
    if isinstance(spec, BenchmarkRun):
        hardware = (facts_of(state, spec.environment_digest, "ExecutionEnvironment") or {})["product"]
    elif isinstance(spec, ServingRun):
        hardware = spec.topology.accelerator_model
    else:
        return []
    native, metadata = spec.source_native, manifest.metadata
    named = {
        name.removesuffix("Digest"): value
        for name, value in manifest.document["spec"].items()
        if name.endswith("Digest")
    }
    benchmark, native_id = (native.benchmark, native.external_id) if native else (None, None)
    identity = Identity(
        manifest.kind, metadata.name, metadata.title, spec.status, spec.observed_at, hardware, benchmark, named
    )
    slug = source.slug if source else native.source if native else ""
    external_id, upstream_id = (source.external_id, source.upstream_id) if source else (None, None)
    searchable = (metadata.title, metadata.name, benchmark, external_id, native_id, upstream_id, slug, hardware)
    terms = sorted(set(words_of(" ".join(filter(None, (*searchable, manifest.digest))))))
    listing = ListingRow(
        index,
        source=slug,
        external_id=external_id and storable(external_id),
        native_id=native_id and storable(native_id),
        hardware=storable(hardware),
        hardware_words=f" {' '.join(words_of(hardware))} ",
        words=" " + " ".join(terms),
        card=msgspec.json.encode(Card(identity, primary_measurement(spec), source)).decode(),
    )
    return [listing, *[TermRow(index, term) for term in terms]]
