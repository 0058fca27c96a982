"""The offline audit: every signature, the tree, and every rule, from the pinned log key alone."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime

import msgspec

from keys.note import VerifierKey
from ledger.tlog.checkpoint import Checkpoint
from projections.rules.evidence import LEVELS
from projections.rules.reruns import rerun_state
from projections.verify.checking import Unchecked, check_entries
from projections.verify.earlier import EarlierCheck, EarlierProof
from projections.verify.replay import Applied, Checked, LogReplay


class AuditSummary(msgspec.Struct, rename="camel", frozen=True):
    origin: str
    size: int
    root: bytes
    state_digest: str
    recorded_at: str
    events: dict[str, int]
    levels: dict[str, int]
    contested: int
    erased: int
    unanswered_requests: int
    expired_requests: int


def audited(
    replay: LogReplay, entries: Iterable[Checked], checkpoint: Checkpoint, against: Sequence[EarlierProof] = ()
) -> Iterator[Applied]:
    """Replay a whole log step by step. Nothing yielded is proved until the iterator ends."""
    checks = [EarlierCheck(earlier, replay) for earlier in against]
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
    against: Sequence[EarlierProof] = (),
    workers: int = 1,
    observe: Callable[[Applied], None] = lambda applied: None,
) -> LogReplay:
    """Replay a whole log, or raise `Tampering` for the first event at fault."""
    replay = LogReplay(log_key)
    checked = (each for _, each in check_entries(entries, log_key.name, workers=workers))
    for applied in audited(replay, checked, checkpoint, against):
        observe(applied)
    return replay


def summarise(replay: LogReplay, log_key: VerifierKey) -> AuditSummary:
    moment = datetime.fromisoformat(replay.recorded_at)
    runs = [latest for latest in replay.state.latest.values() if latest]
    levels = Counter(latest.level for latest in runs)
    states = Counter(rerun_state(row, moment) for reruns in replay.state.reruns.values() for row in reruns)
    return AuditSummary(
        origin=log_key.name,
        size=replay.frontier.size,
        root=replay.frontier.root(),
        state_digest=replay.state_digest(),
        recorded_at=replay.recorded_at,
        events=dict(sorted(replay.types.items())),
        levels={level: levels[level] for level in LEVELS},
        contested=sum(latest.contested for latest in runs),
        erased=replay.erased,
        unanswered_requests=states["open"] + states["expired"],
        expired_requests=states["expired"],
    )
