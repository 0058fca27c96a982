"""Writing events, and reading them back."""

import asyncio
from functools import partial
from typing import Any

import msgspec
from litestar import Response, get, post
from litestar.response import Stream

from api import metrics
from api.problems import AnyRequest
from api.routes.parameters import DEFAULT_LIMIT, At, Cursor, Limit, Name
from api.worker.bodies import Body, open_each, split_batch
from api.worker.service import Service, service_of
from api.worker.writer import Outcome
from ledger import limits
from ledger.errors import Refusal
from ledger.events.statement import Event, open_envelope
from ledger.tlog.export import export_chunks
from ledger.tlog.receipt import Receipt
from projections.queries import lookups
from projections.queries.reader import Reading
from projections.views import EventView, LevelChange, Page
from projections.wire import BatchItem, BatchReply, ProvedEvent, problem_of

SUBMIT_PATH = "/v1/events"
_PART_EVENTS = 250
_INLINE_BYTES = 64 * limits.KIB


@post(SUBMIT_PATH, operation_id="submitEvent", summary="Append one signed event")
async def submit(request: AnyRequest) -> Response[Receipt]:
    """Answers 201 once the event is durable, or 200 if it was in the log already."""
    status, receipt = await append_one(service_of(request), request.scope, request.receive)
    return Response(receipt, status_code=status)


async def append_one(service: Service, scope: Any, receive: Any) -> tuple[int, Receipt]:
    origin = service.node.origin
    with Body(service.single_bodies) as body:
        try:
            data = await body.read(scope, receive, limit=limits.ENVELOPE_BYTES, code="ENVELOPE_TOO_LARGE")
            # A small envelope is checked sooner than a thread could be woken for it.
            small = len(data) < _INLINE_BYTES
            event = open_envelope(data, origin) if small else await service.at_door(lambda: open_envelope(data, origin))
            (outcome,) = await service.append([event], scope)
            if isinstance(outcome, Refusal):
                raise outcome
        except Refusal as refusal:
            metrics.refused.labels(refusal.code).inc()
            raise
    return 201 if outcome.new else 200, outcome.receipt


@post("/v1/events/batch", status_code=200, operation_id="submitBatch", summary="Append up to 1,000 events, in order")
async def submit_batch(request: AnyRequest) -> BatchReply:
    """Each event is accepted or refused by itself, and has its own status."""
    service = service_of(request)
    with Body(service.bulk_bodies) as body:
        data = await body.read(request.scope, request.receive, limit=limits.BATCH_BYTES, code="BATCH_TOO_LARGE")
        envelopes = await service.at_door(lambda: split_batch(data))
        # Checking a signature frees the GIL, so the parts of a large batch overlap.
        parts = (envelopes[start : start + _PART_EVENTS] for start in range(0, len(envelopes), _PART_EVENTS))
        checks = (service.at_door(partial(open_each, part, service.node.origin)) for part in parts)
        opened = [each for part in await asyncio.gather(*checks) for each in part]
        events = [each for each in opened if isinstance(each, Event)]
        outcomes = iter(await service.append(events, request.scope) if events else ())
    return BatchReply([_item(next(outcomes) if isinstance(each, Event) else each) for each in opened])


@get("/v1/events", operation_id="listEvents", summary="Events in log order")
async def list_events(
    request: AnyRequest, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None, at: At = None
) -> Page[EventView]:
    """The cursor is a log index. A page of large events may hold fewer than `limit`."""
    return await service_of(request).read(lambda reading: lookups.event_page(reading, limit, cursor), at)


@get("/v1/events/{id:str}", operation_id="getEvent", summary="One event, with a fresh receipt")
async def get_event(request: AnyRequest, id: Name) -> ProvedEvent:
    """Takes an event id or its prefix, or a log index of up to 7 digits."""
    service = service_of(request)

    def read(reading: Reading) -> ProvedEvent:
        (event,) = lookups.events_at(reading, [reading.event_index(id)])
        receipt = reading.log.receipt(event.index, event.leaf, service.node.guard.give_out(reading.log))
        members: dict[str, Any] = msgspec.structs.asdict(event)
        return ProvedEvent(**members, receipt=receipt)

    return await service.read(read)


@get("/v1/events/{id:str}/level-changes", operation_id="getLevelChanges", summary="The levels that an event changed")
async def get_level_changes(request: AnyRequest, id: Name) -> Page[LevelChange]:
    return Page(await service_of(request).read(lambda reading: lookups.level_changes(reading, reading.event_index(id))))


@get("/v1/export", operation_id="getExport", media_type="application/jsonl", summary="The whole log, from one snapshot")
async def get_export(request: AnyRequest) -> Stream:
    service = service_of(request)
    return await service.download(
        lambda reading: export_chunks(service.node.checkpoint_of(reading), reading.log.pages(reading.size)),
        "application/jsonl",
    )


def _item(outcome: Outcome) -> BatchItem:
    if isinstance(outcome, Refusal):
        metrics.refused.labels(outcome.code).inc()
        found = problem_of(outcome)
        return BatchItem(found.status, problem=found)
    return BatchItem(201 if outcome.new else 200, outcome.receipt)


ROUTES = [submit, submit_batch, list_events, get_event, get_level_changes, get_export]
