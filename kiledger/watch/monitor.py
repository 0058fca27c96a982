"""Follows a log, replaying every event, and says what changed. It believes nothing that the server derives."""

from collections.abc import Collection, Iterator
from typing import Final

import msgspec

from kiledger.client.client import LedgerClient
from kiledger.watch.entries import served_entries
from ledger.events import predicates as p
from ledger.tlog.checkpoint import Checkpoint, fork, rollback
from projections.changes import LevelFollower
from projections.rows import Row
from projections.verify.checking import check_entries, workers_for
from projections.verify.replay import Checked, LogReplay


class Notice(msgspec.Struct, rename="camel", frozen=True, omit_defaults=True):
    """`kind` is `level`, `grant`, `revocation`, or `event` for anything else that touches what is watched."""

    kind: str
    index: int
    recorded_at: str
    type: str
    signer: str
    subject: str
    detail: str
    before: str | None = None
    after: str | None = None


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
        self._client, self._runs, self._keys = client, runs, keys
        self._replay: Final = LogReplay(client.log_key)
        self._levels = LevelFollower()
        # Replayed, but not yet under a verified root. They survive an outage in the middle of a poll.
        self._unproved: list[Notice] = []
        self._root_at_seen: bytes | None = None

    @property
    def recorded_at(self) -> str:
        """The ledger's time at the last event replayed."""
        return self._replay.recorded_at

    def poll(self) -> list[Notice]:
        """Catch up. Raises `Tampering`; for a fork or a rollback its `evidence` holds both signed checkpoints."""
        checkpoint = self._catch_up()
        # A payload may have been erased by a redaction that came after the checkpoint we were reading to.
        while waiting := set(self._replay.unexplained):
            checkpoint = self._catch_up()
            if waiting & self._replay.unexplained:
                self._replay.unexplained &= waiting
                self._replay.require_erasures_explained()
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
            notices = list(self._notices(checked, replay.advance(checked).rows))
            if seen is None or checked.index >= seen.size:
                self._unproved += notices
            elif checked.index + 1 == seen.size:
                self._root_at_seen = replay.frontier.root()
        replay.require_root(checkpoint)
        if seen and self._root_at_seen != seen.root:
            raise fork(seen, checkpoint)
        return checkpoint

    def _notices(self, checked: Checked, rows: Collection[Row]) -> Iterator[Notice]:
        event, everything = checked.event, not self._runs and not self._keys
        of_key = event.signer in self._keys or event.subject in self._keys

        def notice(kind: str, subject: str, detail: str, before: str | None = None, after: str | None = None) -> Notice:
            return Notice(
                kind, checked.index, checked.recorded_at, event.type, event.signer, subject, detail, before, after
            )

        match event.predicate:
            case p.KeyGranted() as grant if everything or of_key:
                yield notice("grant", event.subject, f"granted the role {grant.role} as {grant.name}")
            case p.KeyRevoked() as revoked if everything or of_key:
                since = "" if revoked.distrust_from is None else f", and distrusted from event {revoked.distrust_from}"
                yield notice("revocation", event.subject, f"revoked as {revoked.reason}{since}")
            case _ if of_key or event.subject in self._runs:
                named = "".join(f": {each.kind} {each.metadata.name}" for each in event.manifests[:1])
                yield notice("event", event.subject, event.type + named)
        for change in self._levels.follow(rows):
            if change.before and (everything or of_key or change.run in self._runs):
                yield notice(
                    "level", change.run, f"level {change.before} → {change.after}", change.before, change.after
                )
