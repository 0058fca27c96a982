"""Following a log and reporting what changed. The monitor replays every event, and trusts no derived answer."""

from collections.abc import Callable, Collection, Iterable, Iterator
from datetime import datetime
from typing import Final

import msgspec

from kiledger.client.client import LedgerClient, served_entries
from ledger.errors import Tampering
from ledger.events import predicates as p
from ledger.tlog.checkpoint import Checkpoint, fork, rollback
from ledger.tlog.leaf import Leaf
from ledger.witnesses.policy import Witnessed, WitnessPolicy
from projections.changes import ChangeFollower, RunChange, describe_change
from projections.explaining import describe_act
from projections.rules.governance import approvers
from projections.state import State
from projections.verify.audit import check_entries, workers_for
from projections.verify.replay import Checked, LogReplay


class Notice(msgspec.Struct, rename="camel", frozen=True, omit_defaults=True):
    """`kind` is `level`, `contested`, `rank`, `standing`, `grant`, `revocation`, `correction`, `act` for another use
    of an admin's authority, or `event` for anything else that touches what is watched.
    """

    kind: str
    index: int
    recorded_at: str
    type: str
    signer: str
    subject: str
    detail: str
    before: str | None = None
    after: str | None = None
    approved_by: list[str] = []


class Watch(msgspec.Struct, frozen=True):
    """With no runs and no keys, everything is watched."""

    runs: Collection[str] = ()
    keys: Collection[str] = ()

    def may_concern(self, leaf: Leaf) -> bool:
        """If this is False, the event gives no notice and need not be read."""
        is_watched = leaf.signer in self.keys or leaf.subject in self.keys or leaf.subject in self.runs
        return is_watched or leaf.type not in (p.ManifestIngested.TYPE, *p.COMMUNITY_TYPES)

    def notices(self, checked: Checked, changes: Iterable[RunChange], state: State) -> Iterator[Notice]:
        event, everything = checked.event, not self.runs and not self.keys
        of_key = event.signer in self.keys or event.subject in self.keys

        moment = datetime.fromisoformat(checked.recorded_at)
        approved_by = approvers(state, event.id, signer=event.signer, index=checked.index, recorded_at=moment)

        def notice(kind: str, subject: str, detail: str, before: str | None = None, after: str | None = None) -> Notice:
            common = (checked.index, checked.recorded_at, event.type, event.signer)
            return Notice(kind, *common, subject, detail, before, after, approved_by)

        match event.predicate:
            case p.KeyGranted() as grant if everything or of_key:
                yield notice("grant", event.subject, f"granted the role {grant.role} as {grant.name}")
            case p.KeyRevoked() as revoked if everything or of_key:
                since = "" if revoked.distrust_from is None else f", and distrusted from event {revoked.distrust_from}"
                yield notice("revocation", event.subject, f"revoked as {revoked.reason}{since}")
            case p.ManifestCorrected(reason=reason) if everything or of_key or event.subject in self.runs:
                yield notice("correction", event.subject, f"metadata corrected: {reason}")
            case _ if (everything or of_key or event.subject in self.runs) and (act := describe_act(event)):
                yield notice("act", event.subject, act)
            case _ if of_key or event.subject in self.runs:
                named = "".join(f": {each.kind} {each.metadata.name}" for each in event.manifests[:1])
                yield notice("event", event.subject, event.type + named)
        for change in changes:
            if change.before and (everything or of_key or change.run in self.runs):
                for kind, words in describe_change(change).items():
                    levels = (change.before.level, change.after.level) if kind == "level" else ()
                    yield notice(kind, change.run, words, *levels)


def witnessed_so_far(
    client: LedgerClient, policy: WitnessPolicy | None, warn: Callable[[str], None] | None
) -> tuple[Witnessed, Checkpoint] | None:
    """Given `warn`, too few cosignatures count as none, since one of the reader's witnesses may just be slow."""
    try:
        return client.witnessed(policy) if policy else None
    except Tampering as fault:
        if warn is None or fault.code != "TOO_FEW_WITNESSES":
            raise
        warn(f"waiting for the witnesses: the newest witnessed {fault.where} {fault.why}")
        return None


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
        self._replay: Final = LogReplay.spilling(client.log_key)
        self._changes = ChangeFollower()
        # Notices whose events are not yet under a verified root. They survive an outage in the middle of a poll.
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
            changes = self._changes.follow(replay.advance(checked).rows)
            notices = list(self._watch.notices(checked, changes, replay.state))
            if seen is None or checked.index >= seen.size:
                self._unproved += notices
            elif checked.index + 1 == seen.size:
                self._root_at_seen = replay.frontier.root()
        replay.require_root(checkpoint)
        if seen and self._root_at_seen != seen.root:
            raise fork(seen, checkpoint)
        return checkpoint
