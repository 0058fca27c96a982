"""Filling a database from a log: a new ledger's single event, a whole export, or the events since one."""

import copy
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from itertools import chain, islice, tee
from typing import Final

from keys.ed25519 import PrivateKey
from keys.note import VerifierKey
from ledger.errors import Conflict
from ledger.events.predicates import POLICY, LedgerCreated, LedgerUpgraded, Predicate
from ledger.events.statement import encode_leaf, open_event, sign_event
from ledger.limits import MIB
from ledger.store import schema
from ledger.store.database import Database
from ledger.store.log import Log
from ledger.store.sequencer import PendingEvents, move_head
from ledger.store.sql import Session
from ledger.times import format_time
from ledger.tlog import merkle
from ledger.tlog.checkpoint import Checkpoint, sign_checkpoint
from ledger.tlog.export import Entry, decode_entry
from projections.queries.indexer import index_event
from projections.rows import Row
from projections.rules.policy import erased_by
from projections.store.projector import insert_rows, stored_state
from projections.verify.against import EarlierProof
from projections.verify.audit import Unchecked, audited, check_entries, workers_for
from projections.verify.replay import Applied, Checked, LogReplay

_FLUSH_BYTES: Final = 2 * MIB
_EVENTS_IN_MEMORY: Final = 1000


def first_events(
    origin: str, *, log: PrivateKey, admin: PrivateKey, now: datetime, policy: str
) -> tuple[list[Entry], Checkpoint]:
    """The events that begin a ledger, and the checkpoint over them. A later policy starts by an upgrade in event 1."""
    said: list[Predicate] = [LedgerCreated(log_key=str(VerifierKey(origin, log.public)), policy=POLICY)]
    said += [LedgerUpgraded(policy=policy)] * (policy != POLICY)
    entries = []
    for index, predicate in enumerate(said):
        envelope = sign_event(predicate, subject=admin.id, origin=origin, key=admin, issued_at=now)
        event = open_event(envelope.payload, signature=envelope.signature, origin=origin)
        entries.append(Entry(encode_leaf(event, index, format_time(now)), envelope.payload))
    root = merkle.root_of(merkle.leaf_hash(entry.leaf) for entry in entries)
    return entries, sign_checkpoint(len(entries), root, origin=origin, key=log)


def load(
    database: Database,
    entries: Iterable[Unchecked],
    checkpoint: Checkpoint,
    log_key: VerifierKey,
    *,
    against: Sequence[EarlierProof] = (),
    progress: Callable[[int, int], None] = lambda done, total: None,
    observe: Callable[[Applied], None] = lambda applied: None,
    before_commit: Callable[[Session], object] = lambda session: None,
) -> LogReplay:
    """Audit the entries and store them, in one transaction: a log with any fault leaves nothing behind."""
    replay = LogReplay.spilling(log_key)
    with database.write(long=True) as session:
        if Log(session).exists():
            raise Conflict("ALREADY_INITIALISED", f"database {database.name}", "already holds a ledger")
        # The head goes in first, so that a second loader waits for it and then fails.
        session.insert(schema.head, [(1, 0, "", "", b"", 0, 0)])
        pairs = check_entries(entries, log_key.name, workers=workers_for(checkpoint.size))
        for applied in _store(session, replay, pairs, lambda checked: audited(replay, checked, checkpoint, against)):
            progress(replay.frontier.size, checkpoint.size)
            observe(applied)
        move_head(session, replay.frontier, checkpoint, replay.recorded_at)
        before_commit(session)
    database.scrub()
    return replay


def extend(
    database: Database, replay: LogReplay, entries: Iterable[Unchecked], checkpoint: Checkpoint, log_key: VerifierKey
) -> None:
    """Continue a `load` up to a later checkpoint. If this raises, `replay` cannot be used again.

    An entry may have been erased by a redaction beyond the checkpoint. It stays in `replay.unexplained` until then.
    """
    start = replay.frontier.size
    pairs = check_entries(entries, log_key.name, start=start, workers=workers_for(checkpoint.size - start))
    with database.write(long=True) as session:
        deque(_store(session, replay, pairs, lambda checked: map(replay.advance, checked)), maxlen=0)
        replay.require_root(checkpoint)
        move_head(session, replay.frontier, checkpoint, replay.recorded_at)


def follow(
    database: Database,
    log_key: VerifierKey,
    newest: Callable[[], Checkpoint],
    entries: Callable[[int, int], Iterable[Entry]],
    progress: Callable[[int, int], None] = lambda done, total: None,
    before_commit: Callable[[Session], object] = lambda session: None,
) -> None:
    """Audit and store what a live log has gained, in one transaction. The cost does not depend on the copy's size.

    `newest` gives a checkpoint that is proved to extend the copy's, and `entries` those from an index up to a size.
    """
    with database.write(long=True) as session:
        head, first_key = Log(session).head(lock=True), str(Log(session).stated_log_key())
        frontier = merkle.Frontier(head.size, merkle.split_hashes(head.frontier))
        replay = LogReplay(log_key, stored_state(session, first_key), frontier)
        replay.recorded_at = head.recorded_at

        def catch_up() -> None:
            checkpoint, start = newest(), frontier.size
            workers = workers_for(checkpoint.size - start)
            pairs = check_entries(entries(start, checkpoint.size), log_key.name, start=start, workers=workers)
            # Nothing is read ahead, so an upgrade to an unknown policy is met before the events that it allows.
            for first in pairs:
                part = chain([first], islice(pairs, _EVENTS_IN_MEMORY - 1))
                deque(_store(session, replay, part, lambda checked: map(replay.advance, checked)), maxlen=0)
                replay.state = stored_state(session, first_key)  # all that it had cached is in the tables now
                progress(frontier.size - head.size, checkpoint.size - head.size)
            replay.require_root(checkpoint)
            move_head(session, frontier, checkpoint, replay.recorded_at)

        catch_up()
        replay.await_redactions(catch_up)
        before_commit(session)


def _store(
    session: Session,
    replay: LogReplay,
    pairs: Iterable[tuple[Unchecked, Checked]],
    apply: Callable[[Iterator[Checked]], Iterator[Applied]],
) -> Iterator[Applied]:
    """Store each event as `apply` advances the replay over it."""
    ahead, behind = tee(pairs)
    tree, weight = PendingEvents(copy.deepcopy(replay.frontier)), 0
    rows: list[Row] = []
    for applied in apply(checked for _, checked in ahead):
        raw, event = next(behind)[0], applied.checked.event
        entry = decode_entry(raw, tree.size) if isinstance(raw, bytes) else raw
        tree.add(event.id, entry.leaf, entry.payload, erases=erased_by(event, applied.rows))
        rows += applied.rows + index_event(replay.state, event, applied.checked.index)
        weight += len(entry.leaf) + len(entry.payload or b"")
        if weight >= _FLUSH_BYTES:
            tree.store(session)
            insert_rows(session, rows)
            tree, rows, weight = PendingEvents(tree.frontier), [], 0
        yield applied
    tree.store(session)
    insert_rows(session, rows)
