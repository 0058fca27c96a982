"""The types of event, with the members and traits of each, and the roles that a key can have.

A predicate is the part of an event that says what happened. It is signed, so its members never change within a policy
version. The policy in force decides which role may sign which type.
"""

from enum import Flag, auto
from typing import Annotated, Any, ClassVar, Final, Literal

from msgspec import Meta

from ledger.errors import Forbidden
from ledger.manifests import fields as f
from ledger.shapes import Strict, pattern

# The policy that event 0 of every ledger names.
POLICY: Final = "v1"
# The policies that this version knows, oldest first.
KNOWN_POLICIES: Final = (POLICY, "v2", "v3")

Role = Literal["admin", "maintainer", "ingester", "runner"]
RevocationReason = Literal["retired", "compromised", "abuse"]
RekeyReason = Literal["retired", "compromised"]
AttestationKind = Literal["reproduced", "could_not_reproduce", "environment_note", "regression_observed"]
ReportReason = Literal["incorrect_result", "wrong_attribution", "license_issue", "comparability", "other"]
ReportOutcome = Literal["resolved", "dismissed"]

Instant = Annotated[str, pattern(rf"(?!0000){f.DATE_AND_MINUTE}:[0-5][0-9](?:\.[0-9]{{1,9}})?Z", f.UTC_ADVICE)]
Nonce = Annotated[str, pattern(r"[0-9a-fA-F]{0,64}", "up to 64 hex digits")]
Prose = Annotated[str, Meta(min_length=1, max_length=2000)]


class Trait(Flag):
    """What code outside the rules needs to know about a type of event. The pages' scripts are served these too."""

    # Its subject is always a run.
    ABOUT_RUN = auto()
    # It can change an ingested run's level, dispute or standing.
    CHANGES_RESULT = auto()
    # It is a note or a report, or answers one. It never moves a level or a rank, so evidence dossiers leave it out.
    COMMUNITY = auto()
    # A key with no role can send it, so tighter limits apply. This grants nothing: the policy does.
    OPEN = auto()
    # A maintainer can erase its payload, so no rule may read its members.
    ERASABLE = auto()


class Predicate(Strict, kw_only=True):
    TYPE: ClassVar[str]
    # What a run's timeline calls it.
    HEADING: ClassVar[str] = ""
    TRAITS: ClassVar[Trait] = Trait(0)

    # `sign_event` fills in the first three, and `open_event` refuses an event without them.
    origin: str = ""
    public_key: str = ""
    issued_at: Instant = ""
    nonce: Nonce | None = None


class LedgerCreated(Predicate):
    TYPE = "ledger.created"
    TRAITS = Trait.OPEN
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
    TYPE, HEADING = "key.revoked", "A runner's key was distrusted"
    TRAITS = Trait.CHANGES_RESULT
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
    TYPE, HEADING = "manifest.ingested", "Entered the ledger"
    manifest: dict[str, Any]
    source: Source | None = None


class SourceChecked(Predicate):
    TYPE, HEADING = "source.checked", "Checked against its source"
    TRAITS = Trait.ABOUT_RUN
    snapshot_digest: f.Digest
    outcome: Literal["matches", "differs"]
    differences: list[f.Text2000] | None = None


class AttestationFiled(Predicate):
    TYPE, HEADING = "attestation.filed", "Note filed"
    TRAITS = Trait.ABOUT_RUN | Trait.COMMUNITY | Trait.OPEN | Trait.ERASABLE
    kind: AttestationKind
    body: Prose
    author: f.Text200 | None = None
    evidence_url: f.HttpsUrl | None = None
    observed_ns: f.Count | None = None
    environment_summary: f.Text200 | None = None
    artifact_digest: f.Digest | None = None


class AttestationWithdrawn(Predicate):
    TYPE, HEADING = "attestation.withdrawn", "Note withdrawn"
    TRAITS = Trait.ABOUT_RUN | Trait.COMMUNITY | Trait.OPEN
    event: f.Digest


class ReportFiled(Predicate):
    TYPE, HEADING = "report.filed", "Issue reported"
    TRAITS = Trait.ABOUT_RUN | Trait.COMMUNITY | Trait.OPEN | Trait.ERASABLE
    reason: ReportReason
    detail: Annotated[str, Meta(min_length=1, max_length=4000)]
    evidence_url: f.HttpsUrl | None = None


class ReportResolved(Predicate):
    TYPE, HEADING = "report.resolved", "Report closed"
    TRAITS = Trait.ABOUT_RUN | Trait.COMMUNITY
    event: f.Digest
    outcome: ReportOutcome
    note: f.Text2000 | None = None


class ContentRedacted(Predicate):
    TYPE, HEADING = "content.redacted", "Text erased"
    TRAITS = Trait.ABOUT_RUN | Trait.COMMUNITY
    event: f.Digest
    reason: Prose


class RerunRequested(Predicate):
    TYPE, HEADING = "rerun.requested", "Rerun requested"
    TRAITS = Trait.ABOUT_RUN
    runner: f.Digest
    tolerance: Annotated[float, Meta(gt=0, le=0.25)]
    expires_at: Instant
    # Policy v3 requires it, and earlier policies refuse it.
    repeats: int | None = None


class RerunCompleted(Predicate):
    TYPE, HEADING = "rerun.completed", "Rerun completed"
    TRAITS = Trait.ABOUT_RUN | Trait.CHANGES_RESULT
    request: f.Digest
    run: dict[str, Any]
    environment: dict[str, Any]
    samples_ns: Annotated[list[f.Natural | f.NonNegative], Meta(min_length=1)] | None = None
    # Under policy v3, a passed result has the primary value of each repeat.
    repeats_ns: list[f.Count] | None = None


class RunRetracted(Predicate):
    TYPE, HEADING = "run.retracted", "Retracted"
    TRAITS = Trait.ABOUT_RUN | Trait.CHANGES_RESULT
    reason: Prose


class RunSuperseded(Predicate):
    TYPE, HEADING = "run.superseded", "Superseded"
    TRAITS = Trait.ABOUT_RUN | Trait.CHANGES_RESULT
    by: f.Digest
    reason: Prose


class RunReinstated(Predicate):
    TYPE, HEADING = "run.reinstated", "Reinstated"
    TRAITS = Trait.ABOUT_RUN | Trait.CHANGES_RESULT
    reason: Prose


# From policy v2 on.


class ManifestCorrected(Predicate):
    TYPE, HEADING = "manifest.corrected", "Corrected"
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


# From policy v3 on.


class RerunVoided(Predicate):
    TYPE, HEADING = "rerun.voided", "Rerun voided"
    TRAITS = Trait.ABOUT_RUN | Trait.CHANGES_RESULT
    request: f.Digest
    reason: Prose


class ArtifactPublished(Predicate):
    TYPE = "artifact.published"
    license: f.Text200 | None = None


class ArtifactErased(Predicate):
    TYPE = "artifact.erased"
    reason: Prose


# A new type goes above this line.
PREDICATES: Final = {shape.TYPE: shape for shape in Predicate.__subclasses__()}


def types_with(trait: Trait) -> tuple[str, ...]:
    return tuple(name for name, shape in PREDICATES.items() if trait in shape.TRAITS)


ERASABLE: Final = frozenset(types_with(Trait.ERASABLE))
COMMUNITY_TYPES: Final = types_with(Trait.COMMUNITY)
_OPEN_TYPES: Final = types_with(Trait.OPEN)
# Existing databases have an index on this list, in this order: `rerun.completed` first, then as declared.
CHANGING_TYPES: Final = tuple(dict.fromkeys((RerunCompleted.TYPE, *types_with(Trait.CHANGES_RESULT))))
# Each role, and the roles that it includes.
_INCLUDED: Final[dict[str | None, tuple[str, ...]]] = {
    "admin": ("admin", "maintainer", "ingester"),
    "maintainer": ("maintainer", "ingester"),
    "ingester": ("ingester",),
    # No other role includes it, so that no key can both request a rerun and answer it.
    "runner": ("runner",),
    None: (),
}


def includes(policy: str, earlier: str) -> bool:
    """Whether a policy is that one or a later one. A policy that this version does not know is later."""
    return policy not in KNOWN_POLICIES[: KNOWN_POLICIES.index(earlier)]


def is_open_to_anyone(event_type: str, *, signer: str, subject: str) -> bool:
    """Whether a key with no role can send this event. Any key can revoke itself."""
    return event_type in _OPEN_TYPES or (event_type == KeyRevoked.TYPE and signer == subject)


def holds(role: str | None, needed: str) -> bool:
    return needed in _INCLUDED[role]


def require_role(role: str | None, needed: str, *, action: str) -> None:
    if not holds(role, needed):
        has = f"has the role {role}" if role else "is a community key"
        raise Forbidden("NOT_ALLOWED", "predicate.publicKey", f"{action} needs the role {needed}, but this key {has}")
