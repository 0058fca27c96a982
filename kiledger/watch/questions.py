"""What the live audit asks.

Lists are read whole, which shows every event, manifest, run, key, rerun and report. So is the present of each run
and cohort. For the other questions rows are drawn at random, so that a server cannot know which it may lie about.
"""

import random
from collections.abc import Iterator
from typing import Any, Final, get_args

import msgspec
import sqlalchemy as sa

from kiledger.watch import routes as r
from kiledger.watch.routes import Question
from ledger.events.predicates import AttestationFiled, ManifestIngested
from ledger.limits import PAGE_ITEMS
from ledger.store.schema import events
from ledger.store.sql import Record
from projections import views
from projections.changes import ChangeType
from projections.queries.reader import LedgerReader
from projections.rules.evidence import LEVELS
from projections.store import tables as t

# Rows drawn for each kind of question.
SAMPLE: Final = 64
# A search is asked for a few runs from the one that it must find, since a common word matches most of the ledger.
_SEARCH_ITEMS: Final = 3
_FILTER_CHARACTERS: Final = 500
_PREFIX_CHARACTERS: Final = len("sha256:") + 24
_INDEX_NAMES_BELOW: Final = 10**7

_h, _r, _l, _c = t.history.c, t.runs.c, t.listings.c, t.cohorts.c
_TOUCHED = sa.select(_h.run).where(_h.type != ManifestIngested.TYPE)
_UNTOUCHED = sa.select(_r.digest).where(_r.digest.not_in(_TOUCHED))


class Questions:
    """Only first pages. `reader` must be of a copy that has not grown beyond the reader's size."""

    def __init__(self, reader: LedgerReader, sample: int | None) -> None:
        """With a `sample` of None, every row is drawn."""
        self._reader, self._sample = reader, sample

    def __iter__(self) -> Iterator[Question]:
        yield from map(Question, (r.LEDGER, r.RUNS, r.TOTALS, r.KEYS, r.RERUNS, r.REPORTS, r.EVENTS))
        for kind in (
            self._manifests,
            self._keys,
            self._runs,
            self._cohorts,
            self._searches,
            self._queues,
            self._past,
            self._events,
            self._dossiers,
        ):
            yield from kind()
        for kind in (self._strangers, self._words, self._lists, self._changes, self._evidence):
            yield from (msgspec.structs.replace(question, is_newer_than_1_0=True) for question in kind())

    def _manifests(self) -> Iterator[Question]:
        held = sa.select(t.manifests.c.digest)
        # With those that runs name and the log may lack, since an invented one would be of use only there.
        named = (sa.select(column).where(column.is_not(None)) for column in (_r.workload, _r.implementation))
        digests = [digest for (digest,) in self._reader.select(sa.union(held, *named))]
        for start in range(0, len(digests), PAGE_ITEMS):
            yield Question(r.MANIFEST_LOOKUPS, digests=tuple(digests[start : start + PAGE_ITEMS]))
        for (digest,) in self._drawn(held):
            yield Question(r.MANIFEST, _spelling(digest))

    def _keys(self) -> Iterator[Question]:
        key = t.keys.c
        for (granted,) in self._reader.select(sa.select(key.id).where(key.role.is_not(None)).distinct()):
            yield Question(r.KEY, granted)
            yield Question(r.ACTS, granted)
        for (revoked,) in self._drawn(sa.select(key.id).where(key.role.is_(None)).distinct()):
            yield Question(r.KEY, revoked)

    def _strangers(self) -> Iterator[Question]:
        key = t.keys.c
        yield Question(r.KEYS, filters={"banned": "true"})
        yield from (
            Question(r.KEY, vouched) for (vouched,) in self._reader.select(sa.select(t.vouches.c.id).distinct())
        )
        for (stranger,) in self._drawn(sa.select(_h.signer).where(_h.signer.not_in(sa.select(key.id))).distinct()):
            yield Question(r.KEY, stranger)

    def _runs(self) -> Iterator[Question]:
        for (run,) in self._reader.select(sa.select(_r.digest)):
            yield from (Question(route, run) for route in (r.RUN, r.HISTORY, r.RUN_RERUNS))
        # Notes are rows of a run's history, so that of an untouched run has shown that it has none.
        for (run,) in [*self._reader.select(_TOUCHED.distinct()), *self._drawn(_UNTOUCHED)]:
            yield Question(r.ATTESTATIONS, run)
        for run, signer in self._drawn(sa.select(_h.run, _h.signer).where(_h.type == AttestationFiled.TYPE).distinct()):
            yield Question(r.ATTESTATIONS, run, {"signer": signer})

    def _cohorts(self) -> Iterator[Question]:
        for (cohort,) in self._reader.select(sa.select(_c.id).distinct()):
            yield Question(r.COHORT, cohort)
            yield Question(r.RECORDS, cohort)
        for (key,) in self._drawn(sa.select(_c.comparison_key).where(_c.comparison_key.is_not(None)).distinct()):
            yield Question(r.COHORT, _spelling(key))

    def _searches(self) -> Iterator[Question]:
        yield from (Question(r.RUNS, filters={"level": level}, first=SAMPLE) for level in LEVELS)
        yield from self._filtered(
            ("q", _r.cohort),
            ("source", _l.source),
            ("externalId", _l.external_id),
            ("externalId", _l.native_id),
            ("hardware", _l.hardware),
            ("cohort", _r.cohort),
            ("level", _r.starting_level),
        )

    def _words(self) -> Iterator[Question]:
        return self._filtered(("q", t.terms.c.term))

    def _lists(self) -> Iterator[Question]:
        yield from (
            newer := list(self._filtered(*((name, _l[name]) for name in ("status", "implementation", "benchmark"))))
        )
        yield Question(r.COHORTS)
        # Cohorts are found by the filters of runs, so each of those is tried once more.
        for filters in {tuple(each.filters): each.filters for each in (*self._searches(), *newer)}.values():
            yield Question(r.COHORTS, filters=filters, first=_SEARCH_ITEMS)
        orders = [{"sort": order} for order in get_args(views.RunOrder)]
        for filters in ({"rank": "1"}, {"contested": "true"}, *orders):
            yield from (Question(route, filters=filters, first=SAMPLE) for route in (r.RUNS, r.COHORTS))
        for table, subject in ((t.history, _h.run), (t.asides, t.asides.c.subject)):
            for name, column in (("type", table.c.type), ("signer", table.c.signer), ("subject", subject)):
                for index, value in self._drawn(sa.select(table.c.log_index, column), share=4):
                    yield Question(r.EVENTS, filters={name: value}, first=_SEARCH_ITEMS, cursor=str(index))

    def _changes(self) -> Iterator[Question]:
        yield Question(r.CHANGES)
        for index, run, cohort in self._turning_points():
            yield Question(r.CHANGES, filters={"run": run, "since": str(index)})
            yield from (Question(r.CHANGES, filters={"cohort": each}, first=SAMPLE) for each in [cohort] if each)
        yield from (Question(r.CHANGES, filters={"type": kind}, first=SAMPLE) for kind in get_args(ChangeType))
        for index, cohort in self._drawn(sa.select(_c.log_index, _c.id), share=4):
            yield Question(r.COHORT_HISTORY, cohort, {"since": str(index)}, first=_SEARCH_ITEMS)

    def _filtered(self, *columns: tuple[str, sa.Column[Any]]) -> Iterator[Question]:
        for name, column in columns:
            usable = sa.func.length(column).between(1, _FILTER_CHARACTERS)
            for index, value in self._drawn(sa.select(column.table.c.log_index, column).where(usable)):
                yield Question(r.RUNS, filters={name: value}, first=_SEARCH_ITEMS, cursor=str(index))

    def _queues(self) -> Iterator[Question]:
        for state in get_args(views.RerunState):
            # At a stated size, expiry goes by the ledger's time and not by the server's clock.
            yield Question(r.RERUNS, filters={"state": state}, at=self._reader.size)
        for (runner,) in self._reader.select(sa.select(t.keys.c.id).where(t.keys.c.role == "runner").distinct()):
            yield Question(r.RERUNS, filters={"runner": runner})
            yield Question(r.RERUNS, filters={"runner": runner, "state": "open"}, at=self._reader.size)
        yield from (Question(r.REPORTS, filters={"state": state}) for state in get_args(views.ReportState))
        for (run,) in self._drawn(sa.select(t.reports.c.run).distinct()):
            yield Question(r.REPORTS, filters={"run": run})

    def _past(self) -> Iterator[Question]:
        """A row is in force from the size after its event. Those that are still in force were seen in the present."""
        for index, run, cohort in self._turning_points():
            yield from (Question(r.RUN, run, at=size) for size in (index, index + 1))
            yield Question(r.LEVEL_CHANGES, self._event_name(index))
            if cohort:
                yield Question(r.COHORT, cohort, at=index + 1, first=SAMPLE)
        for index, run in self._reader.select(sa.select(t.reruns.c.log_index, t.reruns.c.run)):
            yield Question(r.RUN_RERUNS, run, at=index + 1)
        for index, key in self._reader.select(sa.select(t.keys.c.log_index, t.keys.c.id).where(t.keys.c.role > "")):
            yield Question(r.KEY, key, at=index + 1)
        for index, run in self._drawn(sa.select(_h.log_index, _h.run)):
            yield Question(r.RUN, _spelling(run), at=index + 1)
            yield Question(random.choice((r.HISTORY, r.ATTESTATIONS)), run, at=index + 1, first=SAMPLE)
        for index, cohort in self._drawn(sa.select(_c.log_index, _c.id)):
            yield from (Question(route, cohort, at=index + 1, first=SAMPLE) for route in (r.COHORT, r.RECORDS))
        marked = sa.select(t.marks.c.log_index, t.marks.c.target, _h.run, _h.type)
        for index, target, run, kind in self._drawn(marked.join(t.history, _h.log_index == t.marks.c.target)):
            route, name = (r.ATTESTATIONS, run) if kind == AttestationFiled.TYPE else (r.REPORTS, "")
            yield from (Question(route, name, at=size, first=1, cursor=str(target)) for size in (index, index + 1))
        # These few cost the server a pass over a table.
        for size in random.sample(range(1, self._reader.size + 1), min(4, self._reader.size)):
            yield Question(r.TOTALS, at=size)
            yield from (Question(route, at=size, first=SAMPLE) for route in (r.RUNS, r.KEYS, r.RERUNS, r.REPORTS))

    def _turning_points(self) -> Iterator[tuple[int, str, str | None]]:
        """Each event that changed a run's level, its standing or whether it is contested, with the run and cohort."""
        state = (_h.level, _h.contested, _h.retracted, _h.superseded_by)
        changed = sa.or_(
            *(
                each.is_distinct_from(sa.func.lag(each).over(partition_by=_h.run, order_by=_h.log_index))
                for each in state
            )
        )
        rows = sa.select(_h.log_index, _h.run, _h.type, changed.label("changed")).where(_h.run.in_(_TOUCHED)).subquery()
        query = sa.select(rows.c.log_index, rows.c.run, _r.cohort).join(t.runs, _r.digest == rows.c.run)
        yield from self._reader.select(query.where(rows.c.changed, rows.c.type != ManifestIngested.TYPE))

    def _events(self) -> Iterator[Question]:
        for index, event in self._drawn(sa.select(events.c.log_index, events.c.id)):
            yield Question(r.EVENT, event)
            yield Question(r.LEVEL_CHANGES, self._event_name(index))
            # Later events may yet be recorded at the time of the last one.
            if (time := self._reader.log.recorded_at(index)) < self._reader.head.recorded_at:
                yield Question(r.SIZE, filters={"time": time})

    def _dossiers(self) -> Iterator[Question]:
        for runs in (_TOUCHED.distinct(), _UNTOUCHED):
            yield from (Question(r.DOSSIER, run) for (run,) in self._drawn(runs, share=4))

    def _evidence(self) -> Iterator[Question]:
        for index, run in self._drawn(sa.select(_h.log_index, _h.run), share=4):
            yield Question(r.DOSSIER, run, {"scope": "evidence", "at": str(index + 1)})

    def _event_name(self, index: int) -> str:
        return str(index) if index < _INDEX_NAMES_BELOW else self._reader.log.leaves([index])[index].event

    def _drawn(self, query: sa.Select[Any], *, share: int = 1) -> list[Record]:
        """The sample, or one part in `share` of it."""
        if self._sample is not None:
            query = query.order_by(sa.func.random()).limit(-(-self._sample // share))
        return self._reader.select(query)


def _spelling(digest: str) -> str:
    """The digest or a prefix of it, which the server looks up in different ways."""
    return random.choice((digest, digest[:_PREFIX_CHARACTERS]))
