"""Replacing a ledger's log key. This works on the database directly, not through a server."""

from collections.abc import Sequence
from pathlib import Path

from keys.dsse import Envelope
from keys.ed25519 import PrivateKey
from kiledger.arguments import PathLike
from kiledger.credentials import load_key
from ledger.events.predicates import RekeyReason
from projections.node.folder import DataFolder
from projections.node.rekeying import Rekeyed as Rekeyed
from projections.node.rekeying import rekeying


def rekey(
    folder: PathLike,
    *,
    key: PrivateKey | PathLike,
    reason: RekeyReason,
    database_url: str | None = None,
    approvals: Sequence[Envelope] = (),
) -> Rekeyed:
    """Replace the log key, using an admin's `key`.

    If this raises `QUORUM_NOT_MET`, have other admins approve the folder's `rekey/act.json`, and call it again.
    If the log key is lost, no approval can be appended, so give their signed `act.approved` events as `approvals`.
    """
    with rekeying(DataFolder(Path(folder).expanduser(), database_url)) as change:
        return change.carry_out(change.sign(load_key(key), reason), approvals)
