"""What the rules may ask about the past.

One class serves the server, `rebuild`, `audit` and `verify`. In a replay it holds everything. In the server it
holds only what one transaction touches, and loads that on demand.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Generic, Protocol, TypeVar

import msgspec

from ledger.events.predicates import POLICY
from ledger.events.statement import Event
from projections import rows as r

K = TypeVar("K")
V = TypeVar("V")
R = TypeVar("R", bound=r.KeyedRow)
Found_co = TypeVar("Found_co", covariant=True)


class Rows(Protocol[Found_co]):
    def __len__(self) -> int: ...

    def __getitem__(self, place: int, /) -> Found_co: ...

    def __iter__(self) -> Iterator[Found_co]: ...


class Lookup(dict[K, V], Generic[K, V]):
    """A dict that asks `load`, if it is set, for a missing key. A key that does not exist gives `default`."""

    def __init__(self, default: V) -> None:
        self.default = default
        self.load: Callable[[set[K]], Mapping[K, V]] | None = None

    def __missing__(self, key: K) -> V:
        if self.load is None:
            return self.default
        self.prefetch([key])
        return self[key]

    def prefetch(self, keys: Iterable[K]) -> None:
        if self.load and (wanted := {key for key in keys if key not in self}):
            self.update(dict.fromkeys(wanted, self.default))
            self.update(self.load(wanted))

    def in_order(self: "Lookup[K, Found_co | None]") -> Rows[Found_co]:
        """Each key's newest value, in the order in which the keys came. Only a replay's state holds them all."""
        return list(filter(None, self.values()))


class EventRef(msgspec.Struct, frozen=True, gc=False):
    """The leaf fields of an earlier event. Only these survive an erasure, so a rule may use nothing else of it."""

    index: int
    type: str
    subject: str
    signer: str


class EventIndex(Protocol):
    def __getitem__(self, event_id: str, /) -> EventRef | None: ...

    def __setitem__(self, event_id: str, ref: EventRef, /) -> None: ...


class State:
    def __init__(
        self, log_key: str, events: EventIndex, load_charters: Callable[[], Iterable[r.CharterRow]] = tuple
    ) -> None:
        self.first_log_key, self._load_charters = log_key, load_charters
        self.events = events
        self.keys = Lookup[str, r.KeyRow | None](None)
        self.holders = Lookup[str, frozenset[str]](frozenset())  # unrevoked keys by role
        self.manifests = Lookup[str, r.ManifestRow | None](None)
        self.runs = Lookup[str, r.RunRow | None](None)
        self.latest = Lookup[str, r.HistoryRow | None](None)  # by run
        self.cohorts = Lookup[str, r.CohortRow | None](None)
        self.awaiting = Lookup[str, frozenset[str]](frozenset())  # cohorts by the workload that they lack
        self.reruns = Lookup[str, tuple[r.RerunRow, ...]](())  # by run, in the order requested
        self.answered = Lookup[str, Collection[str]](())  # runs by the runner that sent a result
        self.results = Lookup[str, bool](False)  # digests of rerun results
        self.marks = Lookup[int, tuple[str, ...]](())  # by the index of the marked event
        vars(self).update({shape.TABLE: Lookup(()) for shape in r.KEYED_ROWS})
        self.approvals, self.corrections = self.rows(r.ApprovalRow), self.rows(r.CorrectionRow)

    def rows(self, shape: type[R]) -> Lookup[str, tuple[R, ...]]:
        """The rows of one class by their `FOUND_BY` field, oldest first."""
        lookup: Lookup[str, tuple[R, ...]] = getattr(self, shape.TABLE)
        return lookup

    @cached_property
    def charters(self) -> list[r.CharterRow]:
        """Oldest first. A log that was never upgraded has none."""
        return list(self._load_charters())

    @property
    def charter(self) -> r.CharterRow:
        return self.charters[-1] if self.charters else r.CharterRow(0, POLICY, self.first_log_key, 1)

    @property
    def policy(self) -> str:
        return self.charter.policy

    @property
    def log_key(self) -> str:
        return self.charter.log_key

    @property
    def log_keys(self) -> dict[str, int]:
        """Each key that the log has had, oldest first, with the first size that it signed."""
        sizes = {self.charters[0].log_key if self.charters else self.first_log_key: 1}
        for row in self.charters:
            sizes.setdefault(row.log_key, row.log_index + 1)
        return sizes

    def stands(self, run: str) -> bool:
        latest = self.latest[run]
        return latest is not None and latest.stands

    def record(self, event: Event, index: int, rows: Iterable[r.Row]) -> None:
        """Take in an admitted event and the rows that the policy gave for it."""
        self.events[event.id] = EventRef(index, event.type, event.subject, event.signer)
        for row in rows:
            match row:
                case r.HistoryRow():
                    self.latest[row.run] = row
                case r.ManifestRow():
                    self.manifests[row.digest] = row
                case r.RunRow():
                    self.runs[row.digest] = row
                case r.CohortRow():
                    self._record_cohort(row)
                case r.KeyRow():
                    self._record_key(row)
                case r.RerunRow():
                    self._record_rerun(row)
                case r.MarkRow():
                    self.marks[row.target] += (row.mark,)
                case r.CharterRow():
                    self.charters.append(row)
                case r.KeyedRow():
                    self.rows(type(row))[getattr(row, row.FOUND_BY)] += (row,)

    def _record_cohort(self, row: r.CohortRow) -> None:
        if row.comparison_key is None and row.id not in self.awaiting[row.workload]:
            self.awaiting[row.workload] |= {row.id}
        self.cohorts[row.id] = row

    def _record_key(self, row: r.KeyRow) -> None:
        if row.role:
            others = self.holders[row.role] - {row.id}
            self.holders[row.role] = others | {row.id} if row.revoked_at is None else others
        self.keys[row.id] = row

    def _record_rerun(self, row: r.RerunRow) -> None:
        by_request = {rerun.request: rerun for rerun in self.reruns[row.run]}
        self.reruns[row.run] = tuple((by_request | {row.request: row}).values())
        if row.result:
            self.results[row.result] = True
            runs = self.answered[row.runner]
            self.answered[row.runner] = runs = runs if isinstance(runs, set) else set(runs)
            runs.add(row.run)
