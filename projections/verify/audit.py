"""The offline audit: every signature, the tree, and every rule, from the pinned log key alone."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from keys.note import VerifierKey
from ledger.tlog.checkpoint import Checkpoint
from projections.verify.checking import Unchecked, check_entries
from projections.verify.replay import Applied, Checked, LogReplay

if TYPE_CHECKING:  # an audit against nothing needs none of it
    from projections.verify.earlier import EarlierProof


def audited(
    replay: LogReplay, entries: Iterable[Checked], checkpoint: Checkpoint, against: Sequence["EarlierProof"] = ()
) -> Iterator[Applied]:
    """Replay a whole log step by step. Nothing yielded is proved until the iterator ends."""
    checks = [check for earlier in against for check in earlier.checks(replay)]
    for applied in replay.run(entries, checkpoint):
        for check in checks:
            check.observe(applied)
        yield applied
    # Only now is this history known to be the one that the log signed, so only now is a difference its fault.
    for check in checks:
        check.conclude(checkpoint)


def audit(
    entries: Iterable[Unchecked],
    checkpoint: Checkpoint,
    log_key: VerifierKey,
    *,
    against: Sequence["EarlierProof"] = (),
    workers: int = 1,
    observe: Callable[[Applied], None] = lambda applied: None,
) -> LogReplay:
    """Replay a whole log, or raise `Tampering` for the first event at fault."""
    replay = LogReplay(log_key)
    checked = (each for _, each in check_entries(entries, log_key.name, workers=workers))
    for applied in audited(replay, checked, checkpoint, against):
        observe(applied)
    return replay
