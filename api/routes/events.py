"""Writing events, and reading them back."""

from collections.abc import Generator
from typing import Annotated, Any

import msgspec
from litestar import Response, get, post
from litestar.params import QueryParameter
from litestar.response.base import ASGIResponse

from api import metrics
from api.problems import AnyRequest
from api.routes.parameters import DEFAULT_LIMIT, At, Cursor, Filter, Limit, Name, Witnessed
from api.worker.bodies import Body
from api.worker.service import Service, service_of
from api.worker.writer import Outcome
from ledger import limits
from ledger.errors import Invalid, Refusal
from ledger.events.predicates import PREDICATES, includes
from ledger.store.log import head_covering
from ledger.tlog.receipt import Receipt
from projections.queries import lookups
from projections.queries.reader import LedgerReader, start_of
from projections.views import EventView, LevelChange, Page
from projections.wire import BatchItem, BatchReply, ProvedEvent, problem_of

SUBMIT_PATH = "/v1/events"


@post(SUBMIT_PATH, operation_id="submitEvent", summary="Append one signed event")
async def submit(request: AnyRequest) -> Response[Receipt]:
    """Answers 201 once the event is durable, or 200 if it was in the log already."""
    status, receipt = await append_one(service_of(request), request.scope, request.receive)
    return Response(receipt, status_code=status)


async def append_one(service: Service, scope: Any, receive: Any) -> tuple[int, Receipt]:
    with Body(service.single_bodies) as body:
        try:
            data = await body.read(scope, receive, limit=limits.ENVELOPE_BYTES, code="ENVELOPE_TOO_LARGE")
            outcome = await service.appends.append_one(data, scope)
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
        return BatchReply([_item(outcome) for outcome in await service.appends.append_batch(data, request.scope)])


@get("/v1/events", operation_id="listEvents", summary="Events in log order")
async def list_events(
    request: AnyRequest,
    kind: Annotated[str | None, QueryParameter(name="type")] = None,
    signer: Filter = None,
    subject: Filter = None,
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
    at: At = None,
) -> Page[EventView]:
    """The cursor is a log index. A page of large events may hold fewer than `limit`."""
    if kind and kind not in PREDICATES:
        raise Invalid("INVALID_PARAMETER", "type", f"must be one of {', '.join(PREDICATES)}")
    filters = {"type": kind, "signer": signer, "subject": subject}
    is_old_replay = bool(at and cursor and not any(filters.values())) and _is_from_release_1_1(request)

    def read(reader: LedgerReader) -> Page[EventView]:
        # A mirror of release 1.1 reads ahead, and would take a new kind of event for tampering. If its list ends with
        # the upgrade, it reaches that event first, and asks to be upgraded.
        charters = reader.state.charters if is_old_replay else ()
        upgrade = next((row.log_index for row in charters if includes(row.policy, "v3")), None)
        if upgrade and start_of(cursor) <= upgrade:
            reader = reader.at(upgrade + 1)
        return lookups.event_page(reader, limit, cursor, **filters)

    return await service_of(request).read(read, at)


def _is_from_release_1_1(request: AnyRequest) -> bool:
    """Only our own client sends `fresh`, and since release 1.2 it gives its name."""
    return "fresh" in request.query_params and request.headers.get("user-agent", "").startswith("python-httpx")


@get("/v1/events/{id:str}", operation_id="getEvent", summary="One event, with a fresh receipt")
async def get_event(request: AnyRequest, id: Name, witnessed: Witnessed = False) -> ProvedEvent:
    """Takes an event id or its prefix, or a log index of up to 7 digits."""
    service = service_of(request)

    def read(reader: LedgerReader) -> ProvedEvent:
        (event,) = lookups.events_at(reader, [reader.event_index(id)])
        head = (
            head_covering(reader.session, event.index + 1, reader.log_key)
            if witnessed
            else service.node.guard.head_for_reader(reader.log)
        )
        receipt = reader.log.receipt(event.index, event.leaf, size=head.size, checkpoint=head.checkpoint)
        members: dict[str, Any] = msgspec.structs.asdict(event)
        return ProvedEvent(**members, receipt=receipt)

    return await service.read(read)


@get("/v1/events/{id:str}/level-changes", operation_id="getLevelChanges", summary="The levels that an event changed")
async def get_level_changes(request: AnyRequest, id: Name) -> Page[LevelChange]:
    return Page(await service_of(request).read(lambda reader: lookups.level_changes(reader, reader.event_index(id))))


@get("/v1/export", operation_id="getExport", media_type="application/jsonl", summary="The whole log, from one snapshot")
async def get_export(request: AnyRequest) -> ASGIResponse:
    service = service_of(request)

    def produce() -> Generator[bytes, None, None]:
        with service.node.reading(snapshot=True) as reader:
            yield from reader.export(service.node.checkpoint_of(reader))

    return await service.exports.prepare(produce, "application/jsonl", request.scope)


def _item(outcome: Outcome) -> BatchItem:
    if isinstance(outcome, Refusal):
        metrics.refused.labels(outcome.code).inc()
        found = problem_of(outcome)
        return BatchItem(found.status, problem=found)
    return BatchItem(201 if outcome.new else 200, outcome.receipt)


ROUTES = [submit, submit_batch, list_events, get_event, get_level_changes, get_export]
