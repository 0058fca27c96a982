"""Runs, their histories, and their cohorts."""

from collections.abc import Generator
from inspect import Parameter, Signature
from typing import Annotated, Any, Literal, get_args

from litestar import get
from litestar.di import NamedDependency, Provide
from litestar.params import QueryParameter
from litestar.response.base import ASGIResponse
from msgspec import convert
from msgspec.structs import FieldInfo, fields

from api.problems import AnyRequest
from api.routes.parameters import DEFAULT_LIMIT, At, Cursor, Filter, Limit, Name, Witnessed
from api.worker.service import service_of
from ledger.limits import SAFE_INTEGER
from projections import views
from projections.queries import cohorts, histories, runs, search, serving
from projections.queries.dossiers import dossier_chunks
from projections.queries.reader import digest_prefix
from projections.views import Page


async def _run_filter(**given: Any) -> views.RunFilter:
    return convert(given, views.RunFilter)


def _query_parameter(field: FieldInfo) -> Parameter:
    kind, about = get_args(field.type)
    bounds: dict[str, Any] = {int | None: {"ge": 1, "le": SAFE_INTEGER}, str | None: {"max_length": 500}}.get(kind, {})
    if about.choices:
        kind, bounds = Literal[about.choices] | None, {}
    annotation = Annotated[kind, QueryParameter(name=field.encode_name, description=about.help, **bounds)]  # type: ignore[valid-type]
    return Parameter(field.encode_name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


# Litestar finds a function's query parameters in its signature, so one is made from the fields of `RunFilter`.
_PARAMETERS = [_query_parameter(field) for field in fields(views.RunFilter)]
vars(_run_filter)["__signature__"] = Signature(_PARAMETERS)
_run_filter.__annotations__ |= {each.name: each.annotation for each in _PARAMETERS}
_FILTERED = {"wanted": Provide(_run_filter)}


@get("/v1/runs", operation_id="listRuns", summary="Find runs", dependencies=_FILTERED)
async def list_runs(
    request: AnyRequest,
    wanted: NamedDependency[views.RunFilter],
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
    at: At = None,
) -> Page[views.RunView]:
    """Runs come in the order of their ingestion, unless `sort` is given."""
    return await service_of(request).readers.search(lambda reader: search.run_page(reader, wanted, limit, cursor), at)


@get("/v1/cohorts", operation_id="listCohorts", summary="Find cohorts, with their leaders", dependencies=_FILTERED)
async def list_cohorts(
    request: AnyRequest,
    wanted: NamedDependency[views.RunFilter],
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
    at: At = None,
) -> Page[views.LedCohort]:
    """Lists the cohorts that hold a matching run, in the order of the first such run."""
    return await service_of(request).readers.search(
        lambda reader: search.cohort_list(reader, wanted, limit, cursor), at
    )


@get("/v1/runs/{digest:str}", operation_id="getRun", summary="A run's evidence level and rank")
async def get_run(request: AnyRequest, digest: Name, at: At = None) -> views.RunView:
    service = service_of(request)
    if at is None:
        return await service.readers.run_view(digest)
    return await service.read(lambda reader: runs.run_view(reader, digest), at)


@get("/v1/runs/{digest:str}/history", operation_id="getHistory", summary="Every event that touched a run")
async def get_history(
    request: AnyRequest, digest: Name, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None, at: At = None
) -> Page[views.HistoryItem]:
    return await service_of(request).read(lambda reader: histories.history_page(reader, digest, limit, cursor), at)


@get("/v1/runs/{digest:str}/reruns", operation_id="getRunReruns", summary="A run's controlled reruns")
async def get_reruns(
    request: AnyRequest, digest: Name, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None, at: At = None
) -> Page[views.RerunView]:
    return await service_of(request).read(lambda reader: histories.run_rerun_page(reader, digest, limit, cursor), at)


@get("/v1/runs/{digest:str}/attestations", operation_id="getAttestations", summary="Community statements on a run")
async def get_attestations(
    request: AnyRequest,
    digest: Name,
    signer: Filter = None,
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
    at: At = None,
) -> Page[views.AttestationView]:
    """`signer` is a whole key id."""
    key_id = digest_prefix(signer) if signer else None
    return await service_of(request).read(
        lambda reader: histories.attestation_page(reader, digest, limit, cursor, signer=key_id), at
    )


@get("/v1/runs/{digest:str}/dossier", operation_id="getDossier", summary="A run's offline proof")
async def get_dossier(
    request: AnyRequest,
    digest: Name,
    wanted: Annotated[
        Literal["evidence"] | None, QueryParameter(name="scope", description="Leave out notes and reports")
    ] = None,
    at: At = None,
    witnessed: Witnessed = False,
) -> ASGIResponse:
    """`at` and `witnessed` apply to `scope=evidence` alone."""
    service = service_of(request)

    def produce() -> Generator[bytes, None, None]:
        with service.node.signing() as (reader, permit):
            if wanted and witnessed:
                permit = permit.under_witnessed(reader.log_key, covering=at or reader.run(digest).log_index + 1)
            if wanted:
                reader = reader.at(at or permit.checkpoint.size)
            yield from dossier_chunks(reader, digest, permit, evidence_only=bool(wanted))

    return await service.dossiers.prepare(produce, "application/json", request.scope)


@get("/v1/cohorts/{id:str}", operation_id="getCohort", summary="A cohort's eligible runs, ranked")
async def get_cohort(
    request: AnyRequest, id: Name, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None, at: At = None
) -> views.CohortPage:
    """Takes a cohort id or a comparison key. Later pages are read at the log size of the first."""
    size = cohorts.cursor_size(cursor) or at
    return await service_of(request).read(lambda reader: cohorts.cohort_page(reader, id, limit, cursor), size)


@get("/v1/cohorts/{id:str}/records", operation_id="getRecords", summary="A cohort's record progression")
async def get_records(
    request: AnyRequest, id: Name, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None, at: At = None
) -> Page[views.RecordRun]:
    return await service_of(request).read(lambda reader: cohorts.record_page(reader, id, limit, cursor), at)


@get("/v1/serving-cohorts/{key:str}", operation_id="getServingCohort", summary="Comparable serving runs, best first")
async def get_serving_cohort(
    request: AnyRequest, key: Name, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None, at: At = None
) -> views.ServingCohortPage:
    """Takes a run's `serving.cohortKey`. Lists the standing, valid runs. This is a comparison, and no rank."""
    return await service_of(request).read(lambda reader: serving.cohort_page(reader, key, limit, cursor), at)


ROUTES = [
    list_runs,
    get_run,
    get_history,
    get_reruns,
    get_attestations,
    get_dossier,
    list_cohorts,
    get_cohort,
    get_records,
    get_serving_cohort,
]
