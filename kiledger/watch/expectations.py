"""What an honest server answers to a question, worked out from the reference copy.

Some routes take no `at`, and speak of a log that may have grown since the export. Such an answer is held to the size
that it names, once the copy has audited the log that far.
"""

from contextlib import suppress
from typing import Any, TypeVar

import msgspec

from keys.dsse import Envelope
from keys.ed25519 import PrivateKey
from kiledger.watch import questions as r
from kiledger.watch.questions import ROUTES, Question
from kiledger.watch.reference import ReferenceCopy
from ledger.errors import Refusal
from ledger.events.predicates import ERASABLE
from ledger.store.guard import Permit
from ledger.tlog.checkpoint import Checkpoint, open_checkpoint
from ledger.tlog.leaf import decode_leaf
from ledger.tlog.receipt import parse_proof
from projections import views
from projections.queries import lookups
from projections.queries.dossiers import dossier_chunks
from projections.verify.dossier_format import DOSSIER_FORMAT, Cover, Dossier, verify_cover
from projections.wire import ProvedEvent

T = TypeVar("T")


class Refused(msgspec.Struct, frozen=True):
    """In place of an answer. Only an error's code is promised, not its wording."""

    code: str


class _Indexed(msgspec.Struct):
    index: int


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
    # Only the log can sign a cover, so the server's stands if it says what ours does.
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
    """The least size at which a list of things that are only ever added could hold what this one does."""
    page = _decoded(body, views.Page[_Indexed]) or views.Page([])
    indexes = [item.index for item in page.items]
    with suppress(ValueError):
        indexes.append(int(page.next or ""))
    return _proved_size(copy, max(indexes, default=0) + 1)


def _proved_size(copy: ReferenceCopy, stated: int) -> int:
    """The nearest size that the log has had since the export."""
    if stated > copy.newest.size:
        copy.catch_up()
    return min(max(stated, copy.size), copy.newest.size)


def _proved_checkpoint(copy: ReferenceCopy, text: str | None) -> Checkpoint:
    """The checkpoint that an answer holds. The export's own, if it holds none or an older one."""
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
