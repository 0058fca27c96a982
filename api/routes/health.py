"""For load balancers and monitoring."""

from contextlib import suppress

from litestar import Response, get

from api import metrics
from api.problems import AnyRequest
from api.worker.service import service_of
from ledger.errors import LedgerError, Unavailable
from projections.queries.reader import LedgerReader
from projections.wire import Health


@get("/healthz", operation_id="getHealth", summary="The process is alive")
async def get_health() -> Health:
    return Health("ok")


@get("/readyz", operation_id="getReadiness", summary="The node can serve")
async def get_readiness(request: AnyRequest) -> Health:
    """The database answers and extends all that this node gave out, and takes writes unless the node is read-only."""
    service = service_of(request)

    def check(reader: LedgerReader) -> None:
        service.node.guard.checked_head(reader.log)
        if not service.node.read_only and not reader.session.accepts_writes():
            raise Unavailable("DATABASE_READ_ONLY", "database", "takes no writes; promote it, or serve --read-only")

    await service.read(check)
    return Health("ready")


@get("/metrics", operation_id="getMetrics", media_type="text/plain", summary="Prometheus metrics")
async def get_metrics(request: AnyRequest) -> Response[bytes]:
    with suppress(LedgerError):  # metrics matter most during an outage
        metrics.log_size.set(await service_of(request).read(lambda reader: reader.size))
    return Response(metrics.render(), media_type="text/plain; version=0.0.4")


ROUTES = [get_health, get_readiness, get_metrics]
