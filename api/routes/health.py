"""Health checks and metrics, for load balancers and monitoring."""

import asyncio
import time
from datetime import datetime
from functools import partial
from math import nan

from litestar import Response, get

from api import metrics
from api.problems import AnyRequest
from api.worker.service import Service, service_of
from api.worker.threads import in_time
from ledger.errors import LedgerError, Unavailable
from ledger.store import quotas
from ledger.store.log import witnessed_head
from ledger.times import describe_lead, now
from projections.queries.backlog import backlog
from projections.queries.reader import LedgerReader
from projections.queries.seals import newest_audited_size
from projections.wire import Health

_HEAD_WITHIN_S = 3


@get("/healthz", operation_id="getHealth", summary="The process is alive")
async def get_health() -> Health:
    return Health("ok")


@get("/readyz", operation_id="getReadiness", summary="The node can serve")
async def get_readiness(request: AnyRequest) -> Health:
    """The database answers, and holds every checkpoint that this node has served. A writing node can also append."""
    service = service_of(request)

    def check(reader: LedgerReader) -> str | None:
        service.node.require_ready(reader)
        if service.appends.last_commit_failed:  # no append reaches an unready node, so test a write here
            quotas.probe(reader.session, int(time.time()))
        return describe_lead(reader.head.recorded_at, now())

    lead = await service.readers.check_health(check)
    return Health("ready", [lead] if lead else [])


@get("/metrics", operation_id="getMetrics", media_type="text/plain", summary="Prometheus metrics")
async def get_metrics(request: AnyRequest) -> Response[bytes]:
    """This answers during a database outage too. `kiledger_database_up` is then 0."""
    service, folder = service_of(request), service_of(request).settings.metrics_folder
    try:
        async with in_time(_HEAD_WITHIN_S):
            await service.readers.check_health(partial(_measure, service))
        metrics.database_up.set(1)
    except LedgerError:
        metrics.database_up.set(0)
    if folder:
        await asyncio.sleep(2 * metrics.SHARE_EVERY_S)  # wait until the other workers have shared their counts
    return Response(metrics.render(folder, queued=service.appends.queued), media_type="text/plain; version=0.0.4")


def _measure(service: Service, reader: LedgerReader) -> None:
    """Set the gauges. An age is NaN until there is a witnessed checkpoint or an audited seal to measure."""
    metrics.log_size.set(reader.size)
    metrics.time_ahead.set(max(0, -_age_s(reader.head.recorded_at)))
    witnessed, audited = witnessed_head(reader.session), newest_audited_size(reader)
    metrics.witnessed_size.set(witnessed.size if witnessed else 0)
    metrics.witnessed_age.set(max(0, time.time() - witnessed.cosigned_at) if witnessed else nan)
    metrics.audited_size.set(audited or 0)
    metrics.audited_age.set(max(0, _age_s(reader.log.recorded_at(audited - 1))) if audited else nan)
    settings = service.settings
    metrics.witnesses.set(len(settings.witnesses.witnesses) if settings.witnesses else 0)
    seal_every_s = None if settings.read_only else settings.seal_every_s
    metrics.show_backlog(backlog(reader, settings.auditors, seal_every_s=seal_every_s))
    try:
        service.node.require_ready(reader)
        metrics.ready.set(1)
    except Unavailable:
        metrics.ready.set(0)


def _age_s(recorded_at: str) -> float:
    return (now() - datetime.fromisoformat(recorded_at)).total_seconds()


ROUTES = [get_health, get_readiness, get_metrics]
