"""Prometheus metrics. With PROMETHEUS_MULTIPROC_DIR set, as `serve` does, they are summed over all workers."""

import os
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest, multiprocess

_registry = CollectorRegistry()

_requests = Counter("kiledger_http_requests", "Requests answered", ["method", "route", "status"], registry=_registry)
_latency = Histogram("kiledger_http_request_seconds", "Time to answer", ["route"], registry=_registry)
appended = Counter("kiledger_events_appended", "Events that this node appended", ["type"], registry=_registry)
repeated = Counter("kiledger_events_repeated", "Events that were in the log already", registry=_registry)
refused = Counter("kiledger_events_refused", "Events refused", ["code"], registry=_registry)
commit_seconds = Histogram("kiledger_commit_seconds", "Time to sequence and commit a group", registry=_registry)
commit_failures = Counter("kiledger_commit_failures", "Groups that did not commit", ["code"], registry=_registry)
queued = Gauge("kiledger_queued_events", "Events waiting to commit", registry=_registry, multiprocess_mode="livesum")
log_size = Gauge("kiledger_log_size", "Events in the log", registry=_registry, multiprocess_mode="mostrecent")


@cache
def _request_series(method: str, route: str, status: int) -> tuple[Counter, Histogram]:
    return _requests.labels(method, route, status), _latency.labels(route)


def observe_request(method: str, route: str, status: int, seconds: float) -> None:
    count, latency = _request_series(method if method in ("GET", "HEAD", "POST") else "other", route, status)
    count.inc()
    latency.observe(seconds)


def render() -> bytes:
    if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
        return generate_latest(_registry)
    summed = CollectorRegistry()
    multiprocess.MultiProcessCollector(summed)  # type: ignore[no-untyped-call]
    return generate_latest(summed)
