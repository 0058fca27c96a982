"""The policy versions, and `decide`, through which every event passes, live or replayed.

A released policy is frozen: a log must replay to the same state for ever. `StateHasher` hashes that state.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Final

from msgspec.structs import astuple

from ledger.canonical import canonical_json, digest_of
from ledger.errors import Conflict, Forbidden, Invalid, NeedsUpgrade
from ledger.events import predicates as p
from ledger.events.statement import Event
from projections import rows as r
from projections.rules import artifacts, community, governance, ingestion, keyring, reruns, standing
from projections.rules.step import Outline, Policy, Step
from projections.state import State

CLOCK_SKEW: Final = timedelta(minutes=10)
_NARROWEST_NEW_TOLERANCE: Final = 0.01

# Every log begins under v1.
V1: Final = Policy(
    name="v1",
    events={
        p.LedgerCreated.TYPE: (None, keyring.create_ledger),
        p.LedgerUpgraded.TYPE: ("admin", keyring.upgrade_ledger),
        p.KeyGranted.TYPE: ("admin", keyring.grant),
        p.KeyRevoked.TYPE: ("admin", keyring.revoke),
        p.ManifestIngested.TYPE: ("ingester", ingestion.ingest),
        p.SourceChecked.TYPE: ("ingester", ingestion.check_source),
        p.AttestationFiled.TYPE: (None, community.attest),
        p.AttestationWithdrawn.TYPE: (None, community.withdraw),
        p.ReportFiled.TYPE: (None, community.report),
        p.ReportResolved.TYPE: ("maintainer", community.resolve),
        p.ContentRedacted.TYPE: ("maintainer", community.redact),
        p.RerunRequested.TYPE: ("maintainer", reruns.request),
        p.RerunCompleted.TYPE: ("runner", reruns.complete),
        p.RunRetracted.TYPE: ("maintainer", standing.retract),
        p.RunSuperseded.TYPE: ("maintainer", standing.supersede),
        p.RunReinstated.TYPE: ("admin", standing.reinstate),
    },
    state_rows=(r.KeyRow, r.ManifestRow, r.RunRow, r.HistoryRow, r.CohortRow, r.RerunRow, r.ReportRow, r.MarkRow),
)
# v2 adds corrections, vouched keys, bans, a quorum of admins, and a log key that can be replaced.
V2: Final = Policy(
    name="v2",
    events={
        **V1.events,
        p.LedgerUpgraded.TYPE: ("admin", governance.guarded(keyring.upgrade_ledger)),
        p.KeyGranted.TYPE: ("admin", governance.guarded(keyring.grant)),
        p.KeyRevoked.TYPE: ("maintainer", governance.revoke),
        p.ManifestCorrected.TYPE: ("maintainer", ingestion.correct),
        p.KeyVouched.TYPE: ("maintainer", keyring.vouch),
        p.QuorumSet.TYPE: ("admin", governance.set_quorum),
        p.ActApproved.TYPE: ("admin", governance.approve),
        p.LedgerRekeyed.TYPE: ("admin", governance.rekey),
    },
    state_rows=(*V1.state_rows, r.CharterRow, r.CorrectionRow, r.VouchRow, r.ApprovalRow),
)
# v3 judges a rerun by its repeats. It adds voiding, an age limit for guarded acts, and artifacts.
V3: Final = Policy(
    name="v3",
    events={
        **{name: (role, governance.recent(rule)) for name, (role, rule) in V2.events.items()},
        p.RerunRequested.TYPE: ("maintainer", reruns.request_repeats),
        p.RerunCompleted.TYPE: ("runner", reruns.complete_repeats),
        p.RerunVoided.TYPE: ("admin", governance.recent(governance.guarded(reruns.void))),
        p.ArtifactPublished.TYPE: (None, artifacts.publish),  # two roles may, so the rule checks the signer
        p.ArtifactErased.TYPE: ("maintainer", artifacts.erase),
    },
    state_rows=(*V2.state_rows, r.ArtifactRow),
    covers_added_fields=True,
)
POLICIES: Final = {policy.name: policy for policy in (V1, V2, V3)}


def in_force(state: State) -> Policy:
    if (name := state.policy) not in POLICIES:  # a later version upgraded the database under this one
        raise NeedsUpgrade("UPGRADE_REQUIRED", "the ledger", f"is under policy {name}; upgrade kiledger")
    return POLICIES[name]


def decide(
    state: State, event: Event, index: int, recorded_at: datetime, outline: Outline | None = None
) -> list[r.Row]:
    """The rows that the event adds, or a `Refusal`. Changes nothing: `State.record` does."""
    if (index == 0) != (event.type == p.LedgerCreated.TYPE):
        raise Conflict("GENESIS_ONLY", "predicateType", "ledger.created is the first event, and only the first")
    policy = in_force(state)
    if event.type not in policy.events:
        why = f"policy {policy.name} has no event {event.type}; an admin must upgrade the ledger first"
        raise Invalid("TYPE_NOT_IN_FORCE", "predicateType", why)
    key = state.keys[event.signer]
    if key and key.revoked_at is not None:
        raise Forbidden("KEY_REVOKED", "predicate.publicKey", f"this key was revoked at event {key.revoked_at}")
    if needed := policy.required_role(event.type, signer=event.signer, subject=event.subject):
        p.require_role(key.role if key else None, needed, action=event.type)
    if event.issued_at and datetime.fromisoformat(event.issued_at) - recorded_at > CLOCK_SKEW:
        why = "is over 10 minutes ahead of the ledger's time; check the signer's clock"
        raise Invalid("ISSUED_IN_FUTURE", "predicate.issuedAt", why)
    _, rule = policy.events[event.type]
    return rule(Step(state, event, index, recorded_at, outline), event.predicate)


def require_safe_to_append(step: Step) -> None:
    """What a server refuses although policies v1 and v2 admit it. A replay does not ask, as old logs hold such."""
    governance.require_recent(step)
    said = step.event.predicate
    if isinstance(said, p.RerunRequested) and said.tolerance < _NARROWEST_NEW_TOLERANCE:
        why = "must be at least 0.01, because noise alone would contest the run, and it could not be widened again"
        raise Invalid("TOLERANCE_TOO_NARROW", "predicate.tolerance", why)


def erased_by(event: Event, rows: Iterable[r.Row]) -> int | None:
    """The index of the payload that an admitted event erases."""
    if event.type != p.ContentRedacted.TYPE:
        return None
    return next(row.target for row in rows if isinstance(row, r.MarkRow))


class StateHasher:
    """Computes `stateDigest`. Each table's rows are hashed in log order, as one canonical JSON array a line.

    A released table's hash covers only the fields that it was released with. A row in which a later field is set is
    also hashed whole, under the table's name with `_v3` appended.
    """

    def __init__(self) -> None:
        self._tables = defaultdict[str, "hashlib._Hash"](hashlib.sha256)

    def add(self, rows: Iterable[r.Row]) -> None:
        for row in rows:
            fields, released = astuple(row), row.RELEASED_FIELDS
            self._tables[row.TABLE].update(canonical_json(fields[:released]) + b"\n")
            if released and any(fields[released:]):
                self._tables[f"{row.TABLE}_v3"].update(canonical_json(fields) + b"\n")

    def digest(self, size: int, policy: Policy) -> str:
        names = [shape.TABLE for shape in policy.state_rows]
        if policy.covers_added_fields:
            names += [f"{shape.TABLE}_v3" for shape in policy.state_rows if shape.RELEASED_FIELDS]
        return digest_of({"size": size, "tables": {name: self._tables[name].hexdigest() for name in names}})
