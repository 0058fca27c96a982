"""Comparing the projection tables with the log, and repairing them.

Nothing stored is trusted: signatures, hashes and rules are all checked as in an audit. Only the projections
can be repaired. Damage to the log itself stops the work and is named.
"""

from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import ExitStack, closing
from typing import Any, Final

import msgspec
import sqlalchemy as sa
from msgspec.structs import astuple

from keys.note import VerifierKey
from ledger.errors import Tampering, at_event
from ledger.store import revisions, schema
from ledger.store.database import Database
from ledger.store.log import Head, Log
from ledger.store.sql import Record, Session
from ledger.tlog.checkpoint import open_checkpoint
from ledger.tlog.export import Entry
from projections.index_rows import INDEX_ROWS
from projections.queries.indexer import index_event
from projections.rows import Row
from projections.rules.policy import StateHasher, in_force
from projections.rules.ranking import replayed_root
from projections.store.projector import insert_rows, stored_state
from projections.store.tables import TABLES, seal_signatures, seals
from projections.verify.audit import check_entries, workers_for
from projections.verify.replay import Applied, LogReplay

MAX_NAMED: Final = 10_000
_FLUSH_ROWS: Final = 5000

_STORED = {shape: sa.select(table).order_by(table.c.log_index, table.c[shape.KEY]) for shape, table in TABLES.items()}
_e = schema.events.c
_STORED_EVENTS = sa.select(_e.log_index, _e.id, _e.hashes).order_by(_e.log_index)
_COUNT_REBUILD = sa.update(schema.head).values(rebuilds=schema.head.c.rebuilds + 1)
# Seals that no auditor signed may have been made from the damaged rows. The node makes new ones.
_DROP_UNAUDITED_SEALS = sa.delete(seals).where(seals.c.size.not_in(sa.select(seal_signatures.c.size)))

Progress = Callable[[int, int], None]  # events done, and their total


class Difference(msgspec.Struct, frozen=True):
    table: str
    index: int
    # The run, cohort, key or manifest that the row is about.
    about: str
    problem: str


class RebuildReport(msgspec.Struct, rename="camel"):
    size: int = 0
    root: bytes = b""
    state_digest: str = ""
    # The same hash, taken over the tables as they were found.
    stored_state_digest: str = ""
    differing: int = 0
    differences: list[Difference] = []
    tables: list[str] = []
    repaired: bool = False
    results_root: bytes = b""

    def take_totals(self, replay: LogReplay) -> None:
        self.size, self.root, self.state_digest = replay.frontier.size, replay.frontier.root(), replay.state_digest()
        self.results_root = replayed_root(replay.state)

    def note(self, shape: type[Row], record: Record, problem: str) -> None:
        self.differing += 1
        if shape.TABLE not in self.tables:
            self.tables.append(shape.TABLE)
        if len(self.differences) < MAX_NAMED:
            fields = dict(zip(shape.__struct_fields__, record, strict=True))
            about = next((fields[name] for name in ("run", "digest", "id", "term", "signer") if name in fields), "")
            self.differences.append(Difference(shape.TABLE, record[0], about, problem))


def check(database: Database, log_key: VerifierKey, progress: Progress = lambda done, total: None) -> RebuildReport:
    """Name each row that differs from the log. Reads one snapshot, takes no lock and writes nothing."""
    report, stored_state, replay = RebuildReport(), StateHasher(), LogReplay.spilling(log_key)
    present = _present_tables(database)
    with database.snapshot() as session, ExitStack() as streams:
        stored = {shape: streams.enter_context(closing(session.stream(_STORED[shape]))) for shape in present}
        tables = {shape: _Comparison(shape, stored.get(shape, iter(())), report, stored_state) for shape in TABLES}
        for rows in streams.enter_context(closing(_replayed(session, Log(session).head(), replay, progress))):
            for row in rows:
                tables[type(row)].expect(astuple(row))
        for table in tables.values():
            table.finish()
    report.tables += [shape.TABLE for shape in TABLES if shape not in present and shape.TABLE not in report.tables]
    report.take_totals(replay)
    report.stored_state_digest = stored_state.digest(report.size, in_force(replay.state))
    return report


def rebuild(database: Database, log_key: VerifierKey, progress: Progress = lambda done, total: None) -> RebuildReport:
    """Rewrite the tables that differ, in one transaction. Readers see the old rows until it commits."""
    report = check(database, log_key, progress)
    if not report.tables:
        return report
    damaged = {shape for shape in TABLES if shape.TABLE in report.tables}
    missing = damaged - set(_present_tables(database))
    replay = LogReplay.spilling(log_key)
    with database.write(long=True) as session:
        head = Log(session).head(lock=True)
        for shape in missing:
            session.execute(sa.schema.CreateTable(TABLES[shape]))
            for index in TABLES[shape].indexes:
                session.execute(sa.schema.CreateIndex(index))
        _refill(session, damaged, head, replay, progress)
        session.execute(_DROP_UNAUDITED_SEALS)
        session.execute(_COUNT_REBUILD)
    report.take_totals(replay)
    report.repaired = True
    return report


def migrate(database: Database, progress: Progress = lambda done, total: None) -> str | None:
    """Bring the schema and the look-up tables up to date, in one transaction. Returns the revision that it had."""

    def reindex(session: Session) -> None:
        if (log := Log(session)).exists():
            head, log_key = log.head(lock=True), stored_state(session, str(log.stated_log_key())).log_key
            _refill(session, INDEX_ROWS, head, LogReplay.spilling(VerifierKey.parse(log_key)), progress)

    return revisions.migrate(database, reindex)


def _refill(session: Session, shapes: Collection[type[Row]], head: Head, replay: LogReplay, progress: Progress) -> None:
    for shape in shapes:
        session.execute(sa.delete(TABLES[shape]))  # TRUNCATE would show readers an empty table
    pending: list[Row] = []
    with closing(_replayed(session, head, replay, progress)) as replayed:
        for rows in replayed:
            pending += (row for row in rows if type(row) in shapes)
            if len(pending) >= _FLUSH_ROWS:
                insert_rows(session, pending)
                pending.clear()
    insert_rows(session, pending)


def _present_tables(database: Database) -> Collection[type[Row]]:
    names = database.table_names()
    return [shape for shape in TABLES if shape.TABLE in names]


def _replayed(session: Session, head: Head, replay: LogReplay, progress: Progress) -> Generator[list[Row], None, None]:
    """The rows that each event gives, those for look-ups included."""
    checkpoint = open_checkpoint(head.checkpoint, replay.log_key, "the stored checkpoint")
    entries: Iterator[Entry] = (entry for page in Log(session).pages(checkpoint.size) for entry in page)
    checked = (each for _, each in check_entries(entries, replay.log_key.name, workers=workers_for(checkpoint.size)))
    with closing(session.stream(_STORED_EVENTS)) as stored:
        for applied in replay.run(checked, checkpoint):
            _require_stored(applied, next(stored))
            progress(applied.checked.index + 1, checkpoint.size)
            yield applied.rows + index_event(replay.state, applied.checked.event, applied.checked.index)
        if beyond := next(stored, None):
            raise Tampering("UNSIGNED_EVENT", at_event(beyond[0]), "is stored, but lies beyond the signed checkpoint")
    signed = (checkpoint.size, b"".join(replay.frontier.hashes), replay.recorded_at)
    if (head.size, head.frontier, head.recorded_at) != signed:
        raise Tampering("BAD_FRONTIER", "table head", "its size, frontier or time is not that of the signed log")


def _require_stored(applied: Applied, stored: Record) -> None:
    index, event_id, hashes = stored
    if hashes != b"".join(applied.hashes):
        why = "a tree hash stored with it is not the one that the leaves give"
        raise Tampering("STORED_HASH_WRONG", at_event(index), why)
    if event_id != applied.checked.event.id:
        raise Tampering("STORED_HASH_WRONG", at_event(index), "is stored under another id than its leaf's")


class _Comparison:
    """Merges one table's stored rows with the rows that the log gives. Both come in (index, key) order."""

    def __init__(self, shape: type[Row], stored: Iterator[Record], report: RebuildReport, hasher: StateHasher) -> None:
        self._shape, self._stored, self._report, self._hasher = shape, stored, report, hasher
        self._key = shape.__struct_fields__.index(shape.KEY)
        self._next: Record | None = None
        self._take()

    def expect(self, wanted: Record) -> None:
        if self._next == wanted:
            self._take()
            return
        while self._next and self._order(self._next) < self._order(wanted):
            self._note_extra(self._next)
        if self._next is None or self._order(self._next) != self._order(wanted):
            self._report.note(self._shape, wanted, "is missing")
            return
        fields = zip(self._shape.__struct_fields__, self._next, wanted, strict=True)
        if wrong := [
            f"{name} is {found!r}, but the log gives {right!r}" for name, found, right in fields if found != right
        ]:
            self._report.note(self._shape, wanted, "; ".join(wrong))
        self._take()

    def finish(self) -> None:
        while self._next:
            self._note_extra(self._next)

    def _note_extra(self, record: Record) -> None:
        self._report.note(self._shape, record, "has no cause in the log")
        self._take()

    def _order(self, record: Record) -> tuple[Any, Any]:
        return record[0], record[self._key]

    def _take(self) -> None:
        self._next = next(self._stored, None)
        if self._next and self._shape not in INDEX_ROWS:
            try:
                self._hasher.add([self._shape(*self._next)])
            except ValueError:  # a value that JSON lacks; the row is reported as different anyway
                return
