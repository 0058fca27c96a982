"""`LedgerReader` reads the ledger as it stood at one log size. With it are the helpers that all queries share."""

import re
import threading
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence, Sized
from datetime import datetime
from functools import cached_property
from typing import Any, Final, TypeVar

import msgspec
import sqlalchemy as sa
from cachetools import LRUCache, cached
from msgspec.structs import replace

from keys.note import VerifierKey
from ledger.errors import Conflict, Invalid, NotFound, Tampering
from ledger.store.log import Log
from ledger.store.sql import Query, Record, Session, among, has_prefix
from ledger.times import now
from ledger.tlog.export import export_chunks
from projections.queries.indexer import Card, storable
from projections.rows import HistoryRow, RunRow
from projections.state import State
from projections.store import tables as t
from projections.store.projector import stored_state
from projections.views import Page

Answer = TypeVar("Answer", bound=Sized)
T = TypeVar("T")

_DIGEST_PREFIX = re.compile(r"(?:sha256:)?([0-9a-f]{8,64})")
_FULL_LENGTH: Final = len("sha256:") + 64
_KEPT_ITEMS: Final = 250_000  # about 40 MB of ranks
_OVERHEAD_ITEMS: Final = 10  # an entry and its key


class RankCache:
    """Keeps large cohorts' ranks and seals' outlines. Nothing expires, so a key must name all that they depend on."""

    def __init__(self) -> None:
        answers = LRUCache[Hashable, Any](_KEPT_ITEMS, lambda answer: min(len(answer) + _OVERHEAD_ITEMS, _KEPT_ITEMS))
        self._recall = cached(answers, lambda key, _: key, threading.Lock())(lambda _, compute: compute())

    def recall(self, key: Hashable, compute: Callable[[], Answer]) -> Answer:
        answer: Answer = self._recall(key, compute)
        return answer


class LedgerReader:
    def __init__(self, session: Session, log_key: str, rank_cache: RankCache, at: int | None = None) -> None:
        self.session: Final = session
        self.rank_cache: Final = rank_cache
        self.log: Final = Log(session)
        self.head: Final = self.log.head()
        if at is not None and not 1 <= at <= self.head.size:
            raise Invalid("BAD_LOG_SIZE", "at", f"must be a log size from 1 to {self.head.size}")
        self.size: Final[int] = self.head.size if at is None else at
        self._log_key, self._past = log_key, at is not None

    def at(self, size: int) -> "LedgerReader":
        """The same session, at another size."""
        return LedgerReader(self.session, self._log_key, self.rank_cache, size)

    @cached_property
    def state(self) -> State:
        return stored_state(self.session, self._log_key, self.size)

    @cached_property
    def log_keys(self) -> list[VerifierKey]:
        """Every key that the log has had, oldest first: at the head, whatever this reader's size."""
        state = self.state if self.size == self.head.size else stored_state(self.session, self._log_key, self.head.size)
        return list(map(VerifierKey.parse, state.log_keys))

    @property
    def log_key(self) -> VerifierKey:
        return self.log_keys[-1]

    def export(self, checkpoint: str | None = None) -> Iterator[bytes]:
        """The whole log. This reader must be at the head, and in a snapshot."""
        return export_chunks(
            checkpoint or self.head.checkpoint, self.log.pages(self.size), rekeyed=len(self.log_keys) > 1
        )

    @cached_property
    def moment(self) -> datetime:
        """The time that decides expiry: now, or for a past size the time of its last event, which never changes."""
        if self._past:
            return datetime.fromisoformat(self.log.recorded_at(self.size - 1))
        return self.last_moment

    @property
    def last_moment(self) -> datetime:
        """The last time at which the log had this size."""
        if self.size < self.head.size:
            return datetime.fromisoformat(self.log.recorded_at(self.size))
        return max(now(), datetime.fromisoformat(self.head.recorded_at))

    def select(self, query: sa.Executable) -> list[Record]:
        """The query may use `tables.SIZE`."""
        return self.session.select(query, size=self.size)

    def select_page(self, query: sa.Select[Any], index: sa.Column[int], limit: int, start: int) -> list[Record]:
        """Up to `limit + 1` rows in the order of a log index, from `start` on."""
        return self.select(query.where(index >= start, index < t.SIZE).order_by(index).limit(limit + 1))

    def run_digest(self, name: str) -> str:
        """Complete a digest's prefix. A whole digest is returned unchecked."""
        prefix = digest_prefix(name)
        if len(prefix) == _FULL_LENGTH:
            return prefix
        return str(only(self._starting(t.runs, prefix), "run", name)[0])

    def run(self, name: str) -> RunRow:
        run = self.state.runs[self.run_digest(name)]
        if run is None:
            raise self.unknown_run(name)
        return run

    def latest(self, run: str) -> HistoryRow:
        latest = self.state.latest[run]
        if latest is None:
            raise damaged(f"run {run}")
        return latest

    def role_at(self, signer: str, index: int) -> str:
        """The role in which a key signed an event. Event 0 grants its own signer."""
        key = self.state.keys[signer]
        held = key is not None and key.granted_at is not None and key.granted_at <= index
        return key.role if key and key.role and held else "community"

    def manifest_index(self, name: str) -> int:
        rows = self._starting(t.manifests, digest_prefix(name))
        return int(only(rows, "manifest", name)[1])

    def event_index(self, name: str) -> int:
        """An event by its id, a prefix of that, or its index."""
        if re.fullmatch(r"[0-9]{1,7}", name):
            return only([int(name)] * (int(name) < self.size), "event", name)
        matches = [index for _, index in self.log.ids_starting(digest_prefix(name)) if index < self.size]
        return only(matches, "event", name)

    def unknown_run(self, name: str) -> NotFound:
        return NotFound("UNKNOWN_RUN", name, f"is not a run in this ledger{f' at size {self.size}' * self._past}")

    def _starting(self, table: sa.Table, prefix: str) -> list[Record]:
        """Up to two digests with their indexes: enough to tell a unique prefix from an ambiguous one."""
        query = sa.select(table.c.digest, table.c.log_index).where(has_prefix(table.c.digest, prefix))
        return self.select(query.where(table.c.log_index < t.SIZE).limit(2))


def digest_prefix(name: str) -> str:
    digits = _DIGEST_PREFIX.fullmatch(name.lower())
    if digits is None:
        raise Invalid("BAD_DIGEST", storable(name[:80]), "must be a digest, or its first 8 or more hex digits")
    return "sha256:" + digits[1]


def digests_starting(reader: LedgerReader, prefix: str, columns: Sequence[sa.Column[str]]) -> list[str]:
    """The least and the greatest value with the prefix in each column: enough to tell whether it is unique."""
    ends = (
        sa.select(column)
        .where(has_prefix(column, prefix), column.table.c.log_index < t.SIZE)
        .order_by(order)
        .limit(1)
        .scalar_subquery()
        for column in columns
        for order in (column, column.desc())
    )
    return list(set(filter(None, reader.select(sa.select(*ends))[0])))


def only(matches: Sequence[T], what: str, name: str) -> T:
    if not matches:
        raise NotFound(f"UNKNOWN_{what.upper()}", name, f"matches no {what} in this ledger")
    if len(matches) > 1:
        raise Conflict("AMBIGUOUS_PREFIX", name, f"fits more than one {what}; give more digits")
    return matches[0]


def damaged(what: str) -> Tampering:
    return Tampering("PROJECTION_DAMAGED", what, "has lost projection rows; the operator must run `kiledger rebuild`")


def cursor_numbers(cursor: str, count: int) -> list[int]:
    parts = cursor.split(".")
    if len(parts) != count or not all(re.fullmatch(r"[0-9]{1,15}", part) for part in parts):
        raise bad_cursor()
    return [int(part) for part in parts]


def bad_cursor() -> Invalid:
    return Invalid("BAD_CURSOR", "cursor", "must be the `next` of an earlier page")


def start_of(cursor: str | None) -> int:
    """Most lists run in log order, and their cursor is the index to go on from."""
    return cursor_numbers(cursor, 1)[0] if cursor else 0


def paged(indexes: Sequence[int], limit: int, build: Callable[[Sequence[int]], list[T]]) -> Page[T]:
    """A page from up to `limit + 1` indexes. The extra one only shows that there is more."""
    return Page(build(indexes[:limit]), str(indexes[limit]) if len(indexes) > limit else None)


_l = t.listings.c
_names = sa.select(t.labels.c.names).where(t.newest_row(t.labels, "digest", _l.digest)).correlate_except(t.labels)
# The columns that `read_card` takes, for a query on `listings`.
CARD: Final = (_l.card, _names.scalar_subquery())
_CARDS = Query(sa.select(_l.digest, *CARD).where(among(_l.digest, "digests"), _l.log_index < t.SIZE))
_decode_card = msgspec.json.Decoder(Card).decode


def read_card(stored: str, names: str | None) -> Card:
    if names is None:
        raise damaged("table labels")
    card, (name, title) = _decode_card(stored), msgspec.json.decode(names)
    return replace(card, identity=replace(card.identity, name=name, title=title))


def cards_of(reader: LedgerReader, digests: Collection[str]) -> dict[str, Card]:
    """Each run's card, with its newest name and title. Digests of other things are left out."""
    rows = reader.session.rows(_CARDS, digests=list(digests), size=reader.size)
    return {digest: read_card(*card) for digest, *card in rows}
