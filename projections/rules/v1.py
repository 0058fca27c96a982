"""Policy v1. It is frozen: every log begins under it, and must replay to the same state for ever."""

from typing import Final

from ledger.events import predicates as p
from projections import rows as r
from projections.rules import community, ingestion, keyring, reruns, standing
from projections.rules.definition import Policy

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
