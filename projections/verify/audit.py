"""The offline audit: every signature, the tree, and every rule, from the pinned log key alone."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from typing import Final

import msgspec

from keys.note import VerifierKey
from ledger.errors import Tampering, at_event
from ledger.files.source import InputFile
from ledger.manifests.manifest import RUN_KINDS, named_digests
from ledger.tlog import merkle
from ledger.tlog.checkpoint import Checkpoint, fork, rollback
from projections import views
from projections.rows import HistoryRow, KeyRow
from projections.rules.evidence import LEVELS
from projections.verify.checking import Unchecked, check_entries
from projections.verify.dossier import require_complete
from projections.verify.earlier import Kept
from projections.verify.replay import Applied, Checked, LogReplay

# An export is read in constant memory, and strangers can fill a log with text that compresses very well.
_EXPORT_RATIO: Final = 5000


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


def export_lines(file: InputFile) -> Iterator[bytes]:
    return (line for _, line in file.lines(None, _EXPORT_RATIO))


def audited(
    replay: LogReplay, entries: Iterable[Checked], checkpoint: Checkpoint, against: Sequence[Kept] = ()
) -> Iterator[Applied]:
    """Replay a whole log step by step. Nothing yielded is proved until the iterator ends."""
    holds = [_Hold(kept, replay) for kept in against]
    for applied in replay.run(entries, checkpoint):
        for hold in holds:
            hold.observe(applied)
        yield applied
    # Only now is this history known to be the one that the log signed, so only now is a difference its fault.
    for hold in holds:
        hold.conclude(checkpoint)


def audit(
    entries: Iterable[Unchecked],
    checkpoint: Checkpoint,
    log_key: VerifierKey,
    *,
    against: Sequence[Kept] = (),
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
    states = Counter(views.rerun_state(row, moment) for reruns in replay.state.reruns.values() for row in reruns)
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


class _Hold:
    """Holds the log, as it is replayed, to one thing that it signed earlier."""

    def __init__(self, kept: Kept, replay: LogReplay) -> None:
        self._kept, self._replay = kept, replay
        self._root = merkle.EMPTY_ROOT
        self._first_changed: int | None = None
        self._belongs: dict[int, str] = {}  # what the kept dossier must hold
        self._named: list[str] = []

    def observe(self, applied: Applied) -> None:
        kept, index = self._kept, applied.checked.index
        if index >= kept.checkpoint.size:
            return
        if index + 1 == kept.checkpoint.size:
            self._root = self._replay.frontier.root()
        if self._first_changed is None and index in kept.leaves:
            self._first_changed = None if merkle.leaf_hash(kept.leaves[index]) == applied.checked.leaf_hash else index
        if kept.cover is None:
            return
        event = applied.checked.event
        for row in applied.rows:
            if (isinstance(row, HistoryRow) and row.run == kept.cover.run) or (isinstance(row, KeyRow) and row.role):
                self._belongs[index] = event.type
        if event.subject == kept.cover.run and len(event.manifests) == 1:
            self._named = named_digests(event.manifests[0])

    def conclude(self, checkpoint: Checkpoint) -> None:
        kept = self._kept
        if self._first_changed is not None:
            fault = fork(kept.checkpoint, checkpoint)
            why = f"is not the event that {kept.name} proves there: {fault.why}"
            raise Tampering(fault.code, at_event(self._first_changed), why, fault.evidence)
        if checkpoint.size < kept.checkpoint.size:
            raise rollback(kept.checkpoint, checkpoint).within(f"against {kept.name}")
        if self._root != kept.checkpoint.root:
            raise fork(kept.checkpoint, checkpoint).within(f"against {kept.name}")
        if kept.cover:
            for digest in self._named:
                named = self._replay.state.manifests[digest]
                if named and named.kind not in RUN_KINDS and named.log_index < kept.cover.size:
                    self._belongs[named.log_index] = "manifest.ingested"
            omitted = self._belongs.keys() - set(kept.cover.indexes)
            kind = self._belongs[min(omitted)] if omitted else ""
            why = f"this {kind} belongs in the dossier {kept.name}, but the cover that the log signed omits it"
            require_complete(self._belongs, kept.cover.indexes, why)
