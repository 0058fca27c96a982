"""The projected state, as rows that are added and never changed.

Each row carries the index of the event that caused it. Where something changes, a newer row for the same key
takes over, so the state at any log size is "the latest rows below that size".
"""

from typing import ClassVar, Final

import msgspec


class Row(msgspec.Struct, frozen=True, gc=False):
    TABLE: ClassVar[str]
    # The field that tells apart, and orders, the rows that one event adds to this table.
    KEY: ClassVar[str] = "log_index"
    # How many fields the row had when it was released, if policy v3 added more. `stateDigest` hashes those apart.
    RELEASED_FIELDS: ClassVar[int | None] = None

    log_index: int


class KeyedRow(Row, frozen=True):
    """A row that rules look up by one field, as `state.rows(VouchRow)[key_id]`. It needs no other code to be stored."""

    FOUND_BY: ClassVar[str]


class KeyRow(Row, frozen=True):
    """A key that was granted or revoked. `role` is None for a revoked community key."""

    TABLE = "keys"
    id: str
    public_key: str | None = None
    role: str | None = None
    name_json: str | None = None
    operator: str | None = None
    host: str | None = None
    granted_at: int | None = None
    revoked_at: int | None = None
    revocation_reason: str | None = None
    distrust_from: int | None = None


class ManifestRow(Row, frozen=True):
    TABLE = "manifests"
    digest: str
    kind: str
    metadata_digest: str
    # The few values that later rules need from this manifest, as canonical JSON.
    facts: str


class RunRow(Row, frozen=True):
    """What is fixed when a run is ingested. A ServingRun has no cohort, protocol or environment."""

    TABLE = "runs"
    digest: str
    status: str
    observed: str
    starting_level: str
    # Why it did not start as `reproducible`, and why it can never rank. Each is a list of codes, space-separated.
    gaps: str
    unrankable: str
    cohort: str | None = None
    implementation: str | None = None
    workload: str | None = None
    protocol: str | None = None
    environment: str | None = None
    metric: str | None = None
    value: float | None = None
    low: int | None = None
    high: int | None = None
    native: bool = False


class HistoryRow(Row, frozen=True):
    """An event that touched a run, and how the run stood after it."""

    TABLE, KEY, RELEASED_FIELDS = "history", "run", 12
    run: str
    type: str
    signer: str
    level: str
    contested: bool = False
    retracted: bool = False
    superseded_by: str | None = None
    attestations: int = 0
    open_reports: int = 0
    reruns: int = 0
    events: int = 1
    # Whether a rerun under policy v3 failed, and no confirmation counts.
    failed_rerun: bool = False

    @property
    def stands(self) -> bool:
        return not self.retracted and self.superseded_by is None

    @property
    def may_rank(self) -> bool:
        return self.stands and not self.failed_rerun


class CohortRow(Row, frozen=True):
    TABLE, KEY = "cohorts", "id"
    id: str
    workload: str
    protocol: str
    environment: str
    metric: str
    comparison_key: str | None = None
    size: int = 0
    # How many eligible runs have `sourceNative`, and how many were eligible once and are not now.
    native: int = 0
    fallen: int = 0


class RerunRow(Row, frozen=True):
    """A rerun request. It gets a newer row when its result arrives, and another if it is voided."""

    TABLE, KEY, RELEASED_FIELDS = "reruns", "requested_at", 16
    requested_at: int
    request: str
    run: str
    runner: str
    operator: str
    host: str
    tolerance: float
    expires_at: str
    completed_at: int | None = None
    result: str | None = None
    status: str | None = None
    value: float | None = None
    verdict: str | None = None
    cause: str | None = None
    voided_at: int | None = None
    # Set exactly if the request was made under policy v3.
    repeats: int | None = None
    # A passed result's value in each repeat, space-separated.
    repeats_text: str | None = None
    # Whether a `rerun.voided` voided it, and not the distrust of its runner's key.
    voided_singly: bool = False

    @property
    def repeats_ns(self) -> tuple[int, ...]:
        return tuple(map(int, (self.repeats_text or "").split()))


class ReportRow(Row, frozen=True):
    TABLE = "reports"
    run: str


class MarkRow(Row, frozen=True):
    """What later happened to an attestation or report: withdrawn, redacted, resolved or dismissed."""

    TABLE = "marks"
    target: int
    mark: str


# From policy v2 on.


class CharterRow(Row, frozen=True):
    """The ledger's policy, log key and quorum, after an event changed one of them."""

    TABLE = "charters"
    policy: str
    log_key: str
    quorum: int


class CorrectionRow(KeyedRow, frozen=True):
    TABLE, FOUND_BY = "corrections", "digest"
    digest: str
    metadata_digest: str


class VouchRow(KeyedRow, frozen=True):
    TABLE, FOUND_BY = "vouches", "id"
    id: str
    name_json: str
    url: str | None


class ApprovalRow(KeyedRow, frozen=True):
    TABLE, FOUND_BY = "approvals", "act"
    act: str
    admin: str
    expires_at: str


# From policy v3 on.


class ArtifactRow(KeyedRow, frozen=True):
    """An artifact was published or erased. Its newest row says how it stands."""

    TABLE, FOUND_BY = "artifacts", "digest"
    digest: str
    erased: bool
    license_json: str | None = None


# A new row goes above this line.
KEYED_ROWS: Final = tuple(KeyedRow.__subclasses__())
