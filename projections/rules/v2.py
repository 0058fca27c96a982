"""Policy v2: all of v1, with corrections, vouched keys, bans, a quorum of admins and a log key that can be replaced."""

from typing import Final

from ledger.events import predicates as p
from projections import rows as r
from projections.rules import approvals, attribution, governance, keyring
from projections.rules.definition import Policy
from projections.rules.v1 import V1

V2: Final = Policy(
    name="v2",
    events={
        **V1.events,
        p.LedgerUpgraded.TYPE: ("admin", approvals.guarded(keyring.upgrade_ledger)),
        p.KeyGranted.TYPE: ("admin", approvals.guarded(keyring.grant)),
        p.KeyRevoked.TYPE: ("maintainer", governance.revoke),
        p.ManifestCorrected.TYPE: ("maintainer", attribution.correct),
        p.KeyVouched.TYPE: ("maintainer", attribution.vouch),
        p.QuorumSet.TYPE: ("admin", governance.set_quorum),
        p.ActApproved.TYPE: ("admin", approvals.approve),
        p.LedgerRekeyed.TYPE: ("admin", governance.rekey),
    },
    state_rows=(*V1.state_rows, r.CharterRow, r.CorrectionRow, r.VouchRow, r.ApprovalRow),
)
