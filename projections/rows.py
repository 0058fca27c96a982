"""The projected state, as rows that are added and never changed.

Each row carries the index of the event that caused it. Where something changes, a newer row for the same key
takes over, so the state at any log size is "the latest rows below that size".
"""

from typing import ClassVar

import msgspec


class Row(msgspec.Struct, frozen=True, gc=False):
    TABLE: ClassVar[str]
    # The field that tells apart, and orders, the rows that one event adds to this table.
    KEY: ClassVar[str] = "log_index"

    log_index: int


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
    # Canonical JSON of the little that later rules need from this kind of manifest.
    facts: str


class RunRow(Row, frozen=True):
    """What is fixed when a run is ingested. A ServingRun has no cohort, protocol or environment."""

    TABLE = "runs"
    digest: str
    status: str
    observed: str
    starting_level: str
    # What kept it from starting as `reproducible`, and what keeps it from ever ranking: codes, space-separated.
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

    TABLE, KEY = "history", "run"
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

    @property
    def stands(self) -> bool:
        return not self.retracted and self.superseded_by is None


class CohortRow(Row, frozen=True):
    TABLE, KEY = "cohorts", "id"
    id: str
    workload: str
    protocol: str
    environment: str
    metric: str
    comparison_key: str | None = None
    size: int = 0
    # Eligible runs with `sourceNative`, and runs that would be eligible if they stood.
    native: int = 0
    fallen: int = 0


class RerunRow(Row, frozen=True):
    """A request, then the same with its result, then the same again if the result is voided."""

    TABLE, KEY = "reruns", "requested_at"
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
    """The terms on which the ledger runs after an upgrade, a new quorum or a new log key."""

    TABLE = "charters"
    policy: str
    log_key: str
    quorum: int


class CorrectionRow(Row, frozen=True):
    TABLE = "corrections"
    digest: str
    metadata_digest: str


class VouchRow(Row, frozen=True):
    TABLE = "vouches"
    id: str
    name_json: str
    url: str | None


class ApprovalRow(Row, frozen=True):
    TABLE = "approvals"
    act: str
    admin: str
    expires_at: str
