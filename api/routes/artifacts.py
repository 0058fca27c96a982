"""Artifacts: the bytes behind the digests in the log. And the plan of reruns, which depends on what code is held."""

from collections.abc import AsyncIterator

import msgspec
from litestar import Response, get, post, put
from litestar.response.base import ASGIResponse

from api.problems import AnyRequest
from api.routes.parameters import At, Filter, Name
from api.worker.bodies import Body
from api.worker.service import Service, service_of
from ledger.errors import Malformed
from ledger.limits import MIB
from ledger.shapes import convert
from ledger.strict_json import parse_json
from projections.planning import most_telling_first
from projections.queries import artifacts
from projections.queries.plan import planned_reruns
from projections.views import ArtifactStatus, Page, PlannedRerun, RunArtifact
from projections.wire import ArtifactQuery, Uploaded


@get(
    "/v1/artifacts/{digest:str}",
    operation_id="getArtifact",
    media_type="application/octet-stream",
    summary="An artifact's bytes",
)
async def get_artifact(request: AnyRequest, digest: Name) -> ASGIResponse:
    """Check their SHA-256 against the digest. An erased artifact gives 410."""
    return await service_of(request).artifacts.download(digest, request.scope)


@put(
    "/v1/artifacts/{digest:str}",
    status_code=201,
    operation_id="submitArtifact",
    summary="Send a published artifact's bytes",
)
async def put_artifact(request: AnyRequest, digest: Name) -> Response[Uploaded]:
    """It needs no key, since the digest proves the bytes. Answers 200, without reading them, if they are held."""

    async def body() -> AsyncIterator[bytes]:
        while (message := await request.receive())["type"] == "http.request":
            yield message.get("body", b"")
            if not message.get("more_body"):
                return
        raise Malformed("BODY_INCOMPLETE", "body", "ended before it was complete; send the request again")

    length = request.headers.get("content-length", "")
    whole, is_new = await service_of(request).artifacts.upload(
        digest, body(), int(length) if length.isdecimal() else None, request.scope
    )
    return Response(Uploaded(whole), status_code=201 if is_new else 200)


@post(
    "/v1/artifact-lookups",
    status_code=200,
    operation_id="lookUpArtifacts",
    summary="The state of up to 1,000 artifacts",
)
async def look_up_artifacts(request: AnyRequest) -> Page[ArtifactStatus]:
    """A digest that was never published, and that no manifest names, is left out."""
    service = service_of(request)
    with Body(service.bulk_bodies) as body:
        data = await body.read(request.scope, request.receive, limit=MIB, code="BATCH_TOO_LARGE")
        digests = convert(parse_json(data, "body"), ArtifactQuery, "body").digests
    return Page(
        await service.artifacts.with_held(await service.read(lambda reader: artifacts.statuses(reader, digests)))
    )


@get("/v1/runs/{digest:str}/artifacts", operation_id="getRunArtifacts", summary="The files behind a run")
async def get_run_artifacts(request: AnyRequest, digest: Name, at: At = None) -> Page[RunArtifact]:
    """Lists what the run, its implementation and its reruns name."""
    service = service_of(request)
    return Page(await service.artifacts.of_run(await service.read(lambda reader: artifacts.of_run(reader, digest), at)))


@get("/v1/rerun-plan", operation_id="getRerunPlan", summary="The runs that are most worth a rerun")
async def get_rerun_plan(request: AnyRequest, runner: Filter = None) -> Page[PlannedRerun]:
    """With `runner`, it leaves out the runs for which that runner's confirmation would change nothing."""
    service = service_of(request)
    planned = await service.readers.search(lambda reader: planned_reruns(reader, runner))
    return Page(await plan_with_held(service, planned))


async def plan_with_held(service: Service, planned: list[PlannedRerun]) -> list[PlannedRerun]:
    held = await service.artifacts.held({each.source for each in planned if each.has_source and each.source})
    return most_telling_first(msgspec.structs.replace(each, has_source=each.source in held) for each in planned)


ROUTES = [get_artifact, put_artifact, look_up_artifacts, get_run_artifacts, get_rerun_plan]
