"""Auditing an export, offline."""

import os
from collections.abc import Callable, Iterable, Sequence

from keys.note import VerifierKey
from kiledger.arguments import PathLike, input_file, load_log_key
from ledger.errors import errors_within
from ledger.files.source import InputFile, export_lines
from ledger.tlog.checkpoint import Checkpoint
from ledger.tlog.export import read_header
from projections.verify import audit as auditing
from projections.verify.audit import AuditSummary
from projections.verify.checking import workers_for
from projections.verify.earlier import EarlierProof
from projections.verify.replay import Applied, LogReplay


def audit(
    export: PathLike, log_key: VerifierKey | PathLike, *, against: PathLike | Iterable[PathLike] = (), workers: int = 1
) -> AuditSummary:
    """Replay a whole log, and hold it to checkpoints, receipts, dossiers or exports that were kept earlier.

    With more than one worker, a script must start its work under `if __name__ == "__main__"`.
    """
    key, file = load_log_key(log_key), input_file(export)
    names = [against] if isinstance(against, str | os.PathLike) else against
    earlier = [earlier_proof(name, key) for name in names]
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


def earlier_proof(file: PathLike, log_key: VerifierKey) -> EarlierProof:
    from projections.verify.files import read_earlier  # an audit against nothing needs no reader of dossiers

    return read_earlier(input_file(file), log_key)
