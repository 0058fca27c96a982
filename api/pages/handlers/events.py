"""The log, and one event of it."""

from collections.abc import Sequence
from contextlib import suppress

import msgspec
from litestar import get
from litestar.params import FromPath
from litestar.response import Redirect

from api.pages.citation import credits_of
from api.pages.facts import flattened
from api.pages.formats import bare
from api.pages.site import PAGE_ITEMS, Before, Context, Html, Site, show
from api.problems import AnyRequest
from api.public_url import path_prefix
from api.routes.parameters import At, Name
from api.worker.service import service_of
from ledger.errors import NotFound
from ledger.events.predicates import RerunCompleted, RerunRequested
from ledger.limits import SAFE_INTEGER
from ledger.store.log import head_covering
from ledger.tlog.leaf import Leaf
from projections.citations import CATALOGUE, IN_CATALOGUE, credit_for
from projections.queries import histories, lookups, seals
from projections.queries.reader import LedgerReader, cards_of, only
from projections.views import EventView, RerunView

# Shown elsewhere on the page, or too large for a list of facts.
_NOT_LISTED = frozenset({"origin", "publicKey", "nonce", "author", "manifest", "run", "environment", "samplesNs"})


@get("/events")
async def events_page(request: AnyRequest, before: Before = None, at: At = None) -> Html:
    def gather(reader: LedgerReader, _: Site) -> Context:
        proofs: Context = {"seals": seals.latest_seals(reader), "witnessed": None}
        with suppress(NotFound):
            proofs["witnessed"] = head_covering(reader.session, 0, reader.log_key)
        return event_list(reader, PAGE_ITEMS, before) | proofs

    return await show(request, "events.html", gather, at)


@get("/events/{id:str}")
async def event_page(request: AnyRequest, id: Name, at: At = None) -> Html:
    def gather(reader: LedgerReader, _: Site) -> Context:
        (event,) = lookups.events_at(reader, [reader.event_index(id)])
        statement = None if event.payload is None else msgspec.json.decode(event.payload)
        predicate = statement["predicate"] if statement else {}
        about = describe_events(reader, [event])
        signer = lookups.key(reader, event.signer)
        slug = predicate["source"]["slug"] if "source" in predicate else None
        return {
            **about,
            "event": event,
            "statement": statement,
            "signer": signer,
            "approvers": [lookups.key(reader, each) for each in event.approved_by],
            # A banned key's name for itself stays in the statement, which is folded away.
            "author": None if signer.banned else predicate.get("author"),
            "manifest": predicate.get("manifest"),
            "said": list(flattened({name: value for name, value in predicate.items() if name not in _NOT_LISTED})),
            "rerun": _rerun_of(reader, event),
            "marks": reader.state.marks[event.index],
            "changes": lookups.level_changes(reader, event.index),
            **({} if about["cards"] else _manifest_credits(slug)),
        }

    return await show(request, "event.html", gather, at)


@get("/log/{index:int}")
async def event_by_index(request: AnyRequest, index: FromPath[int], at: At = None) -> Redirect:
    """Indexes need their own route, because one with eight digits could also be the start of an event id."""

    def event_id(reader: LedgerReader) -> str:
        held = only([index] if 0 <= index < reader.size else [], "event", str(index))
        return reader.log.leaves([held])[held].event

    found = await service_of(request).read(event_id, at)
    return Redirect(f"{path_prefix(request)}/events/{bare(found)}" + (f"?at={at}" if at else ""))


def event_list(reader: LedgerReader, limit: int, before: int | None = None) -> Context:
    """The newest events below an index. Only leaves are read, so large payloads cost nothing."""
    end = min(before or reader.size, reader.size)
    start = max(0, end - limit)
    leaves = [leaf for _, leaf in sorted(reader.log.leaves(range(start, end)).items(), reverse=True)]
    return {**describe_events(reader, leaves), "older": start or None}


def describe_events(reader: LedgerReader, events: Sequence[Leaf | EventView]) -> Context:
    """What a list of events needs beyond their leaves: what they are about, and their signers' roles."""
    cards = cards_of(reader, {event.subject for event in events})
    others = list({event.subject for event in events} - cards.keys())
    kinds = {status.digest: status.kind for status in lookups.manifest_statuses(reader, others)}
    key_ids = {event.subject for event in events if event.type.startswith(("key.", "ledger.", "quorum."))}
    reader.state.keys.prefetch(event.signer for event in events)
    return {
        "events": events,
        "cards": cards,
        "kinds": kinds,
        "keys": lookups.key_views(reader, key_ids),
        "roles": {event.index: reader.role_at(event.signer, event.index) for event in events},
        "credits": credits_of(reader, cards),
    }


def _manifest_credits(slug: str | None) -> Context:
    if slug == CATALOGUE:
        return {"catalogue": credit_for(slug), "credits": IN_CATALOGUE}
    return {"credits": [credit_for(slug)] if slug else []}


def _rerun_of(reader: LedgerReader, event: EventView) -> RerunView | None:
    """The rerun that an event requested or answered."""
    if event.type not in (RerunRequested.TYPE, RerunCompleted.TYPE):
        return None
    reruns = histories.run_rerun_page(reader, event.subject, SAFE_INTEGER, None).items
    return next((rerun for rerun in reruns if event.index in (rerun.index, rerun.result_index)), None)
