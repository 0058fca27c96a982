"""Replacing a ledger's log key, on its database."""

from pathlib import Path

from keys.ed25519 import PrivateKey
from kiledger.arguments import PathLike
from kiledger.credentials import load_key
from ledger.events.predicates import RekeyReason
from projections.node.folder import DataFolder
from projections.node.rekeying import Rekeyed, rekeying


def rekey(
    folder: PathLike, *, key: PrivateKey | PathLike, reason: RekeyReason, database_url: str | None = None
) -> Rekeyed:
    """`key` is an admin's. After `QUORUM_NOT_MET`, have the folder's `rekey/act.json` approved, and call this again."""
    with rekeying(DataFolder(Path(folder).expanduser(), database_url)) as change:
        return change.carry_out(change.sign(load_key(key), reason))
