"""Admits new events to the log, and signs the checkpoint over them.

Each call is one transaction under the head lock: events, tree, projection rows and checkpoint commit together. Each
starts from the head in the database, so a commit of unknown outcome needs no repair. Creating, restoring and mirroring
a log also store events, through `PendingEvents` and `move_head`, but under a checkpoint that is already signed.
"""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Final, Protocol

import msgspec
import sqlalchemy as sa

from keys.ed25519 import PrivateKey
from keys.note import VerifierKey
from ledger.errors import Invalid, Refusal
from ledger.events.predicates import ActApproved, LedgerRekeyed
from ledger.events.statement import Event, encode_leaf
from ledger.store import quotas, schema
from ledger.store.database import Database
from ledger.store.guard import ForkGuard
from ledger.store.log import Log
from ledger.store.quotas import require_small_if_permanent
from ledger.store.sql import Query, Record, Session
from ledger.store.timekeeper import Timekeeper
from ledger.tlog import merkle
from ledger.tlog.checkpoint import Checkpoint, sign_checkpoint
from ledger.tlog.receipt import Receipt, format_proof, format_proofs

_PRUNE_EVERY_S: Final = 600
_ERASE = Query(
    sa.update(schema.events)
    .where(schema.events.c.log_index == sa.bindparam("target"))
    .values(payload=sa.null(), erased_by=sa.bindparam("redaction"))
)
_MOVE_HEAD = Query(
    sa.update(schema.head)
    .where(schema.head.c.id == 1)
    .values({name: sa.bindparam(f"new_{name}") for name in ("size", "recorded_at", "checkpoint", "frontier")})
    .values(commits=schema.head.c.commits + sa.literal_column("1"))
)


class Projection(Protocol):
    """The policy's view of one transaction. It sees the events admitted earlier in the same one."""

    def is_granted(self, key_id: str) -> bool: ...

    def admit(self, event: Event, index: int, recorded_at: datetime, *, may_rekey: bool = False) -> int | None:
        """Apply the event, or raise `Refusal` with no effect. Returns the index of a payload to erase."""

    def flush(self) -> None:
        """Write the rows of everything admitted."""


Projector = Callable[[Session, Sequence[Event]], Projection]


class Submission(msgspec.Struct, gc=False):
    event: Event
    # The rate-limit bucket of the sender's address. None for the operator's own commands, which have no limit.
    address: str | None = None
    # The node holds the private key that this `ledger.rekeyed` names. Only `Sequencer.rekey` sets this.
    has_new_key: bool = False


class Accepted(msgspec.Struct, gc=False):
    receipt: Receipt
    new: bool


class Sequencer:
    def __init__(
        self,
        database: Database,
        projector: Projector,
        *,
        origin: str,
        guard: ForkGuard,
        timekeeper: Timekeeper,
        rates: quotas.RateLimits | None = None,
    ) -> None:
        self._database, self._projector, self._guard = database, projector, guard
        self._origin, self._timekeeper, self._rates = origin, timekeeper, rates
        self._pruned_at = 0
        # This starts as true, because a crash may have come between an erasure and its scrub.
        self._scrub_due = True

    def append(self, submissions: Sequence[Submission]) -> list[Accepted | Refusal]:
        """Apply the events in order. A refusal affects no neighbour; an outage raises `Unavailable`."""
        return self._commit(submissions, None)

    def rekey(self, event: Event, successor: PrivateKey, approvals: Sequence[Event] = ()) -> Accepted | Refusal:
        """Append a `ledger.rekeyed` in a commit of its own. The new key that it names signs the checkpoint.

        Its `approvals` go into that commit too, since with the old key lost no other commit can be signed.
        """
        named = event.predicate.log_key if isinstance(event.predicate, LedgerRekeyed) else None
        if named != str(VerifierKey(self._origin, successor.public)):
            return Invalid("INVALID_KEY", "predicate.logKey", "is not the new log key that waits in this data folder")
        for approval in approvals:
            if (approval.type, approval.subject) != (ActApproved.TYPE, event.id):
                why = f"is not an approval of the act {event.id}"
                return Invalid("WRONG_SUBJECT", f"the {approval.type} signed by {approval.signer}", why)
        try:
            return self._commit([*map(Submission, approvals), Submission(event, has_new_key=True)], successor)[-1]
        except Refusal as refusal:
            return refusal

    def _commit(self, submissions: Sequence[Submission], successor: PrivateKey | None) -> list[Accepted | Refusal]:
        with self._guard.permit(write=True, successor=successor) as permit:
            session, head, checkpoint, log = permit.session, permit.head, permit.checkpoint, Log(permit.session)
            tree = PendingEvents(merkle.Frontier(head.size, merkle.split_hashes(head.frontier)))
            placed = log.leaves_by_id({each.event.id for each in submissions})
            issued = [each.event.issued_at or "" for each in submissions if each.event.id not in placed]
            recorded_at = self._timekeeper.time_after(head.recorded_at, session, issued) if issued else head.recorded_at
            verdicts = self._admit(session, submissions, placed, tree, recorded_at)
            if successor:
                _require_whole_rekey(submissions, verdicts)
            if tree.rows:
                checkpoint = sign_checkpoint(tree.size, tree.frontier.root(), origin=self._origin, key=permit.key)
                self._scrub_due |= bool(tree.erasures)
                tree.store(session)
                move_head(session, tree.frontier, checkpoint, recorded_at)
            repeats = [index for index, _ in placed.values() if index < head.size]
            paths = zip(repeats, merkle.prove_inclusions(repeats, tree.size, log.nodes), strict=True)
        # Committed. Only from here on may the new checkpoint be seen by anyone.
        self._guard.remember(checkpoint)
        if tree.erasures:
            self.scrub()
        proofs = tree.proofs(checkpoint) | {index: format_proof(index, path, checkpoint.text) for index, path in paths}
        outcomes: list[Accepted | Refusal] = []
        for submission, verdict in zip(submissions, verdicts, strict=True):
            if isinstance(verdict, Refusal):
                outcomes.append(verdict)
            else:
                index, leaf = placed[submission.event.id]
                outcomes.append(Accepted(Receipt(submission.event.id, index, leaf, proofs[index]), verdict))
        return outcomes

    def scrub(self) -> None:
        """Wipe erased text from the database's files. A long read can block this, so a server calls it regularly."""
        if self._scrub_due:
            self._scrub_due = not self._database.scrub()

    def _admit(
        self,
        session: Session,
        submissions: Sequence[Submission],
        placed: dict[str, tuple[int, bytes]],
        tree: "PendingEvents",
        recorded_at: str,
    ) -> list[bool | Refusal]:
        """Return, for each submission, its refusal or whether it is new. Add the new ones to `placed` and `tree`."""
        moment = datetime.fromisoformat(recorded_at)
        fresh = [each for each in submissions if each.event.id not in placed]
        projection = self._projector(session, [each.event for each in fresh])
        counters = self._counters(session, fresh)
        verdicts: list[bool | Refusal] = []
        for submission in submissions:
            event, address, index = submission.event, submission.address, tree.size
            if event.id in placed:
                verdicts.append(False)
                continue
            is_granted = projection.is_granted(event.signer)
            charges = counters.charges(event, address, is_granted=is_granted) if counters and address else []
            try:
                require_small_if_permanent(event)
                if counters:
                    counters.check(charges)
                erases = projection.admit(event, index, moment, may_rekey=submission.has_new_key)
            except Refusal as refusal:
                verdicts.append(refusal)
                continue
            if counters:
                counters.count(charges)
            placed[event.id] = index, encode_leaf(event, index, recorded_at)
            tree.add(event.id, placed[event.id][1], event.payload, erases=erases)
            verdicts.append(True)
        projection.flush()
        if counters:
            counters.save()
        return verdicts

    def _counters(self, session: Session, fresh: Sequence[Submission]) -> quotas.Quotas | None:
        if self._rates is None:
            return None
        now_s = int(self._timekeeper.clock().timestamp())  # not the log's time, which stands still if it is ahead
        if now_s - self._pruned_at > _PRUNE_EVERY_S:
            quotas.prune(session, now_s)
            self._pruned_at = now_s
        sent = ((each.event, each.address) for each in fresh if each.address)
        return quotas.Quotas(session, self._rates, sent, now_s)


def _require_whole_rekey(submissions: Sequence[Submission], verdicts: Sequence[bool | Refusal]) -> None:
    """Raise, and so roll back, unless all were admitted: the new key may sign no commit that does not bring it in."""
    if verdicts[-1] is False:  # the act is in the log already, so the policy has admitted no further approval
        return
    for submission, verdict in zip(submissions, verdicts, strict=True):
        if isinstance(verdict, Refusal) and submission.has_new_key:
            raise verdict
        if isinstance(verdict, Refusal):
            why = f"is refused: {verdict}. Leave it out, or have it signed again"
            raise Invalid("BAD_APPROVAL", f"the approval by {submission.event.signer}", why)


class PendingEvents:
    """Events on their way into the tree. The old frontier and the new nodes hold all that their proofs need."""

    def __init__(self, frontier: merkle.Frontier) -> None:
        self.frontier: Final = frontier
        self.rows: list[Record] = []
        self.erasures: list[tuple[int, int]] = []
        self._nodes = frontier.nodes()

    @property
    def size(self) -> int:
        return self.frontier.size

    def add(self, event_id: str, leaf: bytes, payload: bytes | None, *, erases: int | None) -> None:
        index = self.frontier.size
        completed = self.frontier.append(merkle.leaf_hash(leaf))
        for level, node in enumerate(completed):
            self._nodes[level, index >> level] = node
        self.rows.append((index, b"".join(completed), event_id, None, leaf, payload))
        if erases is not None:
            self.erasures.append((erases, index))

    def store(self, session: Session) -> None:
        session.insert(schema.events, self.rows)
        for target, redaction in self.erasures:
            session.run(_ERASE, target=target, redaction=redaction)

    def proofs(self, checkpoint: Checkpoint) -> dict[int, str]:
        indexes = range(self.size - len(self.rows), self.size)
        proofs = format_proofs(indexes, self.size, lambda _: self._nodes, checkpoint.text)
        return dict(zip(indexes, proofs, strict=True))


def move_head(session: Session, frontier: merkle.Frontier, checkpoint: Checkpoint, recorded_at: str) -> None:
    session.run(
        _MOVE_HEAD,
        new_size=frontier.size,
        new_recorded_at=recorded_at,
        new_checkpoint=checkpoint.text,
        new_frontier=b"".join(frontier.hashes),
    )
