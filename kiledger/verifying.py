"""Checking a dossier, a receipt or a checkpoint, offline."""

import msgspec

from keys.note import VerifierKey
from kiledger.arguments import PathLike, input_file, load_log_key
from ledger.errors import Unreadable, errors_within
from ledger.tlog.checkpoint import Checkpoint, open_checkpoint
from ledger.tlog.export import EXPORT_FORMAT
from ledger.tlog.leaf import Leaf
from ledger.tlog.receipt import Receipt, verify_receipt
from projections.verify.dossier import VerifiedDossier, verify_dossier
from projections.verify.files import read_proof


class VerifiedReceipt(Leaf, frozen=True):
    """The event's leaf, and the size of the log that was proved to hold it."""

    size: int


def verify(
    proof: PathLike | Receipt, log_key: VerifierKey | PathLike
) -> VerifiedDossier | VerifiedReceipt | Checkpoint:
    """Check a dossier, a receipt or a checkpoint. For a dossier, recompute the run's level."""
    key = load_log_key(log_key)
    if isinstance(proof, Receipt):
        return _verified_receipt(proof, key)
    file = input_file(proof)
    if EXPORT_FORMAT.encode() in file.start().partition(b"\n")[0]:
        raise Unreadable("WRONG_FORMAT", file.name, "is an export; check it with `kiledger audit`")
    parsed = read_proof(file)
    with errors_within(file.name):
        if isinstance(parsed, str):
            return open_checkpoint(parsed, key)
        return _verified_receipt(parsed, key) if isinstance(parsed, Receipt) else verify_dossier(parsed, key)


def _verified_receipt(receipt: Receipt, log_key: VerifierKey) -> VerifiedReceipt:
    leaf, checkpoint = verify_receipt(receipt, log_key)
    return VerifiedReceipt(**msgspec.structs.asdict(leaf), size=checkpoint.size)
