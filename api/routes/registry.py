"""The ledger itself, its manifests, its keys and its queues."""

from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Any

from litestar import get, post
from litestar.params import QueryParameter

from api.problems import AnyRequest
from api.routes.parameters import DEFAULT_LIMIT, At, Cursor, Filter, Limit, Name
from api.worker.bodies import Body
from api.worker.service import service_of
from ledger.errors import Invalid
from ledger.limits import MIB
from ledger.shapes import convert
from ledger.strict_json import parse_json
from ledger.times import format_time
from projections import views
from projections.queries import histories, lookups, search
from projections.queries.reader import LedgerReader, digest_prefix
from projections.views import Page
from projections.wire import LogSize, ManifestQuery


@get("/v1/ledger", operation_id="getLedger", summary="The ledger's origin, key and size")
async def get_ledger(request: AnyRequest) -> views.LedgerView:
    return await service_of(request).readers.look_up(lookups.ledger)


@get("/v1/ledger/size", operation_id="getSizeAt", summary="The log's size at a moment")
async def get_size_at(
    request: AnyRequest, time: Annotated[str, QueryParameter(max_length=64, description="RFC 3339, UTC by default")]
) -> LogSize:
    try:
        given = datetime.fromisoformat(time)
        moment = format_time(given if given.tzinfo else given.replace(tzinfo=UTC))
    except (ValueError, OverflowError):
        raise Invalid("INVALID_PARAMETER", "time", "must be a time like 2026-09-01T10:00:00Z") from None
    return LogSize(await service_of(request).read(lambda reader: reader.log.size_at(moment, reader.size)))


@get("/v1/totals", operation_id="getTotals", summary="Runs by level, source and hardware")
async def get_totals(request: AnyRequest, at: At = None) -> views.Totals:
    return await service_of(request).readers.search(search.totals, at)


@get("/v1/manifests/{digest:str}", operation_id="getManifest", summary="A manifest, normalised")
async def get_manifest(request: AnyRequest, digest: Name, at: At = None) -> dict[str, Any]:
    return await service_of(request).read(lambda reader: lookups.manifest(reader, digest).document, at)


@post("/v1/manifest-lookups", status_code=200, operation_id="lookUpManifests", summary="Which manifests are held")
async def look_up_manifests(request: AnyRequest, at: At = None) -> Page[views.ManifestStatus]:
    """Changes nothing. It is a POST only because 1,000 digests do not fit a URL."""
    service = service_of(request)
    with Body(service.bulk_bodies) as body:
        data = await body.read(request.scope, request.receive, limit=MIB, code="BODY_TOO_LARGE")
    asked = convert(parse_json(data, "body"), ManifestQuery, "body")
    find = partial(lookups.manifest_statuses, digests=asked.digests, documents=asked.documents)
    return Page(await service.read(find, at))


@get("/v1/keys", operation_id="listKeys", summary="Granted keys, revoked ones included")
async def list_keys(
    request: AnyRequest,
    banned: Annotated[bool, QueryParameter(description="List the banned community keys instead")] = False,
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
    at: At = None,
) -> Page[views.KeyView]:
    return await service_of(request).read(lambda reader: lookups.key_page(reader, limit, cursor, banned=banned), at)


@get("/v1/keys/{id:str}", operation_id="getKey", summary="Any key that the log has seen")
async def get_key(request: AnyRequest, id: Name, at: At = None) -> views.KeyView:
    return await service_of(request).read(lambda reader: lookups.key(reader, id), at)


@get("/v1/keys/{id:str}/acts", operation_id="listActs", summary="What a key did as a maintainer or admin")
async def list_acts(
    request: AnyRequest, id: Name, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> Page[views.EventView]:
    """The cursor is a log index."""
    return await service_of(request).read(lambda reader: lookups.act_page(reader, id, limit, cursor))


@get("/v1/reruns", operation_id="listReruns", summary="The rerun queue")
async def list_reruns(
    request: AnyRequest,
    runner: Filter = None,
    wanted: Annotated[views.RerunState | None, QueryParameter(name="state")] = None,
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
    at: At = None,
) -> Page[views.RerunView]:
    def read(reader: LedgerReader) -> Page[views.RerunView]:
        key_id = digest_prefix(runner) if runner else None
        if key_id and len(key_id) < len("sha256:") + 64:
            key_id = lookups.key(reader, key_id).id
        return histories.rerun_page(reader, limit, cursor, runner=key_id, state=wanted)

    return await service_of(request).read(read, at)


@get("/v1/reports", operation_id="listReports", summary="The report queue")
async def list_reports(
    request: AnyRequest,
    wanted: Annotated[views.ReportState | None, QueryParameter(name="state")] = None,
    run: Filter = None,
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
    at: At = None,
) -> Page[views.ReportView]:
    return await service_of(request).read(
        lambda reader: histories.report_page(reader, limit, cursor, state=wanted, run=run or None), at
    )


ROUTES = [
    get_ledger,
    get_size_at,
    get_totals,
    get_manifest,
    look_up_manifests,
    list_keys,
    get_key,
    list_acts,
    list_reruns,
    list_reports,
]
