"""Reading the stored log, and keeping the newest checkpoint that enough witnesses cosigned."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Final

import msgspec
import sqlalchemy as sa

from keys.errors import FormatError
from keys.note import VerifierKey, key_named_in
from ledger.errors import NotFound, Refusal, Tampering, at_event
from ledger.events.predicates import LedgerCreated
from ledger.events.statement import read_predicate
from ledger.limits import MIB
from ledger.store.schema import events, head, witnessed
from ledger.store.sql import Query, Record, Session, among, has_prefix
from ledger.times import is_ahead, now
from ledger.tlog import merkle, tiles
from ledger.tlog.export import Entry
from ledger.tlog.leaf import Leaf, decode_leaf
from ledger.tlog.receipt import Receipt, format_proof

PAGE_BYTES: Final = 8 * MIB

_e, _w = events.c, witnessed.c
_in_range = sa.and_(_e.log_index >= sa.bindparam("start"), _e.log_index < sa.bindparam("end"))
_select_head = sa.select(head.c.size, head.c.recorded_at, head.c.checkpoint, head.c.frontier, head.c.rebuilds)
_HEAD = Query(_select_head.where(head.c.id == 1))
_LOCK_HEAD = Query(_select_head.where(head.c.id == 1).with_for_update())
_HASHES = Query(sa.select(_e.log_index, _e.hashes).where(among(_e.log_index, "indexes")))
_HASH_RANGE = Query(sa.select(_e.hashes).where(_in_range).order_by(_e.log_index))
_LEAF_RANGE = Query(sa.select(_e.leaf).where(_in_range).order_by(_e.log_index))
_LENGTH_RANGE = Query(sa.select(sa.func.length(_e.payload)).where(_in_range).order_by(_e.log_index))
_LENGTHS = Query(sa.select(_e.log_index, sa.func.length(_e.payload)).where(among(_e.log_index, "indexes")))
_ENTRY_RANGE = Query(sa.select(_e.leaf, _e.payload).where(_in_range).order_by(_e.log_index))
_ENTRIES = Query(sa.select(_e.log_index, _e.leaf, _e.payload).where(among(_e.log_index, "indexes")))
_LEAVES = Query(sa.select(_e.log_index, _e.leaf).where(among(_e.log_index, "indexes")))
_LEAVES_BY_ID = Query(sa.select(_e.id, _e.log_index, _e.leaf).where(among(_e.id, "ids")))


class Head(msgspec.Struct, frozen=True):
    """The head row as stored, not yet checked."""

    size: int
    recorded_at: str
    checkpoint: str
    frontier: bytes
    rebuilds: int


class WitnessedHead(msgspec.Struct, frozen=True):
    size: int
    # POSIX seconds.
    cosigned_at: int
    # With the cosignatures.
    checkpoint: str


class Log:
    def __init__(self, session: Session) -> None:
        self.session: Final = session

    def head(self, *, lock: bool = False) -> Head:
        row = self.session.first(_LOCK_HEAD if lock else _HEAD)
        if row is None:
            raise Tampering("MISSING_HEAD", "table head", "has lost its row")
        return Head(*row)

    def exists(self) -> bool:
        return bool(self.session.first(_HEAD) or self.stored_hashes(0, 1))

    def stated_log_key(self) -> VerifierKey:
        """The verifier key that event 0 names."""
        try:
            created = read_predicate(self.entries([0])[0].payload or b"")
            if isinstance(created, LedgerCreated):
                return VerifierKey.parse(created.log_key)
        except (Refusal, FormatError, LookupError, TypeError):
            pass
        raise Tampering("BAD_GENESIS", at_event(0), "is not a readable ledger.created event")

    def nodes(self, wanted: Collection[merkle.Node]) -> dict[merkle.Node, bytes]:
        """A `merkle.NodeReader` over the database."""
        if not wanted:
            return {}
        holders, width = list(map(merkle.last_leaf, wanted)), merkle.HASH_BYTES
        stored = dict(self.session.rows(_HASHES, indexes=holders))
        try:
            return {
                node: stored[holder][node[0] * width : node[0] * width + width]
                for node, holder in zip(wanted, holders, strict=True)
            }
        except KeyError as missing:
            raise _missing(missing.args[0]) from None

    def stored_hashes(self, start: int, end: int) -> list[bytes]:
        return [hashes for (hashes,) in self.session.rows(_HASH_RANGE, start=start, end=end)]

    def entries(self, indexes: Collection[int]) -> dict[int, Entry]:
        rows = self.session.rows(_ENTRIES, indexes=list(indexes))
        return {index: Entry(leaf, payload) for index, leaf, payload in _all_of(indexes, rows)}

    def leaves(self, indexes: Collection[int]) -> dict[int, Leaf]:
        rows = self.session.rows(_LEAVES, indexes=list(indexes))
        return {index: decode_leaf(leaf, at_event(index)) for index, leaf in _all_of(indexes, rows)}

    def page(self, start: int, end: int) -> list[Entry]:
        """Entries from `start` towards `end`, stopping early once they fill `PAGE_BYTES`."""
        lengths = self.session.rows(_LENGTH_RANGE, start=start, end=end)
        if len(lengths) < end - start:
            self.leaves(range(start, end))  # names the first one missing
        count = _count_fitting(length for (length,) in lengths)
        return [Entry(*row) for row in self.session.rows(_ENTRY_RANGE, start=start, end=start + count)]

    def fitting(self, indexes: Sequence[int]) -> Sequence[int]:
        """The first of these, as far as the one whose payload fills `PAGE_BYTES`."""
        lengths = dict(self.session.rows(_LENGTHS, indexes=list(indexes)))
        return indexes[: _count_fitting(lengths.get(index) for index in indexes)]

    def pages(self, size: int, start: int = 0) -> Iterator[list[Entry]]:
        while start < size:
            page = self.page(start, min(size, start + 1000))
            start += len(page)
            yield page

    def leaves_by_id(self, ids: Collection[str]) -> dict[str, tuple[int, bytes]]:
        return {id: (index, leaf) for id, index, leaf in self.session.rows(_LEAVES_BY_ID, ids=list(ids))}

    def ids_starting(self, prefix: str) -> list[tuple[str, int]]:
        """Up to two event ids with their indexes: enough to tell a unique prefix from an ambiguous one."""
        return self.session.select(sa.select(_e.id, _e.log_index).where(has_prefix(_e.id, prefix)).limit(2))

    def receipt(self, index: int, leaf: bytes, *, size: int, checkpoint: str) -> Receipt:
        proof = merkle.prove_inclusion(index, size, self.nodes)
        return Receipt(decode_leaf(leaf).event, index, leaf, format_proof(index, proof, checkpoint))

    def tile(self, tile: tiles.Tile, size: int) -> bytes:
        if not tile.exists_at(size):
            raise NotFound("UNKNOWN_TILE", tile.path, f"is beyond the log, which has {size} events")
        if tile.level is not None:
            return tiles.hash_tile(tile, self.nodes)
        rows = self.session.rows(_LEAF_RANGE, start=tile.positions.start, end=tile.positions.stop)
        if len(rows) < tile.width:
            self.leaves(tile.positions)  # names the first one missing
        return tiles.pack_bundle(leaf for (leaf,) in rows)

    def root_at(self, size: int) -> bytes:
        return merkle.hash_spans([(0, size)], self.nodes)[0]

    def recorded_at(self, index: int) -> str:
        return self.leaves([index])[index].recorded_at

    def size_at(self, moment: str, size: int) -> int:
        """How many of the first `size` events were recorded by `moment`. Times never decrease."""
        return bisect_right(range(size), moment, key=self.recorded_at)


def witnessed_head(session: Session) -> WitnessedHead | None:
    rows = session.select(sa.select(_w.size, _w.cosigned_at, _w.checkpoint).where(_w.id == 1))
    head = WitnessedHead(*rows[0]) if rows else None
    return None if head is None or is_ahead(head.cosigned_at, now()) else head  # release 1.1 stored any date


def head_covering(session: Session, size: int, log_key: VerifierKey) -> WitnessedHead:
    """The witnessed checkpoint, if the current log key signed it and it covers at least `size` events."""
    head = witnessed_head(session)
    if head is None or not key_named_in(head.checkpoint, [log_key]):
        why = "has no checkpoint under its present key that a quorum of witnesses cosigned"
        raise NotFound("NOT_WITNESSED", "this log", why)
    if head.size < size:
        raise NotFound("NOT_WITNESSED", "this log", f"is witnessed up to size {head.size}, not {size}; try again soon")
    return head


def keep_witnessed(session: Session, head: WitnessedHead) -> None:
    """Store the witnessed checkpoint, unless another node has stored a larger one."""
    values = msgspec.structs.asdict(head)
    insert = session.insert_into(witnessed).values(id=1, **values)
    session.execute(insert.on_conflict_do_update(index_elements=["id"], set_=values, where=_w.size <= head.size))


def _count_fitting(lengths: Iterable[int | None]) -> int:
    totals = list(accumulate(length or 0 for length in lengths))
    return min(bisect_left(totals, PAGE_BYTES) + 1, len(totals))


def _all_of(indexes: Collection[int], rows: list[Record]) -> list[Record]:
    if missing := set(indexes) - {row[0] for row in rows}:
        raise _missing(min(missing))
    return rows


def _missing(index: int) -> Tampering:
    return Tampering("MISSING_EVENT", at_event(index), "is under the signed checkpoint, but not in the database")
