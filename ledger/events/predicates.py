"""What each type of event says. These shapes are signed, so they never change within a policy version.

How roles nest. Which role an event needs is for the policy in force to say.
"""

from typing import Annotated, Any, ClassVar, Final, Literal

from msgspec import Meta

from ledger.errors import Forbidden
from ledger.manifests import fields as f
from ledger.shapes import Strict, pattern

# The policy that event 0 of every ledger names.
POLICY: Final = "v1"
# Those that this version knows, oldest first.
KNOWN_POLICIES: Final = (POLICY, "v2")

Role = Literal["admin", "maintainer", "ingester", "runner"]
RevocationReason = Literal["retired", "compromised", "abuse"]
RekeyReason = Literal["retired", "compromised"]
AttestationKind = Literal["reproduced", "could_not_reproduce", "environment_note", "regression_observed"]
ReportReason = Literal["incorrect_result", "wrong_attribution", "license_issue", "comparability", "other"]
ReportOutcome = Literal["resolved", "dismissed"]

Instant = Annotated[str, pattern(rf"(?!0000){f.DATE_AND_MINUTE}:[0-5][0-9](?:\.[0-9]{{1,9}})?Z", f.UTC_ADVICE)]
Nonce = Annotated[str, pattern(r"[0-9a-fA-F]{0,64}", "up to 64 hex digits")]
Prose = Annotated[str, Meta(min_length=1, max_length=2000)]


class Predicate(Strict, kw_only=True):
    TYPE: ClassVar[str]

    # `sign_event` fills in the first three, and `open_event` refuses an event without them.
    origin: str = ""
    public_key: str = ""
    issued_at: Instant = ""
    nonce: Nonce | None = None


class LedgerCreated(Predicate):
    TYPE = "ledger.created"
    log_key: f.Text1000
    policy: f.Text100


class LedgerUpgraded(Predicate):
    TYPE = "ledger.upgraded"
    policy: f.Text100


class KeyGranted(Predicate):
    TYPE = "key.granted"
    key: f.Text100
    role: Role
    name: Annotated[str, Meta(min_length=1, max_length=200)]
    operator: f.Slug | None = None
    host: f.Slug | None = None

    def __post_init__(self) -> None:
        if self.role == "runner" and not (self.operator and self.host):
            raise ValueError("a runner needs `operator` and `host`")
        if self.role != "runner" and (self.operator or self.host):
            raise ValueError("only a runner has `operator` and `host`")


class KeyRevoked(Predicate):
    TYPE = "key.revoked"
    reason: RevocationReason
    distrust_from: f.Natural | None = None


class Source(Strict):
    """Where an ingested manifest came from."""

    slug: f.Slug
    external_id: f.Text500 | None = None
    url: f.HttpsUrl | None = None
    snapshot_digest: f.Digest | None = None
    upstream_id: f.Text200 | None = None
    published_at: f.Text100 | None = None


class ManifestIngested(Predicate):
    TYPE = "manifest.ingested"
    manifest: dict[str, Any]
    source: Source | None = None


class SourceChecked(Predicate):
    TYPE = "source.checked"
    snapshot_digest: f.Digest
    outcome: Literal["matches", "differs"]
    differences: list[f.Text2000] | None = None


class AttestationFiled(Predicate):
    TYPE = "attestation.filed"
    kind: AttestationKind
    body: Prose
    author: f.Text200 | None = None
    evidence_url: f.HttpsUrl | None = None
    observed_ns: f.Count | None = None
    environment_summary: f.Text200 | None = None
    artifact_digest: f.Digest | None = None


class AttestationWithdrawn(Predicate):
    TYPE = "attestation.withdrawn"
    event: f.Digest


class ReportFiled(Predicate):
    TYPE = "report.filed"
    reason: ReportReason
    detail: Annotated[str, Meta(min_length=1, max_length=4000)]
    evidence_url: f.HttpsUrl | None = None


class ReportResolved(Predicate):
    TYPE = "report.resolved"
    event: f.Digest
    outcome: ReportOutcome
    note: f.Text2000 | None = None


class ContentRedacted(Predicate):
    TYPE = "content.redacted"
    event: f.Digest
    reason: Prose


class RerunRequested(Predicate):
    TYPE = "rerun.requested"
    runner: f.Digest
    tolerance: Annotated[float, Meta(gt=0, le=0.25)]
    expires_at: Instant


class RerunCompleted(Predicate):
    TYPE = "rerun.completed"
    request: f.Digest
    run: dict[str, Any]
    environment: dict[str, Any]
    samples_ns: Annotated[list[f.Natural | f.NonNegative], Meta(min_length=1)] | None = None


class RunRetracted(Predicate):
    TYPE = "run.retracted"
    reason: Prose


class RunSuperseded(Predicate):
    TYPE = "run.superseded"
    by: f.Digest
    reason: Prose


class RunReinstated(Predicate):
    TYPE = "run.reinstated"
    reason: Prose


# From policy v2 on.


class ManifestCorrected(Predicate):
    TYPE = "manifest.corrected"
    metadata: f.Metadata
    reason: Prose


class KeyVouched(Predicate):
    TYPE = "key.vouched"
    name: Annotated[str, Meta(min_length=1, max_length=200)]
    url: f.HttpsUrl | None = None


class QuorumSet(Predicate):
    TYPE = "quorum.set"
    admins: Annotated[int, Meta(ge=1, le=16)]


class ActApproved(Predicate):
    TYPE = "act.approved"
    expires_at: Instant


class LedgerRekeyed(Predicate):
    TYPE = "ledger.rekeyed"
    log_key: f.Text1000
    reason: RekeyReason


PREDICATES: Final = {shape.TYPE: shape for shape in Predicate.__subclasses__()}
ERASABLE: Final = frozenset({AttestationFiled.TYPE, ReportFiled.TYPE})
# What strangers write about a run, and what answers them. None of it moves a level or a rank.
COMMUNITY_TYPES: Final = tuple(
    shape.TYPE for shape in (AttestationFiled, AttestationWithdrawn, ReportFiled, ReportResolved, ContentRedacted)
)


_INCLUDED: Final[dict[str | None, tuple[str, ...]]] = {
    "admin": ("admin", "maintainer", "ingester"),
    "maintainer": ("maintainer", "ingester"),
    "ingester": ("ingester",),
    # Apart from the others, so that no key can both order a rerun and answer it.
    "runner": ("runner",),
    None: (),
}

_OPEN_TYPES: Final = frozenset(
    shape.TYPE for shape in (LedgerCreated, AttestationFiled, AttestationWithdrawn, ReportFiled)
)


def is_open_to_anyone(event_type: str, *, signer: str, subject: str) -> bool:
    """Whether strangers can send it, so that tighter bounds apply. This grants nothing: the policy does."""
    return event_type in _OPEN_TYPES or (event_type == KeyRevoked.TYPE and signer == subject)


def holds(role: str | None, needed: str) -> bool:
    return needed in _INCLUDED[role]


def require_role(role: str | None, needed: str, *, action: str) -> None:
    if not holds(role, needed):
        has = f"has the role {role}" if role else "is a community key"
        raise Forbidden("NOT_ALLOWED", "predicate.publicKey", f"{action} needs the role {needed}, but this key {has}")
