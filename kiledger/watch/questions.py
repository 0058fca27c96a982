"""What the live audit asks a server.

It reads every list to its end, which shows every event, manifest, run, cohort, key, rerun and report. It asks singly
about each run that a later event has touched. The other questions are a random sample, so a server cannot predict them.
"""

import random
import re
from collections.abc import Iterator
from typing import Any, Final, get_args

import msgspec
import sqlalchemy as sa

from ledger.events.predicates import AttestationFiled, ManifestIngested, includes
from ledger.limits import PAGE_ITEMS
from ledger.store.schema import events
from ledger.store.sql import Record
from projections import views
from projections.changes import ChangeType, RunState
from projections.queries import serving
from projections.queries.reader import LedgerReader
from projections.rules.evidence import LEVELS
from projections.rules.policy import in_force
from projections.store import tables as t
from projections.verify.summary import Coverage

LEDGER: Final = "/v1/ledger"
SIZE: Final = "/v1/ledger/size"
TOTALS: Final = "/v1/totals"
EVENTS: Final = "/v1/events"
EVENT: Final = "/v1/events/{id}"
LEVEL_CHANGES: Final = "/v1/events/{id}/level-changes"
MANIFEST: Final = "/v1/manifests/{digest}"
MANIFEST_LOOKUPS: Final = "/v1/manifest-lookups"
RUNS: Final = "/v1/runs"
RUN: Final = "/v1/runs/{digest}"
HISTORY: Final = "/v1/runs/{digest}/history"
RUN_RERUNS: Final = "/v1/runs/{digest}/reruns"
ATTESTATIONS: Final = "/v1/runs/{digest}/attestations"
DOSSIER: Final = "/v1/runs/{digest}/dossier"
COHORT: Final = "/v1/cohorts/{id}"
RECORDS: Final = "/v1/cohorts/{id}/records"
KEYS: Final = "/v1/keys"
KEY: Final = "/v1/keys/{id}"
ACTS: Final = "/v1/keys/{id}/acts"
RERUNS: Final = "/v1/reruns"
REPORTS: Final = "/v1/reports"
CHANGES: Final = "/v1/changes"
COHORTS: Final = "/v1/cohorts"
COHORT_HISTORY: Final = "/v1/cohorts/{id}/history"
SERVING_COHORT: Final = "/v1/serving-cohorts/{key}"


class Question(msgspec.Struct, frozen=True):
    """One request. Without `at`, it asks for the present, as most readers do."""

    route: str
    name: str = ""
    filters: dict[str, str] = {}
    at: int | None = None
    # Ask for only so many items of a list, and not for all its pages.
    first: int | None = None
    page_items: int = PAGE_ITEMS
    cursor: str | None = None
    # The body of a manifest look-up.
    digests: tuple[str, ...] = ()
    # Release 1.0 lacks the route or the filter, or matches search words differently.
    is_newer_than_1_0: bool = False
    # The same, of release 1.1.
    is_newer_than_1_1: bool = False

    @property
    def limit(self) -> int:
        return min(self.first or PAGE_ITEMS, self.page_items)

    @property
    def path(self) -> str:
        return re.sub(r"\{\w+\}", self.name, self.route)


# How many rows are sampled for each kind of question.
SAMPLE: Final = 64
# A common word matches most of the ledger, so a search asks for only a few runs, starting at one that it must find.
_SEARCH_ITEMS: Final = 3
_FILTER_CHARACTERS: Final = 500
_PREFIX_CHARACTERS: Final = len("sha256:") + 24
_INDEX_NAMES_BELOW: Final = 10**7

_h, _r, _l, _c = t.history.c, t.runs.c, t.listings.c, t.cohorts.c
_TOUCHED = sa.select(_h.run).where(_h.type != ManifestIngested.TYPE)
_UNTOUCHED = sa.select(_r.digest).where(_r.digest.not_in(_TOUCHED))


class Questions:
    """The questions for one audit, each for a first page. The copy must hold no event beyond `reader`'s size."""

    def __init__(self, reader: LedgerReader, sample: int | None) -> None:
        """If `sample` is None, every row is asked about."""
        self._reader, self._sample = reader, sample
        self._touched = [run for (run,) in reader.select(_TOUCHED.distinct())]
        self._sampled = [run for (run,) in self._draw(_UNTOUCHED)]
        ((runs,),) = reader.select(sa.select(sa.func.count(_r.digest)))
        ((cohorts,),) = reader.select(sa.select(sa.func.count(_c.id.distinct())))
        self.coverage: Final = Coverage.of(runs, cohorts, touched=len(self._touched), sampled=len(self._sampled))

    def __iter__(self) -> Iterator[Question]:
        yield from map(Question, (LEDGER, RUNS, TOTALS, KEYS, RERUNS, REPORTS, EVENTS))
        for kind in (self._manifests, self._keys, self._runs, self._cohorts, self._searches, self._queues):
            yield from kind()
        for kind in (self._past, self._events, self._dossiers):
            yield from kind()
        for kind in (self._keys_without_roles, self._lists, self._changes, self._evidence):
            yield from (msgspec.structs.replace(question, is_newer_than_1_0=True) for question in kind())
        for kind in (self._words, self._serving, self._newer_lists):
            yield from (msgspec.structs.replace(question, is_newer_than_1_1=True) for question in kind())

    def _manifests(self) -> Iterator[Question]:
        held = sa.select(t.manifests.c.digest)
        # Also ask for manifests that runs name but the log may lack: those are the ones worth inventing.
        named = (sa.select(column).where(column.is_not(None)) for column in (_r.workload, _r.implementation))
        digests = [digest for (digest,) in self._reader.select(sa.union(held, *named))]
        for start in range(0, len(digests), PAGE_ITEMS):
            yield Question(MANIFEST_LOOKUPS, digests=tuple(digests[start : start + PAGE_ITEMS]))
        for (digest,) in self._draw(held):
            yield Question(MANIFEST, _digest_or_prefix(digest))

    def _keys(self) -> Iterator[Question]:
        key = t.keys.c
        for (granted,) in self._reader.select(sa.select(key.id).where(key.role.is_not(None)).distinct()):
            yield Question(KEY, granted)
            yield Question(ACTS, granted)
        for (revoked,) in self._draw(sa.select(key.id).where(key.role.is_(None)).distinct()):
            yield Question(KEY, revoked)

    def _keys_without_roles(self) -> Iterator[Question]:
        key = t.keys.c
        yield Question(KEYS, filters={"banned": "true"})
        yield from (Question(KEY, vouched) for (vouched,) in self._reader.select(sa.select(t.vouches.c.id).distinct()))
        for (signer,) in self._draw(sa.select(_h.signer).where(_h.signer.not_in(sa.select(key.id))).distinct()):
            yield Question(KEY, signer)

    def _runs(self) -> Iterator[Question]:
        for run in (*self._touched, *self._sampled):
            yield from (Question(route, run) for route in (RUN, HISTORY, RUN_RERUNS, ATTESTATIONS))
        for run, signer in self._draw(sa.select(_h.run, _h.signer).where(_h.type == AttestationFiled.TYPE).distinct()):
            yield Question(ATTESTATIONS, run, {"signer": signer})

    def _cohorts(self) -> Iterator[Question]:
        touched = sa.select(_r.cohort).where(_r.digest.in_(_TOUCHED), _r.cohort.is_not(None)).distinct()
        for (cohort,) in dict.fromkeys([*self._reader.select(touched), *self._draw(sa.select(_c.id).distinct())]):
            yield Question(COHORT, cohort)
            yield Question(RECORDS, cohort)
        for (key,) in self._draw(sa.select(_c.comparison_key).where(_c.comparison_key.is_not(None)).distinct()):
            yield Question(COHORT, _digest_or_prefix(key))

    def _searches(self) -> Iterator[Question]:
        yield from (Question(RUNS, filters={"level": level}, first=SAMPLE) for level in LEVELS)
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
        yield from self._filtered(("q", t.terms.c.term))
        # These words are rare among the terms, and each must find many runs, wherever those are in the log.
        of_parts = sa.select(t.terms.c.term).join(t.parts, t.parts.c.log_index == t.terms.c.log_index).distinct()
        for (term,) in self._draw(of_parts, share=4):
            yield Question(RUNS, filters={"q": term}, first=_SEARCH_ITEMS)

    def _serving(self) -> Iterator[Question]:
        yield from (Question(SERVING_COHORT, key) for key in {key for _, key in self._serving_keys()})
        for index, key in self._serving_keys(share=4):
            yield Question(SERVING_COHORT, _digest_or_prefix(key), at=index + 1)
            yield Question(RUNS, filters={"q": key}, first=_SEARCH_ITEMS)
        # A run that came before one of its parts gains a key, a stack or a dtype when that part is ingested.
        run, part = t.servings.c, t.parts.c
        earlier = sa.select(run.digest).where(run.log_index < part.log_index).order_by(run.log_index.desc()).limit(1)
        for index, digest in self._draw(sa.select(part.log_index, earlier.scalar_subquery()), share=4):
            yield from (Question(RUN, digest, at=size) for size in (index, index + 1) if digest)

    def _serving_keys(self, *, share: int = 1) -> list[tuple[int, str]]:
        """A sample of the serving runs that have a cohort: each one's log index, and the key."""
        runs = self._draw(sa.select(t.servings.c.log_index, t.servings.c.digest), share=share)
        found = serving.serving_views(self._reader, [run for _, run in runs])
        return [(index, key) for index, run in runs if (key := found[run].cohort_key)]

    def _newer_lists(self) -> Iterator[Question]:
        by_product = list(self._filtered(("product", _l.hardware)))
        yield from by_product
        yield from (Question(COHORTS, filters=each.filters, first=_SEARCH_ITEMS) for each in by_product[:1])
        yield from (Question(route, filters={"sort": "fastest"}, first=SAMPLE) for route in (RUNS, COHORTS))
        # Throughputs and failures lie far from the start of that order.
        for (index,) in self._draw(sa.select(_l.log_index), share=4):
            yield Question(RUNS, filters={"sort": "fastest"}, first=_SEARCH_ITEMS, cursor=str(index))

    def _lists(self) -> Iterator[Question]:
        newer = list(self._filtered(*((name, _l[name]) for name in ("status", "implementation", "benchmark"))))
        yield from newer
        yield Question(COHORTS)
        # Cohorts are found by the filters of runs, so each of those is tried once more.
        for filters in {tuple(each.filters): each.filters for each in (*self._searches(), *newer)}.values():
            yield Question(COHORTS, filters=filters, first=_SEARCH_ITEMS)
        orders = [{"sort": order} for order in get_args(views.RunOrder) if order != "fastest"]
        for filters in ({"rank": "1"}, {"contested": "true"}, *orders):
            yield from (Question(route, filters=filters, first=SAMPLE) for route in (RUNS, COHORTS))
        for table, subject in ((t.history, _h.run), (t.asides, t.asides.c.subject)):
            for name, column in (("type", table.c.type), ("signer", table.c.signer), ("subject", subject)):
                for index, value in self._draw(sa.select(table.c.log_index, column), share=4):
                    yield Question(EVENTS, filters={name: value}, first=_SEARCH_ITEMS, cursor=str(index))

    def _changes(self) -> Iterator[Question]:
        yield Question(CHANGES)
        for index, run, cohort in self._result_changes():
            yield Question(CHANGES, filters={"run": run, "since": str(index)})
            yield from (Question(CHANGES, filters={"cohort": each}, first=SAMPLE) for each in [cohort] if each)
        kinds = (kind for kind in get_args(ChangeType) if kind in in_force(self._reader.state).events)
        yield from (Question(CHANGES, filters={"type": kind}, first=SAMPLE) for kind in kinds)
        for index, cohort in self._draw(sa.select(_c.log_index, _c.id), share=4):
            yield Question(COHORT_HISTORY, cohort, {"since": str(index)}, first=_SEARCH_ITEMS)

    def _filtered(self, *columns: tuple[str, sa.Column[Any]]) -> Iterator[Question]:
        for name, column in columns:
            usable = sa.func.length(column).between(1, _FILTER_CHARACTERS)
            for index, value in self._draw(sa.select(column.table.c.log_index, column).where(usable), share=4):
                yield Question(RUNS, filters={name: value}, first=_SEARCH_ITEMS, cursor=str(index))

    def _queues(self) -> Iterator[Question]:
        for state in get_args(views.RerunState):
            if state != "voided" or includes(self._reader.state.policy, "v3"):  # an older server would refuse it
                # At a stated size, expiry goes by the ledger's time and not by the server's clock.
                yield Question(RERUNS, filters={"state": state}, at=self._reader.size)
        for (runner,) in self._reader.select(sa.select(t.keys.c.id).where(t.keys.c.role == "runner").distinct()):
            yield Question(RERUNS, filters={"runner": runner})
            yield Question(RERUNS, filters={"runner": runner, "state": "open"}, at=self._reader.size)
        yield from (Question(REPORTS, filters={"state": state}) for state in get_args(views.ReportState))
        for (run,) in self._draw(sa.select(t.reports.c.run).distinct()):
            yield Question(REPORTS, filters={"run": run})

    def _past(self) -> Iterator[Question]:
        """Questions about earlier sizes of the log. The event at `index` takes effect at size `index + 1`."""
        for index, run, cohort in self._result_changes():
            yield from (Question(RUN, run, at=size) for size in (index, index + 1))
            yield Question(LEVEL_CHANGES, self._event_name(index))
            if cohort:
                yield Question(COHORT, cohort, at=index + 1, first=SAMPLE)
        for index, run in self._reader.select(sa.select(t.reruns.c.log_index, t.reruns.c.run)):
            yield Question(RUN_RERUNS, run, at=index + 1)
        for index, key in self._reader.select(sa.select(t.keys.c.log_index, t.keys.c.id).where(t.keys.c.role > "")):
            yield Question(KEY, key, at=index + 1)
        for index, run in self._draw(sa.select(_h.log_index, _h.run)):
            yield Question(RUN, _digest_or_prefix(run), at=index + 1)
            yield Question(random.choice((HISTORY, ATTESTATIONS)), run, at=index + 1, first=SAMPLE)
        for index, cohort in self._draw(sa.select(_c.log_index, _c.id)):
            yield from (Question(route, cohort, at=index + 1, first=SAMPLE) for route in (COHORT, RECORDS))
        marked = sa.select(t.marks.c.log_index, t.marks.c.target, _h.run, _h.type)
        for index, target, run, kind in self._draw(marked.join(t.history, _h.log_index == t.marks.c.target)):
            route, name = (ATTESTATIONS, run) if kind == AttestationFiled.TYPE else (REPORTS, "")
            yield from (Question(route, name, at=size, first=1, cursor=str(target)) for size in (index, index + 1))
        # Each of these makes the server scan a table, so there are few.
        for size in random.sample(range(1, self._reader.size + 1), min(4, self._reader.size)):
            yield Question(TOTALS, at=size)
            yield from (Question(route, at=size, first=SAMPLE) for route in (RUNS, KEYS, RERUNS, REPORTS))

    def _result_changes(self) -> Iterator[tuple[int, str, str | None]]:
        """Each event that changed a run's level, its standing or whether it is contested, with the run and cohort."""
        state = [_h[name] for name in RunState.__struct_fields__]
        before = (sa.func.lag(column).over(partition_by=_h.run, order_by=_h.log_index) for column in state)
        changed = sa.or_(*(new.is_distinct_from(old) for new, old in zip(state, before, strict=True)))
        rows = sa.select(_h.log_index, _h.run, _h.type, changed.label("changed")).where(_h.run.in_(_TOUCHED)).subquery()
        query = sa.select(rows.c.log_index, rows.c.run, _r.cohort).join(t.runs, _r.digest == rows.c.run)
        yield from self._reader.select(query.where(rows.c.changed, rows.c.type != ManifestIngested.TYPE))

    def _events(self) -> Iterator[Question]:
        for index, event in self._draw(sa.select(events.c.log_index, events.c.id)):
            yield Question(EVENT, event)
            yield Question(LEVEL_CHANGES, self._event_name(index))
            # Later events may yet be recorded at the time of the last one.
            if (time := self._reader.log.recorded_at(index)) < self._reader.head.recorded_at:
                yield Question(SIZE, filters={"time": time})

    def _dossiers(self) -> Iterator[Question]:
        for group in (_TOUCHED.distinct(), _UNTOUCHED):
            yield from (Question(DOSSIER, run) for (run,) in self._draw(group, share=4))

    def _evidence(self) -> Iterator[Question]:
        for index, run in self._draw(sa.select(_h.log_index, _h.run), share=4):
            yield Question(DOSSIER, run, {"scope": "evidence", "at": str(index + 1)})

    def _event_name(self, index: int) -> str:
        return str(index) if index < _INDEX_NAMES_BELOW else self._reader.log.leaves([index])[index].event

    def _draw(self, query: sa.Select[Any], *, share: int = 1) -> list[Record]:
        """A random sample of the query's rows. `share=4` takes a quarter as many."""
        if self._sample is not None:
            query = query.order_by(sa.func.random()).limit(-(-self._sample // share))
        return self._reader.select(query)


def _digest_or_prefix(digest: str) -> str:
    """The digest or a prefix of it, which the server looks up in different ways."""
    return random.choice((digest, digest[:_PREFIX_CHARACTERS]))
