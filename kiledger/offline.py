"""Verifying and auditing files, with no server. Nothing here opens a socket."""

import os
from collections.abc import Callable, Iterable, Sequence

import msgspec

from keys.note import VerifierKey
from kiledger.credentials import PathLike, load_log_key
from ledger.errors import Unreadable, errors_within
from ledger.files.source import InputFile
from ledger.tlog.checkpoint import Checkpoint, open_checkpoint
from ledger.tlog.export import EXPORT_FORMAT, read_header
from ledger.tlog.leaf import Leaf
from ledger.tlog.receipt import Receipt, verify_receipt
from projections.verify import audit as auditing
from projections.verify.audit import AuditSummary
from projections.verify.checking import workers_for
from projections.verify.dossier import VerifiedDossier, verify_dossier
from projections.verify.earlier import EarlierProof
from projections.verify.files import export_lines, read_earlier, read_proof
from projections.verify.replay import Applied, LogReplay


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
    file = InputFile(os.fspath(proof))
    if EXPORT_FORMAT.encode() in file.start().partition(b"\n")[0]:
        raise Unreadable("WRONG_FORMAT", file.name, "is an export; check it with `kiledger audit`")
    parsed = read_proof(file)
    with errors_within(file.name):
        if isinstance(parsed, str):
            return open_checkpoint(parsed, key)
        return _verified_receipt(parsed, key) if isinstance(parsed, Receipt) else verify_dossier(parsed, key)


def audit(
    export: PathLike, log_key: VerifierKey | PathLike, *, against: Iterable[PathLike] = (), workers: int = 1
) -> AuditSummary:
    """Replay a whole log, and hold it to checkpoints, receipts, dossiers or exports that were kept earlier.

    With more than one worker, a script must start its work under `if __name__ == "__main__"`.
    """
    key, file = load_log_key(log_key), InputFile(os.fspath(export))
    names = [against] if isinstance(against, str | os.PathLike) else against
    earlier = [read_earlier(InputFile(os.fspath(name)), key) for name in names]
    with errors_within(file.name):
        return auditing.summarise(replay_export(file, key, earlier, workers=workers)[0], key)


def replay_export(
    file: InputFile,
    log_key: VerifierKey,
    against: Sequence[EarlierProof],
    *,
    workers: int | None = None,
    observe: Callable[[Applied], None] = lambda applied: None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> tuple[LogReplay, Checkpoint]:
    """By default with as many workers as pay for a log of this size."""
    lines = export_lines(file)
    checkpoint = read_header(lines, log_key)

    def step(applied: Applied) -> None:
        progress(applied.checked.index + 1, checkpoint.size)
        observe(applied)

    workers = workers or workers_for(checkpoint.size)
    return auditing.audit(lines, checkpoint, log_key, against=against, workers=workers, observe=step), checkpoint


def _verified_receipt(receipt: Receipt, log_key: VerifierKey) -> VerifiedReceipt:
    leaf, checkpoint = verify_receipt(receipt, log_key)
    return VerifiedReceipt(**msgspec.structs.asdict(leaf), size=checkpoint.size)
