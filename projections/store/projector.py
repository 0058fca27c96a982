"""Loads the state from the database as the rules ask for it, and stores the rows that they give."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from itertools import starmap
from typing import Any, TypeVar

import sqlalchemy as sa
from msgspec.structs import astuple

from ledger.errors import Forbidden
from ledger.events.predicates import LedgerRekeyed, ManifestIngested
from ledger.events.statement import Event
from ledger.manifests.benchmarks import BenchmarkRun
from ledger.manifests.comparison import cohort_id, cohort_terms
from ledger.manifests.manifest import RUN_KINDS, WORKLOAD_KINDS, named_digests
from ledger.store.log import Log
from ledger.store.sql import Query, Record, Session, among, each_of
from ledger.tlog.leaf import decode_leaf
from projections import rows as r
from projections.rules import policy
from projections.rules.step import Step
from projections.state import EventRef, Lookup, State
from projections.store import tables as t

R = TypeVar("R", bound=r.Row)
# Gives the look-up rows of an admitted event at its index.
Indexer = Callable[[State, Event, int], list[r.Row]]


def _latest(table: sa.Table, key: str) -> Query:
    wanted = each_of("keys")
    return Query(sa.select(table).select_from(wanted).join(table, t.newest_row(table, key, wanted.c.value)))


def _so_far(table: sa.Table) -> sa.ColumnElement[bool]:
    return table.c.log_index < t.SIZE


def _pairs(key: sa.Column[Any], value: sa.Column[Any], *conditions: sa.ColumnElement[bool]) -> Query:
    return Query(sa.select(key, value).where(among(key, "keys"), _so_far(key.table), *conditions))


def _in_order(key: sa.Column[Any]) -> Query:
    return Query(sa.select(key.table).where(among(key, "keys"), _so_far(key.table)).order_by(key.table.c.log_index))


_KEYS = _latest(t.keys, "id")
_LATEST = _latest(t.history, "run")
_COHORTS = _latest(t.cohorts, "id")
_MANIFESTS = Query(sa.select(t.manifests).where(among(t.manifests.c.digest, "keys"), _so_far(t.manifests)))
_RUNS = Query(sa.select(t.runs).where(among(t.runs.c.digest, "keys"), _so_far(t.runs)))
_RERUNS = Query(
    sa.select(t.reruns)
    .where(among(t.reruns.c.run, "keys"), t.is_newest(t.reruns, "requested_at"))
    .order_by(t.reruns.c.requested_at)
)
_CHARTERS = Query(sa.select(t.charters).where(_so_far(t.charters)).order_by(t.charters.c.log_index))
_KEYED = {shape: _in_order(t.TABLES[shape].c[shape.FOUND_BY]) for shape in r.KEYED_ROWS}
_HOLDERS = _pairs(t.keys.c.role, t.keys.c.id, t.is_newest(t.keys, "id"), t.keys.c.revoked_at.is_(None))
_AWAITING = _pairs(t.cohorts.c.workload, t.cohorts.c.id, t.cohorts.c.comparison_key.is_(None))
_ANSWERED = _pairs(t.reruns.c.runner, t.reruns.c.run, t.reruns.c.result.is_not(None))
_RESULTS = _pairs(t.reruns.c.result, t.reruns.c.run)
_MARKS = _pairs(t.marks.c.target, t.marks.c.mark)


def stored_state(session: Session, log_key: str, size: int = t.PRESENT) -> State:
    """The state at a log size, loaded as it is asked for."""

    def rows(query: Query, keys: set[Any]) -> list[Record]:
        return session.rows(query, keys=keys, size=size)

    def by(field: str, shape: type[R], query: Query) -> Callable[[set[str]], dict[str, R]]:
        position = shape.__struct_fields__.index(field)
        return lambda keys: {record[position]: shape(*record) for record in rows(query, keys)}

    def refs(ids: set[str]) -> dict[str, EventRef]:
        leaves = (decode_leaf(leaf) for index, leaf in Log(session).leaves_by_id(ids).values() if index < size)
        return {leaf.event: EventRef(leaf.index, leaf.type, leaf.subject, leaf.signer) for leaf in leaves}

    def all_by(field: str, shape: type[R], query: Query) -> Callable[[set[str]], dict[str, tuple[R, ...]]]:
        position = shape.__struct_fields__.index(field)
        return lambda keys: _grouped(((record[position], shape(*record)) for record in rows(query, keys)), tuple)

    events = Lookup[str, EventRef | None](None)
    events.load = refs
    state = State(log_key, events, lambda: starmap(r.CharterRow, session.rows(_CHARTERS, size=size)))
    state.keys.load = by("id", r.KeyRow, _KEYS)
    state.manifests.load = by("digest", r.ManifestRow, _MANIFESTS)
    state.runs.load = by("digest", r.RunRow, _RUNS)
    state.latest.load = by("run", r.HistoryRow, _LATEST)
    state.cohorts.load = by("id", r.CohortRow, _COHORTS)
    state.reruns.load = all_by("run", r.RerunRow, _RERUNS)
    for shape, query in _KEYED.items():
        state.rows(shape).load = all_by(shape.FOUND_BY, shape, query)
    state.holders.load = lambda roles: _grouped(rows(_HOLDERS, roles), frozenset)
    state.awaiting.load = lambda workloads: _grouped(rows(_AWAITING, workloads), frozenset)
    state.answered.load = lambda runners: _grouped(rows(_ANSWERED, runners), set)
    state.results.load = lambda digests: _grouped(rows(_RESULTS, digests), bool)
    state.marks.load = lambda targets: _grouped(rows(_MARKS, targets), tuple)
    return state


def _grouped(pairs: Iterable[Record], collect: Callable[[list[Any]], Any]) -> dict[Any, Any]:
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return {key: collect(values) for key, values in groups.items()}


class StoredProjection:
    def __init__(self, session: Session, events: Sequence[Event], *, log_key: str, indexer: Indexer) -> None:
        self._session, self._indexer = session, indexer
        self._state = stored_state(session, log_key)
        self._rows: list[r.Row] = []
        self._prefetch(events)

    def is_granted(self, key_id: str) -> bool:
        key = self._state.keys[key_id]
        return key is not None and key.role is not None

    def admit(self, event: Event, index: int, recorded_at: datetime, *, may_rekey: bool = False) -> int | None:
        rows = policy.decide(self._state, event, index, recorded_at)
        policy.require_safe_to_append(Step(self._state, event, index, recorded_at))
        if event.type == LedgerRekeyed.TYPE and not may_rekey:
            why = "is never accepted over HTTP; run `kiledger rekey --data DIR` on the node that has the new key"
            raise Forbidden("NOT_OVER_HTTP", event.type, why)
        self._state.record(event, index, rows)
        self._rows += rows + self._indexer(self._state, event, index)
        return policy.erased_by(event, rows)

    def flush(self) -> None:
        insert_rows(self._session, self._rows)

    def _prefetch(self, events: Sequence[Event]) -> None:
        """Load what the common events will ask for, in one query for each table. This affects only speed."""
        state = self._state
        state.keys.prefetch(event.signer for event in events)
        state.latest.prefetch(event.subject for event in events if event.type != ManifestIngested.TYPE)
        ingested = [event.manifests[0] for event in events if event.type == ManifestIngested.TYPE]
        named = [digest for each in ingested if each.kind in RUN_KINDS for digest in named_digests(each)]
        state.manifests.prefetch([*(each.digest for each in ingested), *named])
        terms = {cohort_terms(each.spec) for each in ingested if isinstance(each.spec, BenchmarkRun)}
        state.cohorts.prefetch(map(cohort_id, terms))
        workloads = [each.digest for each in ingested if each.kind in WORKLOAD_KINDS]
        state.awaiting.prefetch([*workloads, *(each.workload for each in terms if not state.manifests[each.workload])])


def insert_rows(session: Session, rows: Iterable[r.Row]) -> None:
    for shape, records in _grouped(((type(row), astuple(row)) for row in rows), list).items():
        session.insert(t.TABLES[shape], records)
