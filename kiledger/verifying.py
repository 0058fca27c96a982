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
from projections.verify.files import BareProof, read_proof_as_given


class VerifiedReceipt(Leaf, frozen=True):
    """The event's leaf, and the size of the log that was proved to hold it."""

    size: int


class CheckpointOnly(Checkpoint, frozen=True):
    """The checkpoint inside a bare tlog-proof. The log signed it, but no event was proved to be under it."""

    note: str = (
        "Only the checkpoint's signature was checked, and no event: a bare proof lacks the event's leaf. To check "
        'inclusion, verify the whole receipt, the JSON with "event", "index", "leaf" and "proof". '
        "GET /v1/events/{id} gives one."
    )


def verify(
    proof: PathLike | Receipt, log_key: VerifierKey | PathLike
) -> VerifiedDossier | VerifiedReceipt | Checkpoint:
    """Check a dossier, a receipt or a checkpoint. For a dossier, recompute the run's level.

    A bare tlog-proof gives a `CheckpointOnly`, which says nothing of any event.
    """
    key = load_log_key(log_key)
    if isinstance(proof, Receipt):
        return _verified_receipt(proof, key)
    file = input_file(proof)
    if EXPORT_FORMAT.encode() in file.start().partition(b"\n")[0]:
        raise Unreadable("WRONG_FORMAT", file.name, "is an export; check it with `kiledger audit`")
    parsed = read_proof_as_given(file)
    with errors_within(file.name):
        if isinstance(parsed, BareProof):
            return CheckpointOnly(*msgspec.structs.astuple(open_checkpoint(parsed.checkpoint, key)))
        if isinstance(parsed, str):
            return open_checkpoint(parsed, key)
        return _verified_receipt(parsed, key) if isinstance(parsed, Receipt) else verify_dossier(parsed, key)


def _verified_receipt(receipt: Receipt, log_key: VerifierKey) -> VerifiedReceipt:
    leaf, checkpoint = verify_receipt(receipt, log_key)
    return VerifiedReceipt(**msgspec.structs.asdict(leaf), size=checkpoint.size)
