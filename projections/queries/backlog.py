"""The work that is waiting: for the sealer, the auditors, the runners and the maintainers.

Each time runs from when the work arose, and is 0 if there is none. So a quiet log has no backlog, however old it is.
"""

import time
from collections.abc import Iterable, Iterator
from datetime import datetime

import msgspec
import sqlalchemy as sa

from keys.note import VerifierKey
from ledger.events.predicates import includes
from ledger.times import format_time
from projections.queries import seals
from projections.queries.reader import LedgerReader
from projections.store import tables as t

_q, _s, _a = t.reruns.c, t.seals.c, t.seal_signatures.c


class RunnerQueue(msgspec.Struct, frozen=True):
    runner: str
    operator: str
    host: str
    requests: int
    next_expiry_s: float
    # Since its oldest open request or its last result, whichever came later.
    silent_s: float


class Backlog(msgspec.Struct, frozen=True):
    unsealed_s: float
    # By the auditor's name and key id.
    unaudited_s: dict[str, float]
    queues: list[RunnerQueue]
    open_reports: int
    oldest_report_s: float


def backlog(reader: LedgerReader, auditors: Iterable[VerifierKey], *, seal_every_s: float | None) -> Backlog:
    reports, oldest = _open_reports(reader)
    return Backlog(
        unsealed_s=0 if seal_every_s is None else max(0, _unsealed_s(reader) - seal_every_s),
        unaudited_s={"+".join(str(each).split("+")[:2]): _unaudited_s(reader, each) for each in auditors},
        queues=list(_queues(reader)),
        open_reports=reports,
        oldest_report_s=0 if oldest is None else _age_s(reader, oldest),
    )


def _unsealed_s(reader: LedgerReader) -> float:
    """If a result may have changed since the newest seal, the age of the first event that this seal lacks."""
    changed, sealed = seals.last_change(reader), seals.newest_size(reader) or 0
    return _age_s(reader, sealed) if changed is not None and changed >= sealed else 0


def _unaudited_s(reader: LedgerReader, auditor: VerifierKey) -> float:
    """The age of the first seal after the last one that this auditor signed."""
    signed = sa.select(_a.size).where(_a.auditor == str(auditor)).order_by(_a.size.desc()).limit(1).scalar_subquery()
    later = sa.select(_s.made_at).where(_s.log_key == str(reader.log_key), _s.size > sa.func.coalesce(signed, 0))
    return next((max(0, time.time() - made_at) for (made_at,) in reader.select(later.order_by(_s.size).limit(1))), 0)


def _queues(reader: LedgerReader) -> Iterator[RunnerQueue]:
    """Requests that no result can answer are left out: those of a revoked runner, and those from before policy v3."""
    is_open = sa.and_(
        t.is_newest(t.reruns, "requested_at"),
        _q.completed_at.is_(None),
        _q.voided_at.is_(None),
        _q.expires_at > format_time(reader.moment),  # as text, which is exact to the second
        _q.repeats.is_not(None) if includes(reader.state.policy, "v3") else sa.true(),
    )
    figures = sa.select(sa.func.count(), sa.func.min(_q.expires_at), sa.func.min(_q.requested_at)).where(is_open)
    results = sa.select(sa.func.max(_q.completed_at))
    for runner in sorted(reader.state.holders["runner"]):
        ((count, expires_at, oldest),) = reader.select(figures.where(_q.runner == runner))
        if count and (key := reader.state.keys[runner]):
            ((answered,),) = reader.select(results.where(_q.runner == runner, _q.log_index < t.SIZE))
            left_s = (datetime.fromisoformat(expires_at) - reader.moment).total_seconds()
            silent_s = _age_s(reader, max(oldest, answered or 0))
            yield RunnerQueue(runner, key.operator or "", key.host or "", count, left_s, silent_s)


def _open_reports(reader: LedgerReader) -> tuple[int, int | None]:
    """Their number and the first one's index. An erased report stays open by the policy, but has nothing to read."""
    index = t.reports.c.log_index
    is_marked = sa.exists().where(t.marks.c.target == index)
    ((count, first),) = reader.select(sa.select(sa.func.count(), sa.func.min(index)).where(index < t.SIZE, ~is_marked))
    return count, first


def _age_s(reader: LedgerReader, index: int) -> float:
    return (reader.moment - datetime.fromisoformat(reader.log.recorded_at(index))).total_seconds()
