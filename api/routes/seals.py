"""Seals, auditors' signatures on them, and certificates."""

from typing import Annotated

from litestar import get, post
from litestar.params import PathParameter, QueryParameter

from api.problems import AnyRequest
from api.routes.parameters import DEFAULT_LIMIT, Cursor, Limit, Name
from api.worker.bodies import Body
from api.worker.service import service_of
from ledger.limits import KIB, SAFE_INTEGER
from ledger.shapes import convert
from ledger.strict_json import parse_json
from projections.node.sealing import add_signature
from projections.queries import seals
from projections.verify.certificate import Certificate
from projections.views import Page, SealView
from projections.wire import SealSignature


@get("/v1/seals", operation_id="listSeals", summary="Seals on all runs' results, newest first")
async def list_seals(
    request: AnyRequest,
    latest: Annotated[bool, QueryParameter(description="Only the newest, and each auditor's newest")] = False,
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
) -> Page[SealView]:
    """The cursor is a log size."""
    if latest:
        return Page(await service_of(request).read(seals.latest_seals))
    return await service_of(request).read(lambda reader: seals.seal_page(reader, limit, cursor))


@post("/v1/seals/{size:int}/signatures", status_code=200, operation_id="submitSealSignature", summary="Sign a seal")
async def submit_signature(request: AnyRequest, size: Annotated[int, PathParameter(ge=1, le=SAFE_INTEGER)]) -> SealView:
    """The signature is kept only if it verifies under the key of an auditor that this node names."""
    service = service_of(request)
    with Body(service.single_bodies) as body:
        data = await body.read(request.scope, request.receive, limit=8 * KIB, code="BODY_TOO_LARGE")
    line = convert(parse_json(data, "body"), SealSignature, "body").signature
    return await service.readers.run(lambda: add_signature(service.node, size, line, service.settings.auditors))


@get("/v1/runs/{digest:str}/certificate", operation_id="getCertificate", summary="A run's level and rank, under a seal")
async def get_certificate(
    request: AnyRequest,
    digest: Name,
    size: Annotated[int | None, QueryParameter(ge=1, description="The seal's log size; by default the newest")] = None,
) -> Certificate:
    return await service_of(request).read(lambda reader: seals.certificate(reader, digest, size))


ROUTES = [list_seals, submit_signature, get_certificate]
