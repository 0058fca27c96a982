"""Auditing an export, offline."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from keys.note import VerifierKey
from kiledger.arguments import PathLike, input_file, is_file, load_log_key
from ledger.errors import Unreadable, errors_within
from ledger.files.source import InputFile, export_lines
from ledger.tlog.checkpoint import Checkpoint
from ledger.tlog.export import read_header
from projections.verify import audit as auditing
from projections.verify.audit import workers_for
from projections.verify.replay import Applied, LogReplay
from projections.verify.summary import AuditSummary, OutputDigests, summarise

if TYPE_CHECKING:
    from kiledger.report.page import Report
    from projections.verify.against import EarlierProof


def audit(
    export: PathLike,
    log_key: VerifierKey | PathLike,
    *,
    against: PathLike | Iterable[PathLike] = (),
    workers: int = 1,
    report: PathLike | None = None,
    runs: str | Iterable[str] = (),
) -> AuditSummary:
    """Replay a whole log, and check it against earlier checkpoints, receipts, dossiers, certificates or exports.

    `report` names an HTML page to write, which describes each of the `runs` in full. With more than one worker, a
    script must start its work under `if __name__ == "__main__"`.
    """
    key, file = load_log_key(log_key), input_file(export)
    names = [os.fspath(name) for name in ([against] if isinstance(against, str | os.PathLike) else against)]
    page = report_for(report, key, file.name, names, [runs] if isinstance(runs, str) else list(runs))
    return audit_file(file, key, names, page, workers=workers)


def audit_file(
    file: InputFile,
    log_key: VerifierKey,
    against: Sequence[str],
    report: "Report | None",
    *,
    workers: int | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> AuditSummary:
    outputs = OutputDigests()

    def observe(applied: Applied) -> None:
        outputs.observe(applied)
        if report:
            report.observe(applied)

    with report.reporting_failure() if report else nullcontext():
        earlier = earlier_proofs(against, log_key, file)
        with errors_within(file.name):
            replay, _ = replay_export(
                file,
                log_key,
                earlier,
                workers=workers,
                observe=observe,
                progress=progress,
                lean=True,
                observes_manifests=bool(report),
            )
    summary = summarise(replay, log_key, outputs)
    if report:
        report.take(replay)
        report.write(summary)
    return summary


def report_for(
    file: PathLike | None, log_key: VerifierKey, source: str, against: Sequence[str], runs: Sequence[str]
) -> "Report | None":
    if file is None:
        return None
    from kiledger.report.page import Report  # most audits need no templates

    path = Path(file).expanduser()
    if path.exists() and any(is_file(name) and path.samefile(name) for name in (source, *against)):
        raise Unreadable("FILE_EXISTS", str(file), "is read by this audit; choose another name for its report")
    return Report(path, log_key, source=source, against=against, runs=runs)


def replay_export(
    file: InputFile,
    log_key: VerifierKey,
    against: Sequence["EarlierProof"],
    *,
    workers: int | None = None,
    observe: Callable[[Applied], None] = lambda applied: None,
    progress: Callable[[int, int], None] = lambda done, total: None,
    lean: bool = False,
    observes_manifests: bool = False,
) -> tuple[LogReplay, Checkpoint]:
    """By default, the number of worker processes depends on the size of the log."""
    lines = export_lines(file)
    checkpoint = read_header(lines, log_key)

    def step(applied: Applied) -> None:
        progress(applied.checked.index + 1, checkpoint.size)
        observe(applied)

    workers = workers or workers_for(checkpoint.size)
    replay = auditing.audit(
        lines,
        checkpoint,
        log_key,
        against=against,
        workers=workers,
        observe=step,
        lean=lean,
        observes_manifests=observes_manifests,
    )
    return replay, checkpoint


def earlier_proofs(names: Sequence[str], log_key: VerifierKey, export: InputFile) -> list["EarlierProof"]:
    if not names:
        return []
    from projections.verify.against import read_earlier, stated_log_keys

    earlier_keys = cache(lambda: stated_log_keys(export))
    return [read_earlier(input_file(name), log_key, earlier_keys) for name in names]
