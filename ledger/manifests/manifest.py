"""A validated manifest and its digest."""

from typing import Any, Final, Literal, TypeVar

import msgspec

from keys.encoding import sha256_name
from ledger.canonical import canonical_json, digest_of
from ledger.durations import parse_duration_ns
from ledger.errors import Invalid, TooLarge
from ledger.limits import MANIFEST_BYTES, describe_bytes
from ledger.manifests import benchmarks, operations, serving, software
from ledger.manifests.fields import Metadata
from ledger.shapes import Strict, convert
from ledger.strict_json import check_values, child_path

S = TypeVar("S", bound=Strict)

API_VERSION: Final = "kernelindex.dev/v1alpha1"
# Each kind comes after those it can name, so this is also the order of ingestion.
SPECS: Final[dict[str, type[Strict]]] = {
    spec.__name__: spec
    for spec in (
        software.SoftwareProject,
        operations.OperationSpec,
        operations.WorkloadCase,
        operations.WorkloadSuite,
        software.ImplementationRevision,
        benchmarks.BenchmarkProtocol,
        benchmarks.ExecutionEnvironment,
        benchmarks.BenchmarkRun,
        serving.ModelRevision,
        serving.ServingStackRevision,
        serving.ServingConfiguration,
        serving.ServingWorkload,
        serving.ServingRun,
    )
}
RUN_KINDS: Final = ("BenchmarkRun", "ServingRun")
WORKLOAD_KINDS: Final = ("WorkloadCase", "WorkloadSuite")


class Frame(Strict):
    """The four members that every manifest has."""

    api_version: Literal["kernelindex.dev/v1alpha1"]
    kind: str
    metadata: Metadata
    spec: dict[str, Any]


class Manifest(msgspec.Struct, frozen=True):
    """Obtained from `parse_manifest`. `document` is the normalised JSON; `spec` is a typed view of it."""

    digest: str
    kind: str
    metadata: Metadata
    metadata_digest: str
    spec: Strict
    document: dict[str, Any]

    def with_metadata(self, metadata: Metadata) -> "Manifest":
        """Replace the metadata. The digest stays the same, because it does not cover metadata."""
        members = msgspec.to_builtins(metadata)
        document = self.document | {"metadata": members}
        return Manifest(self.digest, self.kind, metadata, digest_of(members), self.spec, document)

    def spec_as(self, shape: type[S], where: str = "manifest") -> S:
        if not isinstance(self.spec, shape):
            raise Invalid("WRONG_KIND", where, f"is a {self.kind}, but a {shape.__name__} is needed")
        return self.spec


def parse_manifest(document: Any, where: str = "", *, corrected: bool = False) -> Manifest:
    """Validate parsed JSON, normalising it in place. `corrected` metadata is bounded by its own event, not here."""
    if not isinstance(document, dict):
        raise Invalid("INVALID_FIELD", where or "top level", "must be a manifest object")
    check_values(document, where)
    return parse_checked_manifest(document, where, corrected=corrected)


def parse_checked_manifest(document: dict[str, Any], where: str, *, corrected: bool = False) -> Manifest:
    """Like `parse_manifest`, for a document that has already passed `check_values` as part of its event."""
    frame = convert(document, Frame, where)
    if frame.kind not in SPECS:
        raise Invalid("INVALID_FIELD", child_path(where, "kind"), f"must be one of {', '.join(SPECS)}")
    spec_path = child_path(where, "spec")
    spec = convert(document["spec"], SPECS[frame.kind], spec_path)
    if _normalise(frame.kind, document["spec"], spec_path):
        spec = convert(document["spec"], SPECS[frame.kind], spec_path)
    identity = canonical_json({"apiVersion": API_VERSION, "kind": frame.kind, "spec": document["spec"]})
    metadata = canonical_json(document["metadata"])
    if len(identity) + (0 if corrected else len(b',"metadata":') + len(metadata)) > MANIFEST_BYTES:
        why = f"is larger than {describe_bytes(MANIFEST_BYTES)} in canonical form"
        raise TooLarge("MANIFEST_TOO_LARGE", where or "manifest", why)
    return Manifest(sha256_name(identity), frame.kind, frame.metadata, sha256_name(metadata), spec, document)


def named_digests(run: Manifest) -> list[str]:
    """The manifests that a run names directly."""
    return [value for member, value in run.document["spec"].items() if member.endswith("Digest")]


def _normalise(kind: str, spec: dict[str, Any], where: str) -> bool:
    """Sort the support lists and turn durations into nanoseconds. Return whether the spec may have changed."""
    if kind == "ImplementationRevision":
        for name, values in spec["support"].items():
            spec["support"][name] = sorted(set(values), key=lambda text: text.encode("utf-16-be"))
        return True
    if kind == "BenchmarkProtocol" and "warmupDuration" in spec["measurement"]:
        return _to_nanoseconds(spec["measurement"], "warmupDuration", f"{where}.measurement")
    if kind == "BenchmarkRun" and "timing" in spec:
        latency = spec["timing"]["latencyNs"]
        return sum(_to_nanoseconds(latency, name, f"{where}.timing.latencyNs") for name in latency) > 0
    return False


def _to_nanoseconds(container: Any, key: str | int, where: str) -> bool:
    value = container[key]
    if isinstance(value, list):
        return sum(_to_nanoseconds(value, end, child_path(where, key)) for end in range(len(value))) > 0
    if isinstance(value, str):
        container[key] = parse_duration_ns(value, child_path(where, key))
    return isinstance(value, str)
