"""Follows a log, replaying every event, and says what changed. It believes nothing that the server derives."""

from collections.abc import Collection
from typing import Final

from kiledger.client.client import LedgerClient
from kiledger.watch.entries import served_entries
from kiledger.watch.notices import Notice as Notice
from kiledger.watch.notices import Watch
from ledger.tlog.checkpoint import Checkpoint, fork, rollback
from projections.changes import ChangeFollower
from projections.verify.checking import check_entries, workers_for
from projections.verify.replay import LogReplay


class Monitor:
    def __init__(
        self,
        client: LedgerClient,
        *,
        seen: Checkpoint | None = None,
        runs: Collection[str] = (),
        keys: Collection[str] = (),
    ) -> None:
        """`seen` is where an earlier monitor stopped. The log is replayed from 0, but reported only from there."""
        self.seen = seen
        self._client, self._watch = client, Watch(runs, keys)
        self._replay: Final = LogReplay(client.log_key)
        self._changes = ChangeFollower()
        # Replayed, but not yet under a verified root. They survive an outage in the middle of a poll.
        self._unproved: list[Notice] = []
        self._root_at_seen: bytes | None = None

    @property
    def recorded_at(self) -> str:
        """The ledger's time at the last event replayed."""
        return self._replay.recorded_at

    def poll(self) -> list[Notice]:
        """Catch up. Raises `Tampering`; for a fork or a rollback its `evidence` holds both signed checkpoints."""
        reached = [self._catch_up()]
        self._replay.await_redactions(lambda: reached.append(self._catch_up()))
        checkpoint = reached[-1]
        notices, self._unproved = self._unproved, []
        self.seen, self._root_at_seen = checkpoint, checkpoint.root
        return notices

    def _catch_up(self) -> Checkpoint:
        checkpoint, replay, seen = self._client.checkpoint(), self._replay, self.seen
        if seen and checkpoint.size < seen.size:
            raise rollback(seen, checkpoint)
        start, origin = replay.frontier.size, self._client.log_key.name
        entries = served_entries(self._client, start, checkpoint.size)
        for _, checked in check_entries(entries, origin, start=start, workers=workers_for(checkpoint.size - start)):
            notices = list(
                self._watch.notices(checked, self._changes.follow(replay.advance(checked).rows), replay.state)
            )
            if seen is None or checked.index >= seen.size:
                self._unproved += notices
            elif checked.index + 1 == seen.size:
                self._root_at_seen = replay.frontier.root()
        replay.require_root(checkpoint)
        if seen and self._root_at_seen != seen.root:
            raise fork(seen, checkpoint)
        return checkpoint
