"""What an honest server would answer to each question, worked out from the reference copy.

Some routes take no `at`, so they describe a log that may have grown since the export. For those, the copy first
audits the log up to the size that the answer states, and the answer is checked at that size.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, Final, TypeVar

import msgspec

from keys.dsse import Envelope
from keys.ed25519 import PrivateKey
from kiledger.watch import questions as r
from kiledger.watch.questions import Question
from kiledger.watch.reference import ReferenceCopy
from ledger.errors import Refusal
from ledger.events.predicates import ERASABLE
from ledger.store.guard import Permit
from ledger.tlog.checkpoint import Checkpoint, open_checkpoint
from ledger.tlog.leaf import decode_leaf
from ledger.tlog.receipt import parse_proof
from projections import views
from projections.queries import cohorts, feed, histories, lookups, runs, search, serving
from projections.queries.dossiers import dossier_chunks
from projections.queries.reader import LedgerReader
from projections.verify.dossier_format import DOSSIER_FORMAT, Cover, Dossier, verify_cover
from projections.views import Page
from projections.wire import LogSize, ProvedEvent

T = TypeVar("T")


class Refused(msgspec.Struct, frozen=True):
    """An error in place of an answer. Only its code is compared, since its wording may change between releases."""

    code: str


class _Indexed(msgspec.Struct):
    index: int


class Route(msgspec.Struct, frozen=True):
    # The error code for a wrong answer.
    code: str
    # None if the answer depends on a size or a checkpoint that the server chose; `expected_answer` handles those.
    query: Callable[[LedgerReader, Question], object] | None
    paged: bool = False
    takes_at: bool = True


def _run_page(reader: LedgerReader, asked: Question) -> object:
    page = search.cohort_list if asked.route == r.COHORTS else search.run_page
    return page(reader, msgspec.convert(asked.filters, search.RunFilter, strict=False), asked.limit, asked.cursor)


def _change_page(reader: LedgerReader, asked: Question) -> object:
    given = asked.filters.get
    run, cohort = [given("run", "")], given("cohort")
    kinds = feed.kinds_asked(run, cohort, [given("include", "")])
    wanted = feed.change_filter(reader, run, cohort, given("type"), kinds)
    return feed.change_page(reader, wanted, int(given("since", 0)), asked.limit, asked.cursor)


def _list(code: str, page: Callable[..., object], *, takes_at: bool = True) -> Route:
    """For a query that takes the name in the path, if there is one, and the route's filters by their own names."""

    def query(reader: LedgerReader, asked: Question) -> object:
        return page(reader, *filter(None, [asked.name]), asked.limit, asked.cursor, **asked.filters)

    return Route(code, query, paged=True, takes_at=takes_at)


ROUTES: Final[dict[str, Route]] = {
    r.LEDGER: Route("LEDGER_DIFFERS", None, takes_at=False),
    r.SIZE: Route(
        "LEDGER_DIFFERS",
        lambda reader, asked: LogSize(reader.log.size_at(asked.filters["time"], reader.size)),
        takes_at=False,
    ),
    r.TOTALS: Route("TOTALS_DIFFER", lambda reader, asked: search.totals(reader)),
    r.EVENTS: _list("EVENT_DIFFERS", lookups.event_page),
    r.EVENT: Route("EVENT_DIFFERS", None, takes_at=False),
    r.LEVEL_CHANGES: Route(
        "LEVEL_DIFFERS",
        lambda reader, asked: Page(lookups.level_changes(reader, reader.event_index(asked.name))),
        takes_at=False,
    ),
    r.MANIFEST: Route("MANIFEST_DIFFERS", lambda reader, asked: lookups.manifest(reader, asked.name).document),
    r.MANIFEST_LOOKUPS: Route(
        "MANIFEST_DIFFERS", lambda reader, asked: Page(lookups.manifest_statuses(reader, asked.digests))
    ),
    r.RUNS: Route("RUN_DIFFERS", _run_page, paged=True),
    r.RUN: Route("RUN_DIFFERS", lambda reader, asked: runs.run_view(reader, asked.name)),
    r.HISTORY: _list("HISTORY_DIFFERS", histories.history_page),
    r.RUN_RERUNS: _list("RERUNS_DIFFER", histories.run_rerun_page),
    r.ATTESTATIONS: _list("HISTORY_DIFFERS", histories.attestation_page),
    r.DOSSIER: Route("DOSSIER_DIFFERS", None, takes_at=False),
    r.COHORT: _list("RANKING_DIFFERS", cohorts.cohort_page),
    r.RECORDS: _list("RANKING_DIFFERS", cohorts.record_page),
    r.KEYS: _list("KEY_DIFFERS", lookups.key_page),
    r.KEY: Route("KEY_DIFFERS", lambda reader, asked: lookups.key(reader, asked.name)),
    r.ACTS: _list("KEY_DIFFERS", lookups.act_page, takes_at=False),
    r.RERUNS: _list("RERUNS_DIFFER", histories.rerun_page),
    r.REPORTS: _list("REPORTS_DIFFER", histories.report_page),
    r.CHANGES: Route("CHANGES_DIFFER", _change_page, paged=True),
    r.COHORTS: Route("RANKING_DIFFERS", _run_page, paged=True),
    r.COHORT_HISTORY: _list("RANKING_DIFFERS", feed.ranking_history),
    r.SERVING_COHORT: _list("RANKING_DIFFERS", serving.cohort_page),
}


def parameters_of(question: Question) -> dict[str, Any]:
    paging = {"limit": question.limit, "cursor": question.cursor} if ROUTES[question.route].paged else {}
    given = {"at": question.at, **question.filters, **paging}
    return {name: value for name, value in given.items() if value is not None}


def expected_answer(copy: ReferenceCopy, question: Question, served: bytes | Refused) -> object:
    """A view, or `Refused`. Raises `Tampering` if `served` holds a checkpoint or a cover that is false."""
    body = served if isinstance(served, bytes) else b""
    try:
        if query := ROUTES[question.route].query:
            listed = question.route in (r.ACTS, r.MANIFEST_LOOKUPS)
            with copy.reading(_size_of_list(copy, body) if listed else question.at) as reader:
                return query(reader, question)
        return {r.LEDGER: _ledger, r.EVENT: _event, r.DOSSIER: _dossier}[question.route](copy, question, body)
    except Refusal as refusal:
        return Refused(refusal.code)


def _ledger(copy: ReferenceCopy, _: Question, body: bytes) -> views.LedgerView:
    stated = _decoded(body, views.LedgerView)
    with copy.reading(_proved_size(copy, stated.size if stated else 0)) as reader:
        return lookups.ledger(reader)


def _event(copy: ReferenceCopy, question: Question, body: bytes) -> ProvedEvent:
    stated = _decoded(body, ProvedEvent)
    checkpoint = _proved_checkpoint(copy, parse_proof(stated.receipt.proof)[2] if stated else None)
    with copy.reading() as reader:
        (event,) = lookups.events_at(reader, [reader.event_index(question.name)])
        receipt = reader.log.receipt(event.index, event.leaf, size=checkpoint.size, checkpoint=checkpoint.text)
        members: dict[str, Any] = msgspec.structs.asdict(event)
        return ProvedEvent(**members, receipt=receipt)


def _dossier(copy: ReferenceCopy, question: Question, body: bytes) -> Dossier:
    stated = _decoded(body, Dossier)
    checkpoint = _proved_checkpoint(copy, stated.checkpoint if stated else None)
    with copy.reading(int(question.filters.get("at", checkpoint.size))) as reader:
        permit = Permit(reader.session, reader.head, checkpoint, PrivateKey.generate())
        chunks = dossier_chunks(reader, question.name, permit, evidence_only="scope" in question.filters)
        dossier = msgspec.json.decode(b"".join(chunks), type=Dossier)
    if stated is None or stated.checkpoint != checkpoint.text:
        return dossier
    # Only the log can sign a cover, so the server's cover is accepted if it says the same as ours.
    ours = msgspec.json.decode(Envelope.from_json(dossier.cover).payload, type=Cover)
    theirs = verify_cover(stated.cover, checkpoint, copy.log_key, v2=stated.format != DOSSIER_FORMAT)
    cover = stated.cover if msgspec.structs.replace(theirs, issued_at=ours.issued_at) == ours else dossier.cover
    # A note newer than the export may be erased at any moment, before this dossier was made or after.
    payloads = {entry.leaf: entry.payload for entry in stated.events}
    events = [
        msgspec.structs.replace(entry, payload=payloads.get(entry.leaf))
        if (leaf := decode_leaf(entry.leaf)).index >= copy.size and leaf.type in ERASABLE
        else entry
        for entry in dossier.events
    ]
    return msgspec.structs.replace(dossier, cover=cover, events=events)


def _size_of_list(copy: ReferenceCopy, body: bytes) -> int:
    """The smallest log size that covers every item of this page. It is for lists that only ever grow."""
    page = _decoded(body, Page[_Indexed]) or Page([])
    indexes = [item.index for item in page.items]
    with suppress(ValueError):
        indexes.append(int(page.next or ""))
    return _proved_size(copy, max(indexes, default=0) + 1)


def _proved_size(copy: ReferenceCopy, stated: int) -> int:
    """The stated size, limited to the sizes that the log has had since the export."""
    if stated > copy.newest.size:
        copy.catch_up()
    return min(max(stated, copy.size), copy.newest.size)


def _proved_checkpoint(copy: ReferenceCopy, text: str | None) -> Checkpoint:
    """The checkpoint in an answer, or the export's if the answer has none or an older one."""
    if text is None or text == copy.checkpoint.text:
        return copy.checkpoint
    checkpoint = open_checkpoint(text, copy.log_key)
    copy.follow(checkpoint)
    return checkpoint if checkpoint.size >= copy.size else copy.checkpoint


def _decoded(body: bytes, shape: type[T]) -> T | None:
    try:
        return msgspec.json.decode(body, type=shape)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None
