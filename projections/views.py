"""The JSON shapes of the API's answers, and the filters of its lists. The server and the client share them."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any, Final, Generic, Literal, NamedTuple, TypeVar, get_args

import msgspec

from ledger.canonical import plain_number as plain_number
from ledger.events.predicates import PREDICATES, KeyRevoked, RerunVoided, Source
from ledger.manifests.comparison import Primary
from projections import explaining
from projections.explaining import Reason as Reason
from projections.rows import CohortRow, HistoryRow, KeyRow, RerunRow, RunRow, VouchRow
from projections.rules import evidence, ranking
from projections.rules.reruns import RerunState as RerunState
from projections.rules.reruns import rerun_state as rerun_state

T = TypeVar("T")
RunOrder = Literal["fastest", "value", "observed", "-observed"]
ReportState = Literal["open", "resolved", "dismissed"]
ArtifactState = Literal["held", "missing", "erased", "unpublished"]
# Why a run is worth a rerun, the most telling reason first.
Why = Literal["OUTLIER", "CONTESTED", "NEEDS_SECOND_OPERATOR", "LEADER"]
# The status of a BenchmarkRun, and of a ServingRun, that did not fail.
PASSING: Final = ("passed", "valid")


class View(msgspec.Struct, rename="camel", frozen=True):
    pass


class Page(View, Generic[T], frozen=True):
    items: list[T]
    next: str | None = None


class Filter(NamedTuple):
    help: str
    # What `--help` calls its value.
    placeholder: str | None = None
    choices: tuple[str, ...] = ()


class RunFilter(View, frozen=True):
    """The filters of `/v1/runs` and `/v1/cohorts`. The routes' parameters and the CLI's options are made from this."""

    q: Annotated[str | None, Filter("The starts of words, an id, or a cohort.")] = None
    source: Annotated[str | None, Filter("The source that it was imported from.", "SLUG")] = None
    external_id: Annotated[str | None, Filter("The source's id for the run.", "ID")] = None
    level: Annotated[str | None, Filter("Its evidence level.", choices=evidence.LEVELS)] = None
    hardware: Annotated[str | None, Filter("Whole words, so B200 does not find a GB200.", "WORDS")] = None
    cohort: Annotated[str | None, Filter("A cohort's id or comparison key.", "ID")] = None
    rank: Annotated[int | None, Filter("Its rank in its cohort.", "N")] = None
    contested: Annotated[bool | None, Filter("Whether a rerun disputes it.")] = None
    status: Annotated[str | None, Filter("Such as passed.", "STATUS")] = None
    implementation: Annotated[str | None, Filter("Its implementation's digest, or a prefix.", "DIGEST")] = None
    benchmark: Annotated[str | None, Filter("The source's exact name for the problem.", "NAME")] = None
    sort: Annotated[str | None, Filter("By default, the order of ingestion.", choices=get_args(RunOrder))] = None
    product: Annotated[str | None, Filter("The exact name of its hardware.", "NAME")] = None


class LedgerView(View, frozen=True):
    origin: str
    log_key: str
    size: int
    policy: str
    recorded_at: str
    # The log keys that were replaced, oldest first.
    previous_keys: list[str] = []
    # How many admins a guarded act needs.
    quorum: int = 1


class Identity(View, frozen=True):
    kind: str
    name: str
    title: str | None
    status: str
    observed_at: str
    hardware: str
    benchmark: str | None
    # The manifests that the run names: `workload`, `protocol` and so on.
    digests: dict[str, str]

    @property
    def has_failed(self) -> bool:
        """Whether its source says that it failed. A failed run still has a level, for the evidence of that failure."""
        return self.status not in PASSING


class Evidence(View, frozen=True):
    level: str
    contested: bool
    reasons: list[Reason]
    starting_level: str
    next_step: str | None


class Standing(View, frozen=True):
    retracted: bool
    superseded_by: str | None


class CohortView(View, frozen=True):
    id: str
    comparison_key: str | None
    profile: str
    size: int
    metric: str


class Counts(View, frozen=True):
    attestations: int
    open_reports: int
    reruns: int
    events: int


class Sibling(View, frozen=True):
    """A run of the same implementation and workload under another protocol. Its level is its own."""

    digest: str
    title: str
    protocol: str
    hardware: str
    primary: Primary | None
    level: str
    contested: bool
    standing: Standing


class Serving(View, frozen=True):
    # None until its model and workload are in the log.
    cohort_key: str | None
    # On all its nodes together.
    accelerators: int
    # Each is None if its manifest is not in the log, or does not say.
    stack: str | None
    dtype: str | None


class RunView(View, frozen=True):
    digest: str
    index: int
    # The log size that this answer holds for.
    at: int
    identity: Identity
    source: Source | None
    primary: Primary | None
    evidence: Evidence
    standing: Standing
    rank: int | None
    ineligible: list[str]
    cohort: CohortView | None
    counts: Counts
    siblings: list[Sibling] = []
    # Only a ServingRun has this.
    serving: Serving | None = None

    @property
    def has_failed(self) -> bool:
        return self.identity.has_failed


class Vouch(View, frozen=True):
    """A maintainer's statement of who holds a key."""

    name: str
    url: str | None
    index: int


class KeyStatus(View, frozen=True, kw_only=True):
    """What maintainers have recorded about a community key."""

    vouched: Vouch | None = None
    banned: bool = False


class HistoryItem(KeyStatus, frozen=True):
    index: int
    event: str
    type: str
    signer: str
    role: str
    recorded_at: str
    level: str
    contested: bool
    redacted: bool
    # The predicate without its common members and embedded manifests. Empty once redacted.
    details: dict[str, Any]

    @property
    def heading(self) -> str:
        return PREDICATES[self.type].HEADING or self.type


class RerunEnvironment(View, frozen=True):
    digest: str
    hardware: str
    software: dict[str, str]

    def __hash__(self) -> int:  # so that a `RerunView` can be in a set
        return hash(self.digest)


class SoftwareDifference(View, frozen=True):
    name: str
    reported: str
    # None if the rerun does not say.
    rerun: str | None


class RerunChecks(View, frozen=True):
    """What the runner says was checked. A member is None if the result's label is missing or has an unknown value."""

    isolation: str | None = None
    referee: str | None = None
    # By the referee's clock, a call took at most this long.
    outside_ns: int | None = None


class RerunView(View, frozen=True):
    request: str
    index: int
    run: str
    runner: str
    operator: str
    host: str
    tolerance: float
    expires_at: str
    state: RerunState
    result_index: int | None
    result_digest: str | None
    status: str | None
    # In the unit of the original's primary measurement.
    value: int | float | None
    deviation: float | None
    verdict: str | None
    cause: str | None
    voided: bool
    counts: bool
    # Why an open request can no longer change anything: a key of `explaining.BLOCKS`.
    blocked: str | None = None
    environment: RerunEnvironment | None = None
    software_differences: tuple[SoftwareDifference, ...] = ()
    # None until there is a result, and from a server of a release before 1.2.
    checks: RerunChecks | None = None
    description: str | None = None
    # The digest of the raw output that the result names.
    output_digest: str | None = None
    # Under policy v3: how many repeats were asked for, each one's value, and the tolerance that they were held to.
    repeats: int | None = None
    repeats_ns: tuple[int, ...] | None = None
    applied_tolerance: float | None = None
    # Why it got its verdict, and what would change that.
    explanation: str | None = None
    # The type of the event that voided it: `rerun.voided`, or `key.revoked` if its runner was distrusted.
    voided_by: str | None = None


class AttestationView(KeyStatus, frozen=True):
    event: str
    index: int
    signer: str
    recorded_at: str
    withdrawn: bool
    redacted: bool
    kind: str | None = None
    body: str | None = None
    # Declared by the signer, and checked by nobody.
    author: str | None = None
    evidence_url: str | None = None
    observed_ns: int | None = None
    environment_summary: str | None = None
    artifact_digest: str | None = None


class Resolution(View, frozen=True):
    index: int
    signer: str
    recorded_at: str
    note: str | None


class ReportView(KeyStatus, frozen=True):
    event: str
    index: int
    run: str
    signer: str
    recorded_at: str
    state: str
    redacted: bool
    reason: str | None = None
    detail: str | None = None
    evidence_url: str | None = None
    resolution: Resolution | None = None


class RankedRun(View, frozen=True):
    digest: str
    rank: int
    value: int | float
    level: str
    title: str
    observed_at: str
    contested: bool = False


class LedCohort(CohortView, frozen=True):
    # None if no run is eligible.
    leader: RankedRun | None


class CohortPage(CohortView, frozen=True):
    at: int
    items: list[RankedRun]
    next: str | None


class RecordRun(View, frozen=True):
    digest: str
    value: int | float
    level: str
    title: str
    observed_at: str
    contested: bool = False


class ComparedRun(View, frozen=True):
    digest: str
    value: int | float
    # The cohort's unit, unless the run states one that cannot be converted to it.
    unit: str
    title: str
    observed_at: str
    stack: str | None
    dtype: str | None


class ServingCohortPage(View, frozen=True):
    """A serving cohort's standing, valid runs, best first. It is a comparison, and gives no run a rank."""

    key: str
    metric: str
    higher_is_better: bool
    accelerators: int
    size: int
    at: int
    items: list[ComparedRun]
    next: str | None


class KeyView(KeyStatus, frozen=True):
    id: str
    key: str | None
    role: str | None
    name: str | None
    operator: str | None
    host: str | None
    granted_at: int | None
    revoked: bool
    revoked_at: int | None
    revocation_reason: str | None
    distrust_from: int | None


class Approved(View, frozen=True, kw_only=True):
    # For a guarded act, the other admins whose approvals counted.
    approved_by: list[str] = []


class EventView(Approved, frozen=True):
    index: int
    event: str
    type: str
    subject: str
    signer: str
    recorded_at: str
    leaf: bytes
    payload: bytes | None


class LevelChange(View, frozen=True):
    run: str
    before: str | None
    after: str


class ManifestStatus(View, frozen=True):
    digest: str
    kind: str
    index: int
    # The digest of its metadata, after any correction.
    metadata_digest: str
    # Only if it was asked for.
    manifest: dict[str, Any] | None = None


class ArtifactStatus(View, frozen=True):
    digest: str
    state: ArtifactState
    # The licence that it was published under, or else the one that its implementation's manifest states.
    license: str | None
    # Whether a manifest names it, and how many runs have it as their code.
    named: bool
    runs: int


class RunArtifact(View, frozen=True):
    digest: str
    # `source`, `logs`, `samples` or `snapshot`; for a rerun, `record` or `output`.
    role: str
    state: ArtifactState
    license: str | None = None
    request: str | None = None


class PlannedRerun(View, frozen=True):
    run: str
    why: Why
    # Whether the ledger holds the kernel's code.
    has_source: bool
    estimated_seconds: int
    # For a leader with a rival, the second's value as a multiple of its own.
    lead: float | None
    # The digests of its code, if it states one, and of the manifests that a machine must fit.
    source: str | None
    protocol: str
    environment: str


class SealView(View, frozen=True):
    size: int
    # The text with all its signatures.
    seal: str
    # The verifier keys of the auditors who signed it.
    auditors: list[str]


class Totals(View, frozen=True):
    """Runs by level, by source and by hardware."""

    levels: dict[str, int]
    sources: dict[str, int]
    hardware: dict[str, int]
    # As `levels`, without the runs that are retracted or superseded.
    standing: dict[str, int] = {}


def evidence_view(run: RunRow, latest: HistoryRow, reruns: Sequence[RerunRow]) -> Evidence:
    step = explaining.next_step(run, latest.level, stands=latest.stands, reruns=reruns)
    return Evidence(latest.level, latest.contested, explaining.reasons(run, reruns), run.starting_level, step)


def standing_view(latest: HistoryRow) -> Standing:
    return Standing(latest.retracted, latest.superseded_by)


def counts_view(latest: HistoryRow) -> Counts:
    return Counts(latest.attestations, latest.open_reports, latest.reruns, latest.events)


def cohort_view(cohort: CohortRow) -> CohortView:
    return CohortView(cohort.id, cohort.comparison_key, ranking.profile(cohort), cohort.size, cohort.metric)


def rerun_views(run: RunRow, reruns: Sequence[RerunRow], moment: datetime) -> list[RerunView]:
    """A run's replication history. `moment` decides which unanswered requests have expired."""
    counted = {row.request for row in evidence.confirmations(reruns)}
    return [
        RerunView(
            request=row.request,
            index=row.requested_at,
            run=row.run,
            runner=row.runner,
            operator=row.operator,
            host=row.host,
            tolerance=row.tolerance,
            expires_at=row.expires_at,
            state=rerun_state(row, moment),
            result_index=row.completed_at,
            result_digest=row.result,
            status=row.status,
            value=None if row.value is None else plain_number(row.value),
            deviation=explaining.deviation(row.value, run.value),
            verdict=row.verdict,
            cause=row.cause,
            voided=row.voided_at is not None,
            counts=row.request in counted,
            repeats=row.repeats,
            repeats_ns=row.repeats_ns or None,
            voided_by=None if row.voided_at is None else (RerunVoided if row.voided_singly else KeyRevoked).TYPE,
        )
        for row in reruns
    ]


def key_view(row: KeyRow, vouch: VouchRow | None = None) -> KeyView:
    return KeyView(
        id=row.id,
        key=row.public_key,
        role=row.role,
        name=row.name_json and msgspec.json.decode(row.name_json),
        operator=row.operator,
        host=row.host,
        granted_at=row.granted_at,
        revoked=row.revoked_at is not None,
        revoked_at=row.revoked_at,
        revocation_reason=row.revocation_reason,
        distrust_from=row.distrust_from,
        # A granted key has the name in its grant, and a revocation cancels a vouch.
        vouched=Vouch(msgspec.json.decode(vouch.name_json), vouch.url, vouch.log_index)
        if vouch and row.role is None and row.revoked_at is None
        else None,
        banned=row.role is None and row.revocation_reason == "abuse",
    )
