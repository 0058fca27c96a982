"""Replays an untrusted log with the same rules that admitted its events."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import Final

import msgspec

from keys.errors import FormatError
from keys.note import VerifierKey
from ledger.errors import NeedsUpgrade, Refusal, Tampering, at_event
from ledger.events.predicates import LedgerCreated
from ledger.events.statement import Event, open_entry
from ledger.tlog import merkle
from ledger.tlog.checkpoint import Checkpoint
from ledger.tlog.export import Entry
from ledger.tlog.leaf import decode_leaf
from projections.rows import Row
from projections.rules import policy
from projections.rules.keyring import UNSUPPORTED_POLICY
from projections.rules.policy import StateHasher
from projections.rules.step import Outline
from projections.state import EventRef, State
from projections.verify.spilling import Spilling, spilling_state


class Checked(msgspec.Struct, gc=False):
    """An entry whose leaf, payload and signature agree."""

    index: int
    recorded_at: str
    leaf_hash: bytes
    event: Event
    # Set if an ingestion's event was stripped of its manifest.
    outline: Outline | None = None


def check_entry(entry: Entry, origin: str, position: int) -> Checked:
    """The costly part of a replay. It needs no state, so it can run on every core."""
    leaf = decode_leaf(entry.leaf, at_event(position))
    if leaf.index != position:
        raise Tampering("WRONG_INDEX", at_event(position), f"is missing: in its place stands event {leaf.index}")
    return Checked(leaf.index, leaf.recorded_at, merkle.leaf_hash(entry.leaf), open_entry(leaf, entry.payload, origin))


class Replay:
    """Applies events in log order. They need not be all of the log: a dossier holds only some."""

    def __init__(self, state: State) -> None:
        self.state = state
        self.recorded_at = ""
        self.erased = 0
        # Events whose payload is missing and whose redaction has not come yet.
        self.unexplained: set[int] = set()

    def apply(self, checked: Checked) -> list[Row]:
        event, index = checked.event, checked.index
        if checked.recorded_at < self.recorded_at:
            why = f"is recorded at {checked.recorded_at}, before the event ahead of it at {self.recorded_at}"
            raise Tampering("TIME_REVERSED", at_event(index), why)
        if earlier := self.state.events[event.id]:
            raise Tampering("REPEATED_EVENT", at_event(index), f"repeats event {earlier.index}")
        if index == 0 and isinstance(event.predicate, LedgerCreated):
            # The pinned key may be a later one. `require_log_key` checks the log against it.
            self.state.first_log_key = _first_log_key(event.predicate)
        try:
            rows = policy.decide(self.state, event, index, datetime.fromisoformat(checked.recorded_at), checked.outline)
        except Refusal as refusal:
            if refusal.code == UNSUPPORTED_POLICY:
                raise NeedsUpgrade("UPGRADE_REQUIRED", at_event(index), refusal.why) from None
            why = f"this {event.type} should have been refused: {refusal.where}: {refusal.why}"
            raise Tampering(refusal.code, at_event(index), why) from None
        self.state.record(event, index, rows)
        self.recorded_at = checked.recorded_at
        if event.issued_at is None:
            self.erased += 1
            self.unexplained.add(index)
        elif (erased := policy.erased_by(event, rows)) is not None:
            self.unexplained.discard(erased)
        return rows

    def require_log_key(self, pinned: VerifierKey) -> None:
        """The key that signs a checkpoint must be in force after the events under it."""
        sizes, in_force = self.state.log_keys, self.state.log_key
        if in_force != str(pinned):
            what = "was replaced" if str(pinned) in sizes else "is not this log's key"
            why = f"puts the log key {in_force} in force, but the checkpoint is signed by {pinned}, which {what}"
            raise Tampering("WRONG_LOG_KEY", at_event(sizes[in_force] - 1), why)

    def await_redactions(self, catch_up: Callable[[], object]) -> None:
        """In a live log, the redaction of a missing payload may be newer than the checkpoint. Read on to find it."""
        while waiting := set(self.unexplained):
            catch_up()
            if waiting & self.unexplained:
                self.unexplained &= waiting
                self.require_erasures_explained()

    def require_erasures_explained(self) -> None:
        if self.unexplained:
            why = "its payload is missing, and no later content.redacted names it"
            raise Tampering("ERASED_WITHOUT_REDACTION", at_event(min(self.unexplained)), why)


def _first_log_key(created: LedgerCreated) -> str:
    with suppress(FormatError):
        if (key := VerifierKey.parse(created.log_key)).name == created.origin:
            return str(key)
    raise Tampering("WRONG_LOG_KEY", at_event(0), f"names no verifier key of {created.origin}")


class Applied(msgspec.Struct, gc=False):
    checked: Checked
    rows: list[Row]
    # The tree nodes that the leaf completed.
    hashes: list[bytes]


class LogReplay(Replay):
    """A replay of every event, which also regrows the tree. It starts at event 0, or goes on from a stored copy."""

    def __init__(
        self, log_key: VerifierKey, state: State | None = None, frontier: merkle.Frontier | None = None
    ) -> None:
        super().__init__(state or State(str(log_key), PackedEventIndex()))
        self.log_key: Final = log_key
        self.frontier: Final = frontier or merkle.Frontier()
        self.types: Final = Counter[str]()
        self._hasher = StateHasher()

    @classmethod
    def spilling(cls, log_key: VerifierKey) -> "LogReplay":
        """For a log of any length. Its state keeps older rows on disk, so its tables cannot be walked as dicts."""
        return cls(log_key, spilling_state(str(log_key)))

    def advance(self, checked: Checked) -> Applied:
        rows = self.apply(checked)
        self._hasher.add(rows)
        self.types[checked.event.type] += 1
        return Applied(checked, rows, self.frontier.append(checked.leaf_hash))

    def run(self, entries: Iterable[Checked], checkpoint: Checkpoint) -> Iterator[Applied]:
        """Replay up to a checkpoint. Nothing yielded is proved until the iterator ends."""
        for checked in entries:
            if checked.index >= checkpoint.size:
                why = f"lies beyond the checkpoint, which signs {checkpoint.size} events"
                raise Tampering("UNSIGNED_EVENT", at_event(checked.index), why)
            yield self.advance(checked)
        self.require_root(checkpoint)
        self.require_erasures_explained()

    def require_root(self, checkpoint: Checkpoint) -> None:
        size = self.frontier.size
        if size < max(1, checkpoint.size):
            why = f"is missing, and so is every later event: the checkpoint signs {checkpoint.size} events"
            raise Tampering("TRUNCATED", at_event(size), why)
        if self.frontier.root() != checkpoint.root:
            why = f"the {size} leaves do not give the signed root, so one was changed after signing"
            raise Tampering("ROOT_MISMATCH", "checkpoint", why)
        self.require_log_key(self.log_key)

    def state_digest(self) -> str:
        return self._hasher.digest(self.frontier.size, policy.in_force(self.state))


class PackedEventIndex(Spilling[EventRef]):
    """Each event's leaf fields by id."""

    def __init__(self) -> None:
        super().__init__(EventRef)
