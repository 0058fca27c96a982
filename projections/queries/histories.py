"""What happened to a run, and the queues of reruns and reports. Text is read from the events themselves."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, Final

import msgspec
import sqlalchemy as sa

from ledger.events import predicates as p
from ledger.events.statement import read_predicate
from ledger.store.sql import Record
from ledger.tlog.leaf import Leaf, decode_leaf
from projections import views
from projections.queries import lookups
from projections.queries.reader import LedgerReader, damaged, paged, start_of
from projections.replications import replications, with_environment
from projections.rows import HistoryRow, RerunRow
from projections.store import tables as t

_NOT_DETAILS: Final = frozenset(
    {"origin", "publicKey", "issuedAt", "nonce", "manifest", "run", "environment", "samplesNs", "repeatsNs"}
)
_SCAN_ROWS: Final = 500

_h, _q = t.history.c, t.reruns.c


def history_page(reader: LedgerReader, name: str, limit: int, cursor: str | None) -> views.Page[views.HistoryItem]:
    query = sa.select(t.history).where(_h.run == reader.run(name).digest)
    found = {record[0]: record for record in reader.select_page(query, _h.log_index, limit, start_of(cursor))}
    return paged(list(found), limit, lambda indexes: history_items(reader, [found[index] for index in indexes]))


def history_items(reader: LedgerReader, records: Sequence[Record]) -> list[views.HistoryItem]:
    """The items for rows of one run's history, in log order."""
    rows = {record[0]: HistoryRow(*record) for record in records}
    signers = lookups.key_views(reader, {row.signer for row in rows.values()})

    def item(leaf: Leaf, members: dict[str, Any] | None) -> views.HistoryItem:
        row, details = rows[leaf.index], members or {}
        if leaf.type == p.RerunCompleted.TYPE:
            verdicts = {each.completed_at: each.verdict for each in reader.state.reruns[row.run]}
            details["verdict"] = verdicts.get(leaf.index)
        if leaf.type == p.ManifestCorrected.TYPE:
            details["previous"] = lookups.manifest(reader.at(leaf.index), row.run).document["metadata"]
        return views.HistoryItem(
            **_key_status(signers[row.signer]),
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

    return [item(*event) for event in _events(reader, sorted(rows))]


def attestation_page(
    reader: LedgerReader, name: str, limit: int, cursor: str | None, *, signer: str | None = None
) -> views.Page[views.AttestationView]:
    query = sa.select(_h.log_index, _h.signer).where(
        _h.run == reader.run(name).digest, _h.type == p.AttestationFiled.TYPE
    )
    if signer is not None:
        query = query.where(_h.signer == signer)
    rows = reader.select_page(query, _h.log_index, limit, start_of(cursor))
    reader.state.marks.prefetch(row[0] for row in rows)
    lookups.key_views(reader, {row[1] for row in rows})  # in one read, for `_leaf_members`

    def item(leaf: Leaf, members: dict[str, Any] | None) -> views.AttestationView:
        withdrawn = "withdrawn" in reader.state.marks[leaf.index]
        return msgspec.convert({**_leaf_members(reader, leaf, members), "withdrawn": withdrawn}, views.AttestationView)

    return paged([row[0] for row in rows], limit, lambda indexes: [item(*event) for event in _events(reader, indexes)])


def report_page(
    reader: LedgerReader, limit: int, cursor: str | None, *, state: str | None = None, run: str | None = None
) -> views.Page[views.ReportView]:
    report, mark = t.reports.c, t.marks.c
    closing = sa.and_(mark.target == report.log_index, mark.log_index < t.SIZE, mark.mark != "redacted")
    report_state = sa.func.coalesce(mark.mark, "open")
    query = sa.select(report.log_index, report_state, mark.log_index).outerjoin_from(t.reports, t.marks, closing)
    if state is not None:
        query = query.where(report_state == state)
    if run is not None:
        query = query.where(report.run == reader.run(run).digest)
    states = {index: rest for index, *rest in reader.select_page(query, report.log_index, limit, start_of(cursor))}
    resolutions = {
        leaf.index: views.Resolution(leaf.index, leaf.signer, leaf.recorded_at, (members or {}).get("note"))
        for leaf, members in _events(reader, [closed_at for _, closed_at in states.values() if closed_at])
    }

    def item(leaf: Leaf, members: dict[str, Any] | None) -> views.ReportView:
        its_state, closed_at = states[leaf.index]
        more = {"run": leaf.subject, "state": its_state, "resolution": resolutions.get(closed_at)}
        return msgspec.convert(_leaf_members(reader, leaf, members) | more, views.ReportView)

    return paged(list(states), limit, lambda indexes: [item(*event) for event in _events(reader, indexes)])


def run_rerun_page(reader: LedgerReader, name: str, limit: int, cursor: str | None) -> views.Page[views.RerunView]:
    run, start = reader.run(name), start_of(cursor)
    history = {view.index: view for view in replications(reader.state, run, reader.moment) if view.index >= start}
    return paged(list(history), limit, lambda shown: _with_environments(reader, [history[index] for index in shown]))


def rerun_page(
    reader: LedgerReader, limit: int, cursor: str | None, *, runner: str | None = None, state: str | None = None
) -> views.Page[views.RerunView]:
    query, start = sa.select(t.reruns).where(t.is_newest(t.reruns, "requested_at")), start_of(cursor)
    if runner is not None:
        query = query.where(_q.runner == runner)
    if state in ("open", "expired", "voided"):
        query = query.where(_q.completed_at.is_(None))
    matching: dict[int, RerunRow] = {}
    while len(matching) <= limit:  # expiry is a rule, so it is applied here and not in SQL
        rows = [RerunRow(*row) for row in reader.select_page(query, _q.requested_at, _SCAN_ROWS, start)]
        matching |= {row.requested_at: row for row in rows if state in (None, views.rerun_state(row, reader.moment))}
        if len(rows) <= _SCAN_ROWS:
            break
        start = rows[-1].requested_at + 1

    def build(indexes: Sequence[int]) -> list[views.RerunView]:
        digests = {matching[index].run for index in indexes}
        reader.state.runs.prefetch(digests)
        reader.state.reruns.prefetch(digests)
        reader.state.latest.prefetch(digests)
        found: dict[int, views.RerunView] = {}
        for digest in digests:
            if (run := reader.state.runs[digest]) is None:
                raise damaged(f"run {digest}")
            found |= {view.index: view for view in replications(reader.state, run, reader.moment)}
        return _with_environments(reader, [found[index] for index in indexes])

    return paged(list(matching), limit, build)


def _with_environments(reader: LedgerReader, reruns: Sequence[views.RerunView]) -> list[views.RerunView]:
    manifests_at = lru_cache(maxsize=64)(partial(lookups.manifests_at, reader))
    return [with_environment(view, reader.state, manifests_at) for view in reruns]


def _events(reader: LedgerReader, indexes: Sequence[int]) -> list[tuple[Leaf, dict[str, Any] | None]]:
    """Each event's leaf and the members of its predicate that lists show, or None if it was erased."""
    events = []
    for start in range(0, len(indexes), 100):  # payloads can be large
        for _, entry in sorted(reader.log.entries(indexes[start : start + 100]).items()):
            members = None
            if entry.payload is not None:
                predicate = msgspec.to_builtins(read_predicate(entry.payload))
                members = {name: value for name, value in predicate.items() if name not in _NOT_DETAILS}
            events.append((decode_leaf(entry.leaf), members))
    return events


def _key_status(signer: views.KeyView) -> dict[str, Any]:
    return {"vouched": signer.vouched, "banned": signer.banned}


def _leaf_members(reader: LedgerReader, leaf: Leaf, members: dict[str, Any] | None) -> dict[str, Any]:
    known = {"event": leaf.event, "index": leaf.index, "signer": leaf.signer, "recordedAt": leaf.recorded_at}
    signer = _key_status(lookups.key_views(reader, [leaf.signer])[leaf.signer])
    return {**(members or {}), **known, **signer, "redacted": members is None}
