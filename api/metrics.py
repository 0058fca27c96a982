"""Prometheus metrics. Each worker counts in its own memory, and shares a copy with the others through a folder.

The library's own multiprocess mode is not used: it maps files into memory, so a full disk would kill the worker.
"""

import os
import shutil
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Final

import msgspec
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, generate_latest

from ledger.files.atomic import locked
from projections.queries.backlog import Backlog

SHARE_EVERY_S: Final = 0.25
# A copy this old comes from a dead or frozen worker. Its counters still count, but its gauges are ignored.
_STALE_S: Final = 2
_FOLDER_PREFIX: Final = "kiledger-metrics-"

_registry = CollectorRegistry()

_requests = Counter("kiledger_http_requests", "Requests answered", ["method", "route", "status"], registry=_registry)
_latency = Histogram("kiledger_http_request_seconds", "Time to answer", ["route"], registry=_registry)
appended = Counter("kiledger_events_appended", "Events that this node appended", ["type"], registry=_registry)
repeated = Counter("kiledger_events_repeated", "Events that were in the log already", registry=_registry)
refused = Counter("kiledger_events_refused", "Events refused", ["code"], registry=_registry)
commit_seconds = Histogram("kiledger_commit_seconds", "Time to sequence and commit a group", registry=_registry)
commit_failures = Counter("kiledger_commit_failures", "Groups that did not commit", ["code"], registry=_registry)
witness_answers = Counter(
    "kiledger_witness_answers", "Cosignatures, objections and failures", ["witness", "outcome"], registry=_registry
)
_queued = Gauge("kiledger_queued_events", "Events waiting to commit", registry=_registry)

# The worker that answers /metrics reads these values afresh, so they are not summed over workers.
_seen = CollectorRegistry()
database_up = Gauge("kiledger_database_up", "Whether the database answered just now", registry=_seen)
log_size = Gauge("kiledger_log_size", "Events in the log", registry=_seen)
time_ahead = Gauge("kiledger_time_ahead_seconds", "How far the log's time is ahead of the clock", registry=_seen)
witnessed_size = Gauge("kiledger_witnessed_size", "Events under the witnessed checkpoint", registry=_seen)
witnessed_age = Gauge("kiledger_witnessed_age_seconds", "Time since a quorum of witnesses cosigned", registry=_seen)
audited_size = Gauge("kiledger_audited_seal_size", "Events under the newest audited seal", registry=_seen)
audited_age = Gauge("kiledger_audited_seal_age_seconds", "Age of the newest audited seal's last event", registry=_seen)
ready = Gauge("kiledger_ready", "Whether the node passes the checks of /readyz", registry=_seen)
witnesses = Gauge("kiledger_witnesses", "Witnesses that this node is set up to ask", registry=_seen)
_unsealed = Gauge("kiledger_seal_overdue_seconds", "How late the next seal is; 0 if none is due", registry=_seen)
_unaudited = Gauge(
    "kiledger_unaudited_seconds", "How long a seal has waited for this auditor", ["auditor"], registry=_seen
)
_RUNNER: Final = ("runner", "operator", "host")
_open_requests = Gauge("kiledger_open_requests", "Rerun requests that await this runner", _RUNNER, registry=_seen)
_next_expiry = Gauge("kiledger_next_expiry_seconds", "Time until the first of them expires", _RUNNER, registry=_seen)
_runner_silent = Gauge(
    "kiledger_runner_silent_seconds", "How long this runner has had requests and sent nothing", _RUNNER, registry=_seen
)
_open_reports = Gauge("kiledger_open_reports", "Reports that are neither closed nor erased", registry=_seen)
_oldest_report = Gauge("kiledger_oldest_open_report_seconds", "Age of the oldest of them", registry=_seen)


class _Family(msgspec.Struct):
    name: str
    documentation: str
    type: str
    samples: list[tuple[str, dict[str, str], float]]


@cache
def _request_series(method: str, route: str, status: int) -> tuple[Counter, Histogram]:
    return _requests.labels(method, route, status), _latency.labels(route)


def observe_request(method: str, route: str, status: int, seconds: float) -> None:
    count, latency = _request_series(method if method in ("GET", "HEAD", "POST") else "other", route, status)
    count.inc()
    latency.observe(seconds)


@contextmanager
def shared_folder() -> Iterator[Path]:
    """A folder for one server's workers. Those that killed servers have left behind are removed first."""
    for claim in Path(tempfile.gettempdir()).glob(f"{_FOLDER_PREFIX}*/claimed"):
        with suppress(OSError), locked(claim.parent, wait_s=0):  # a living server holds the lock
            shutil.rmtree(claim.parent)
    with tempfile.TemporaryDirectory(prefix=_FOLDER_PREFIX) as name, locked(folder := Path(name)):
        (folder / "claimed").touch()
        yield folder


def show_backlog(backlog: Backlog) -> None:
    _unsealed.set(backlog.unsealed_s)
    _open_reports.set(backlog.open_reports)
    _oldest_report.set(backlog.oldest_report_s)
    for gauge in (_unaudited, _open_requests, _next_expiry, _runner_silent):
        gauge.clear()  # a runner with nothing left to do has no series
    for auditor, seconds in backlog.unaudited_s.items():
        _unaudited.labels(auditor).set(seconds)
    for queue in backlog.queues:
        runner = queue.runner, queue.operator, queue.host
        _open_requests.labels(*runner).set(queue.requests)
        _next_expiry.labels(*runner).set(queue.next_expiry_s)
        _runner_silent.labels(*runner).set(queue.silent_s)


def share(folder: Path, *, queued: int) -> None:
    draft = folder / f"{os.getpid()}.tmp"
    draft.write_bytes(msgspec.json.encode(_own(queued)))
    draft.replace(draft.with_suffix(".json"))


def render(folder: Path | None, *, queued: int) -> bytes:
    """The text for /metrics, summed over the workers that share `folder`."""
    return generate_latest(_Sum([*_own(queued), *(_of_others(folder) if folder else ())])) + generate_latest(_seen)


def _own(queued: int) -> list[_Family]:
    _queued.set(queued)
    return [
        _Family(
            metric.name,
            metric.documentation,
            metric.type,
            [(each.name, each.labels, each.value) for each in metric.samples if not each.name.endswith("_created")],
        )
        for metric in _registry.collect()
    ]


def _of_others(folder: Path) -> Iterator[_Family]:
    for file in set(folder.glob("*.json")) - {folder / f"{os.getpid()}.json"}:
        with suppress(OSError, msgspec.DecodeError):
            is_live = time.time() - file.stat().st_mtime < _STALE_S
            families = msgspec.json.decode(file.read_bytes(), type=list[_Family])
            yield from (family for family in families if is_live or family.type != "gauge")


class _Sum(msgspec.Struct):
    """A Prometheus collector that adds up the samples with the same name and labels."""

    families: list[_Family]

    def collect(self) -> Iterator[Metric]:
        for name, family in {family.name: family for family in self.families}.items():
            totals: dict[tuple[str, tuple[tuple[str, str], ...]], float] = defaultdict(float)
            samples = (sample for each in self.families if each.name == name for sample in each.samples)
            for sample, labels, value in samples:
                totals[sample, tuple(labels.items())] += value
            metric = Metric(name, family.documentation, family.type)
            for (sample, pairs), value in totals.items():
                metric.add_sample(sample, dict(pairs), value)
            yield metric
