"""Holding a log to something that it signed earlier: a checkpoint, a receipt, a dossier or an export."""

import msgspec

from ledger.errors import Tampering, at_event
from ledger.manifests.manifest import RUN_KINDS, named_digests
from ledger.tlog import merkle
from ledger.tlog.checkpoint import Checkpoint, fork, rollback
from projections.rows import HistoryRow, KeyRow
from projections.verify.cover import Cover, require_complete
from projections.verify.replay import Applied, LogReplay


class EarlierProof(msgspec.Struct, frozen=True):
    name: str
    checkpoint: Checkpoint
    # The leaves that it proves, by index. They let a fork be placed at an event.
    leaves: dict[int, bytes] = {}
    cover: Cover | None = None


class EarlierCheck:
    """Compares the log, as it is replayed, with one earlier proof."""

    def __init__(self, earlier: EarlierProof, replay: LogReplay) -> None:
        self._earlier, self._replay = earlier, replay
        self._root = merkle.EMPTY_ROOT
        self._first_changed: int | None = None
        self._belongs: dict[int, str] = {}  # what the kept dossier must hold
        self._named: list[str] = []

    def observe(self, applied: Applied) -> None:
        earlier, index = self._earlier, applied.checked.index
        if index >= earlier.checkpoint.size:
            return
        if index + 1 == earlier.checkpoint.size:
            self._root = self._replay.frontier.root()
        if self._first_changed is None and index in earlier.leaves:
            self._first_changed = (
                None if merkle.leaf_hash(earlier.leaves[index]) == applied.checked.leaf_hash else index
            )
        if earlier.cover is None:
            return
        event = applied.checked.event
        for row in applied.rows:
            if (isinstance(row, HistoryRow) and row.run == earlier.cover.run) or (isinstance(row, KeyRow) and row.role):
                self._belongs[index] = event.type
        if event.subject == earlier.cover.run and len(event.manifests) == 1:
            self._named = named_digests(event.manifests[0])

    def conclude(self, checkpoint: Checkpoint) -> None:
        earlier = self._earlier
        if self._first_changed is not None:
            fault = fork(earlier.checkpoint, checkpoint)
            why = f"is not the event that {earlier.name} proves there: {fault.why}"
            raise Tampering(fault.code, at_event(self._first_changed), why, fault.evidence)
        if checkpoint.size < earlier.checkpoint.size:
            raise rollback(earlier.checkpoint, checkpoint).within(f"against {earlier.name}")
        if self._root != earlier.checkpoint.root:
            raise fork(earlier.checkpoint, checkpoint).within(f"against {earlier.name}")
        if earlier.cover:
            for digest in self._named:
                named = self._replay.state.manifests[digest]
                if named and named.kind not in RUN_KINDS and named.log_index < earlier.cover.size:
                    self._belongs[named.log_index] = "manifest.ingested"
            omitted = self._belongs.keys() - set(earlier.cover.indexes)
            kind = self._belongs[min(omitted)] if omitted else ""
            why = f"this {kind} belongs in the dossier {earlier.name}, but the cover that the log signed omits it"
            require_complete(self._belongs, earlier.cover.indexes, why)
