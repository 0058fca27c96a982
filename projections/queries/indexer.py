"""How a run is shown in lists and found by search. No level or rank depends on this."""

import re

import msgspec

from ledger.events.predicates import Source
from ledger.manifests.benchmarks import BenchmarkRun
from ledger.manifests.comparison import Primary, primary_measurement
from ledger.manifests.manifest import Manifest
from ledger.manifests.serving import ServingRun
from projections.rows import ListingRow, Row, TermRow

# A UUID stays whole, as one word. Long words are cut, in the index and in queries alike.
_WORD = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f-]+|[^\W_]+")
_WORD_LENGTH = 64


class Identity(msgspec.Struct, rename="camel", frozen=True):
    kind: str
    name: str
    title: str | None
    status: str
    observed_at: str
    hardware: str
    benchmark: str | None
    # The manifests that the run names: `workload`, `protocol` and so on.
    digests: dict[str, str]


class Card(msgspec.Struct, frozen=True):
    identity: Identity
    primary: Primary | None
    source: Source | None


def words_of(text: str) -> list[str]:
    return [word[:_WORD_LENGTH] for word in _WORD.findall(text.casefold().replace("sha256:", " "))]


def storable(text: str) -> str:
    """PostgreSQL's text type cannot hold NUL."""
    return text.replace("\0", "\ufffd")


def list_run(
    index: int, manifest: Manifest, spec: BenchmarkRun | ServingRun, source: Source | None, hardware: str
) -> list[Row]:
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
