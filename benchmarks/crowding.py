"""What cheap reads take beside a crowd that asks for costly ones, at ten times the catalogue."""

import os
import random
import statistics
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Final

import httpx

from benchmarks import load
from benchmarks.measuring import Bench, report
from keys.encoding import sha256_name
from kiledger.readers.reader import read_manifests
from ledger.files.source import InputFile
from ledger.limits import MIB
from ledger.manifests.manifest import RUN_KINDS, Manifest, parse_manifest
from testbed.crowds import LARGE_PATH, Crowd, ask
from testbed.ledgers import Workshop
from testbed.serving import Server, peak_memory, process_tree

_TIMES: Final = 10
_VISITORS: Final = 32
_UNREAD: Final = 150
_WORDS: Final = "/v1/runs?q=a+b+c+d+e+f+1+2+3+4+5+6"
# A cursor beyond the log's size would be answered without a search.
_DEEP: Final = "/v1/cohorts?cursor=70000&rank=1&sort=value"
# The paths that each crowd asks for, and how long its visitors wait for an answer.
_CROWDS: Final = {
    "searching for twelve letters and digits": ([_WORDS], 60),
    "paging deep into the cohorts, and leaving after 1 s": ([_DEEP], 1),
    "reading 1,000 events": ([LARGE_PATH], 60),
    "doing all three, and leaving after 3 s": ([_WORDS, _DEEP, LARGE_PATH], 3),
}


def crowding(bench: Bench, database: str) -> None:
    ledger = Workshop(*bench.place(database))
    ledger.ingest(multiplied(bench.source, _TIMES))
    with Server(ledger.home.folder, ledger.home.database_url) as server:
        leave_unread(server, bench.scaled(_UNREAD), database)
        time_beside_crowds(server, max(0.05, bench.scale), bench.rounds, database)


def multiplied(catalogue: Path, times: int) -> Iterator[Manifest]:
    """The catalogue, and then copies of its runs. Each copy has workloads of its own, and so cohorts of its own."""
    manifests = {found.manifest.digest: found.manifest for found in read_manifests(InputFile(catalogue))}.values()
    yield from sorted(manifests, key=lambda manifest: manifest.kind in RUN_KINDS)
    for copy in range(1, times):
        for run in (manifest.document for manifest in manifests if manifest.kind in RUN_KINDS):
            workload = sha256_name(f"{copy} {run['spec']['workloadDigest']}".encode())
            yield parse_manifest(run | {"spec": run["spec"] | {"workloadDigest": workload}})


def time_beside_crowds(server: Server, seconds: float, rounds: int, database: str) -> None:
    """Calm and crowded rounds alternate. In each, one connection asks for run views and then for `/readyz`."""
    runs = httpx.get(f"{server.url}/v1/runs?limit=1000", timeout=60).json()["items"]
    views = [f"/v1/runs/{run['digest']}" for run in runs]
    _time(server, views, seconds)
    for doing, (paths, stay_s) in _CROWDS.items():
        ratios, p99s_ms, ready_s = [], [], []
        for _ in range(rounds):
            calm = _time(server, views, seconds / 2)
            with Crowd(server.port, paths, size=_VISITORS, stay_s=stay_s):
                time.sleep(seconds / 2)
                crowded = _time(server, views, 1.5 * seconds)
                ready_s += _time(server, ["/readyz"], seconds / 2).latencies_s
            httpx.get(f"{server.url}/v1/runs?limit=1", timeout=600)  # waits until the crowd's work has ended
            ratios.append(crowded.p50_ms / calm.p50_ms)
            p99s_ms.append(crowded.p99_ms)
        report(
            f"A run's view beside {_VISITORS} connections {doing}, {database}",
            f"{statistics.median(ratios):.1f} ({min(ratios):.1f} to {max(ratios):.1f}) × calm ({calm.p50_ms:.2f} ms)",
            f"p99 {max(p99s_ms):.0f} ms; slowest /readyz {max(ready_s) * 1000:.0f} ms; load {os.getloadavg()[0]:.1f}",
        )


def leave_unread(server: Server, count: int, database: str) -> None:
    """Needs a new server, since it compares peaks."""

    def peak_mib() -> int:
        return sum(map(peak_memory, process_tree(server.process.pid))) // MIB

    page, before = httpx.get(server.url + LARGE_PATH, timeout=60).content, peak_mib()
    with ExitStack() as stack:
        for _ in range(count):
            stack.enter_context(ask(server.port, LARGE_PATH, reading=False)).recv(1)
        report(
            f"Memory for {count} unread pages of {len(page) / MIB:.1f} MiB, {database}",
            f"{peak_mib() - before} MiB",
            "",
        )


def _time(server: Server, paths: Sequence[str], seconds: float) -> load.Load:
    started, latencies_s = time.monotonic(), list[float]()
    while (took_s := time.monotonic() - started) < seconds or not latencies_s:
        requests = list(map(load.get, random.choices(paths, k=5)))
        latencies_s += load.drive(server.port, requests, connections=1, status=200).latencies_s
    return load.Load(took_s, latencies_s)
