"""What the readers return, and the `{run, protocol, environment}` bundle that most formats share."""

from collections.abc import Callable
from typing import Any

import msgspec

from ledger.errors import Invalid, Refusal, Tampering
from ledger.events.predicates import Source
from ledger.manifests.benchmarks import BenchmarkProtocol, BenchmarkRun, ExecutionEnvironment
from ledger.manifests.manifest import Manifest, parse_manifest
from ledger.strict_json import child_path

BUNDLE_MEMBERS = ("run", "protocol", "environment")
SUBMISSION_MEMBERS = ("projects", "operations", "workloads", "implementations", "runs")
# A pattern for any key that a manifest, a bundle or a submission can start with.
TOP_KEY = "|".join(("apiVersion", "kind", "metadata", "spec", *BUNDLE_MEMBERS, *SUBMISSION_MEMBERS))


class FoundManifest(msgspec.Struct):
    manifest: Manifest
    file: str
    source: Source
    # What a catalogue says happened to a run after it was published.
    retraction: str | None = None
    supersedes: str | None = None
    # `verified` or `replicated`, where the file says so of a run. Only reruns in the log can give it that level.
    claimed_level: str | None = None


class InvalidRow(msgspec.Struct, frozen=True):
    """A catalogue's row that the ledger cannot hold."""

    file: str
    line: int
    # Its manifest's name, else its id, else its table.
    name: str
    code: str
    where: str
    detail: str


# Called for each invalid row, which is then skipped. It may raise the error to stop the read instead.
OnInvalid = Callable[[InvalidRow, Refusal], None]


def stop_at_invalid(row: InvalidRow, error: Refusal) -> None:
    raise error from None


def read_bundle(
    bundle: Any, where: str, parse_shared: Callable[[Any, str], Manifest] = parse_manifest
) -> tuple[Manifest, Manifest, Manifest]:
    """Read `{run, protocol, environment}`, and check that the run names the other two."""
    require_members(bundle, where, allowed=BUNDLE_MEMBERS, required=BUNDLE_MEMBERS)
    run_at, protocol_at, environment_at = (child_path(where, member) for member in BUNDLE_MEMBERS)
    run = parse_manifest(bundle["run"], run_at)
    protocol = parse_shared(bundle["protocol"], protocol_at)
    environment = parse_shared(bundle["environment"], environment_at)
    spec = run.spec_as(BenchmarkRun, run_at)
    protocol.spec_as(BenchmarkProtocol, protocol_at)
    environment.spec_as(ExecutionEnvironment, environment_at)
    require_digest(spec.protocol_digest, protocol.digest, f"{run_at}.spec.protocolDigest")
    require_digest(spec.environment_digest, environment.digest, f"{run_at}.spec.environmentDigest")
    return run, protocol, environment


def require_digest(stated: Any, computed: str, where: str) -> None:
    if stated != computed:
        raise Tampering("DIGEST_MISMATCH", where, f"says {stated}, but the content gives {computed}")


def require_members(value: Any, where: str, *, allowed: tuple[str, ...], required: tuple[str, ...] = ()) -> None:
    if not isinstance(value, dict):
        raise Invalid("INVALID_FIELD", where, f"must be an object with {', '.join(allowed)}")
    for member in value:
        if member not in allowed:
            why = f"is not a known field (known here: {', '.join(allowed)})"
            raise Invalid("UNKNOWN_FIELD", child_path(where, member), why)
    for member in required:
        if member not in value:
            raise Invalid("INVALID_FIELD", child_path(where, member), "is missing")
