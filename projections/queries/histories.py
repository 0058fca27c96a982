"""What happened to a run, and the queues of reruns and reports. Text is read from the events themselves."""

from collections.abc import Sequence
from typing import Any, Final

import msgspec
import sqlalchemy as sa

from ledger.events import predicates as p
from ledger.events.statement import read_predicate
from ledger.store.sql import Query
from ledger.tlog.leaf import Leaf, decode_leaf
from projections import views
from projections.queries.reader import LedgerReader, damaged, paged, start_of
from projections.rows import HistoryRow, RerunRow
from projections.store import tables as t

_NOT_DETAILS: Final = frozenset(
    {"origin", "publicKey", "issuedAt", "nonce", "manifest", "run", "environment", "samplesNs"}
)
_SCAN_ROWS: Final = 500

_h, _q = t.history.c, t.reruns.c
_history = (
    sa.select(t.history)
    .where(_h.run == sa.bindparam("run"), _h.log_index >= t.START, _h.log_index < t.SIZE)
    .order_by(_h.log_index)
    .limit(t.LIMIT)
)
_HISTORY = Query(_history)
_attestations = _history.where(_h.type == p.AttestationFiled.TYPE)
_ATTESTATIONS = {False: Query(_attestations), True: Query(_attestations.where(_h.signer == sa.bindparam("signer")))}
_reruns = (
    sa.select(t.reruns)
    .where(_q.requested_at >= t.START, t.is_in_force(t.reruns, "requested_at"))
    .order_by(_q.requested_at)
    .limit(t.LIMIT)
)
_RERUNS = {
    (by_runner, unanswered): Query(
        _reruns.where(*[_q.runner == sa.bindparam("runner")] * by_runner, *[_q.completed_at.is_(None)] * unanswered)
    )
    for by_runner in (False, True)
    for unanswered in (False, True)
}
_outcome = (
    sa.select(t.marks.c.mark)
    .where(t.marks.c.target == t.reports.c.log_index, t.marks.c.log_index < t.SIZE, t.marks.c.mark != "redacted")
    .scalar_subquery()
)
_report_state = sa.func.coalesce(_outcome, "open")
_reports = (
    sa.select(t.reports.c.log_index, _report_state)
    .where(t.reports.c.log_index >= t.START, t.reports.c.log_index < t.SIZE)
    .order_by(t.reports.c.log_index)
    .limit(t.LIMIT)
)
_REPORTS = {
    (by_state, by_run): Query(
        _reports.where(
            *[_report_state == sa.bindparam("state")] * by_state, *[t.reports.c.run == sa.bindparam("run")] * by_run
        )
    )
    for by_state in (False, True)
    for by_run in (False, True)
}


def history_page(reader: LedgerReader, name: str, limit: int, cursor: str | None) -> views.Page[views.HistoryItem]:
    found = reader.session.rows(
        _HISTORY, run=reader.run(name).digest, start=start_of(cursor), limit=limit + 1, size=reader.size
    )
    rows = {record[0]: HistoryRow(*record) for record in found}
    reader.state.keys.prefetch(row.signer for row in rows.values())

    def item(leaf: Leaf, members: dict[str, Any] | None) -> views.HistoryItem:
        row, details = rows[leaf.index], members or {}
        if leaf.type == p.RerunCompleted.TYPE:
            verdicts = {each.completed_at: each.verdict for each in reader.state.reruns[row.run]}
            details["verdict"] = verdicts.get(leaf.index)
        return views.HistoryItem(
            index=leaf.index,
            event=leaf.event,
            type=row.type,
            signer=row.signer,
            role=reader.role_at(leaf.signer, leaf.index),
            recorded_at=leaf.recorded_at,
            level=row.level,
            contested=row.contested,
            redacted=members is None,
            details=details,
        )

    return paged(list(rows), limit, lambda indexes: [item(*event) for event in _events(reader, indexes)])


def attestation_page(
    reader: LedgerReader, name: str, limit: int, cursor: str | None, *, signer: str | None = None
) -> views.Page[views.AttestationView]:
    query, run = _ATTESTATIONS[signer is not None], reader.run(name).digest
    rows = reader.session.rows(query, run=run, signer=signer, start=start_of(cursor), limit=limit + 1, size=reader.size)
    reader.state.marks.prefetch(row[0] for row in rows)

    def item(leaf: Leaf, members: dict[str, Any] | None) -> views.AttestationView:
        withdrawn = "withdrawn" in reader.state.marks[leaf.index]
        return msgspec.convert({**_leaf_members(leaf, members), "withdrawn": withdrawn}, views.AttestationView)

    return paged([row[0] for row in rows], limit, lambda indexes: [item(*event) for event in _events(reader, indexes)])


def report_page(
    reader: LedgerReader, limit: int, cursor: str | None, *, state: str | None = None, run: str | None = None
) -> views.Page[views.ReportView]:
    query, digest = _REPORTS[state is not None, run is not None], run and reader.run(run).digest
    states = dict(
        reader.session.rows(query, state=state, run=digest, start=start_of(cursor), limit=limit + 1, size=reader.size)
    )

    def item(leaf: Leaf, members: dict[str, Any] | None) -> views.ReportView:
        return msgspec.convert(
            {**_leaf_members(leaf, members), "run": leaf.subject, "state": states[leaf.index]}, views.ReportView
        )

    return paged(list(states), limit, lambda indexes: [item(*event) for event in _events(reader, indexes)])


def run_rerun_page(reader: LedgerReader, name: str, limit: int, cursor: str | None) -> views.Page[views.RerunView]:
    run, start = reader.run(name), start_of(cursor)
    reruns = reader.state.reruns[run.digest]
    history = {view.index: view for view in views.rerun_views(run, reruns, reader.moment)} if reruns else {}
    return paged(
        [index for index in history if index >= start], limit, lambda shown: [history[index] for index in shown]
    )


def rerun_page(
    reader: LedgerReader, limit: int, cursor: str | None, *, runner: str | None = None, state: str | None = None
) -> views.Page[views.RerunView]:
    query, start = _RERUNS[runner is not None, state in ("open", "expired")], start_of(cursor)
    matching: dict[int, RerunRow] = {}
    while len(matching) <= limit:  # expiry is a rule, so it is applied here and not in SQL
        rows = [
            RerunRow(*row)
            for row in reader.session.rows(query, runner=runner, start=start, limit=_SCAN_ROWS, size=reader.size)
        ]
        matching |= {row.requested_at: row for row in rows if state in (None, views.rerun_state(row, reader.moment))}
        if len(rows) < _SCAN_ROWS:
            break
        start = rows[-1].requested_at + 1

    def build(indexes: Sequence[int]) -> list[views.RerunView]:
        digests = {matching[index].run for index in indexes}
        reader.state.runs.prefetch(digests)
        reader.state.reruns.prefetch(digests)
        found: dict[int, views.RerunView] = {}
        for digest in digests:
            if (run := reader.state.runs[digest]) is None:
                raise damaged(f"run {digest}")
            found |= {view.index: view for view in views.rerun_views(run, reader.state.reruns[digest], reader.moment)}
        return [found[index] for index in indexes]

    return paged(list(matching), limit, build)


def _events(reader: LedgerReader, indexes: Sequence[int]) -> list[tuple[Leaf, dict[str, Any] | None]]:
    """Each event's leaf and the telling members of its predicate; None where that was erased."""
    events = []
    for start in range(0, len(indexes), 100):  # payloads can be large
        for _, entry in sorted(reader.log.entries(indexes[start : start + 100]).items()):
            members = None
            if entry.payload is not None:
                predicate = msgspec.to_builtins(read_predicate(entry.payload))
                members = {name: value for name, value in predicate.items() if name not in _NOT_DETAILS}
            events.append((decode_leaf(entry.leaf), members))
    return events


def _leaf_members(leaf: Leaf, members: dict[str, Any] | None) -> dict[str, Any]:
    known = {"event": leaf.event, "index": leaf.index, "signer": leaf.signer, "recordedAt": leaf.recorded_at}
    return {**(members or {}), **known, "redacted": members is None}
