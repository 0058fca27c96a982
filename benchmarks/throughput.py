"""Speed on a small ledger, each figure as a ratio to a baseline measured beside it."""

import random
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import pymerkle

from benchmarks import load
from benchmarks.baselines import eventsourcing_rate, verify_rate
from benchmarks.measuring import EXAMPLES, KILEDGER_SCRIPT, Bench, flags, report, send_notes
from kiledger.client.client import LedgerClient
from ledger.tlog import merkle
from projections.node.folder import DataFolder
from projections.node.node import Node
from projections.node.setup import initialise
from testbed.ledgers import ORIGIN, Workshop, notes
from testbed.postgres import create_database
from testbed.serving import Server

_NO_LIMITS = ("--rate-limits", "off")


def appends(bench: Bench) -> None:
    peer = create_database(bench.postgres_url)
    both = {"V": verify_rate, "eventsourcing": lambda: eventsourcing_rate(peer, bench.scaled(2000))}
    _append(bench, "Single attestations, PostgreSQL", "postgresql", _NO_LIMITS, 1, both)
    _append(bench, "The same with rate limits", "postgresql", ("--trusted-proxy", "127.0.0.1"), 1, {"V": verify_rate})
    _append(bench, "Single attestations, SQLite", "sqlite", _NO_LIMITS, 1, {"V": verify_rate})
    _append(bench, "Batches of 100, PostgreSQL", "postgresql", _NO_LIMITS, 100, {"V": verify_rate})


def _append(
    bench: Bench,
    work: str,
    database: str,
    options: tuple[str, ...],
    batch: int,
    baselines: dict[str, Callable[[], float]],
) -> None:
    ledger, loads = Workshop(*bench.place(database)), []
    runs = ledger.add_runs(bench.scaled(1000))
    with Server(ledger.home.folder, ledger.home.database_url, "--workers", "2", *options) as server:

        def rate() -> float:
            if batch == 1:
                loads.append(send_notes(server.port, runs, bench.scaled(8000)))
            else:
                bodies = [[each.to_json() for each in notes(runs, batch)] for _ in range(bench.scaled(120))]
                loads.append(
                    load.drive(
                        server.port, [load.post("/v1/events/batch", body) for body in bodies], connections=8, status=200
                    )
                )
            return loads[-1].rate * batch

        send_notes(server.port, runs, bench.scaled(2000))  # until both workers are up and warm
        bench.compare(work, rate, "events/s", **baselines)
    _report_latency(loads)


def audit_and_proofs(bench: Bench) -> None:
    ledger, export = Workshop(*bench.place("sqlite")), bench.folder / "audit.jsonl.zst"
    ledger.append(notes(ledger.add_runs(bench.scaled(2000)), bench.scaled(97_997)))
    bench.run(KILEDGER_SCRIPT, "export", "-o", export, *flags(ledger.home.folder, None))
    with (
        Node(ledger.home) as node,
        node.reading() as reader,
        pymerkle.SqliteTree(str(bench.folder / "peer.db")) as peer,
    ):
        size, audit = reader.size, (KILEDGER_SCRIPT, "audit", export, "--log-key", ledger.log_key)
        bench.compare(
            f"Offline audit of {size:,} events", lambda: size / bench.run(*audit)[0], "events/s", V=verify_rate
        )
        peer.append_entries([entry.leaf for page in reader.log.pages(size) for entry in page])

        def proof_rate(prove: Callable[[int], object]) -> float:
            indexes, started = random.choices(range(size), k=bench.scaled(3000)), time.perf_counter()
            for index in indexes:
                prove(index)
            return len(indexes) / (time.perf_counter() - started)

        proof_rate(lambda index: peer.prove_inclusion(index + 1, size))  # fills its cache
        bench.compare(
            f"Inclusion proofs at {size:,} events, both from SQLite",
            lambda: proof_rate(lambda index: merkle.prove_inclusion(index, size, reader.log.nodes)),
            "proofs/s",
            pymerkle=lambda: proof_rate(lambda index: peer.prove_inclusion(index + 1, size)),
        )


def catalogue(bench: Bench) -> None:
    for database in ("sqlite", "postgresql"):
        _ingest_and_read(bench, bench.source, database)


def _ingest_and_read(bench: Bench, source: Path, database: str) -> None:
    homes, loads = [], []

    def ingest_rate() -> float:
        homes.append(home := DataFolder(*bench.place(database)))
        initialise(home, ORIGIN)
        with Server(home.folder, home.database_url, "--workers", "2") as server, LedgerClient(server.url) as client:
            seconds, _ = bench.run(KILEDGER_SCRIPT, "ingest", source, "--url", server.url, "--key", home.admin_key_file)
            return (client.ledger().size - 1) / seconds

    bench.compare(f"Ingest of {source.name}, {database}", ingest_rate, "manifests/s", V=verify_rate)
    with (
        Server(homes[-1].folder, homes[-1].database_url) as server,
        Server(None, launcher=(sys.executable, str(Path(__file__).with_name("empty_app.py")))) as empty,
        LedgerClient(server.url) as client,
    ):
        views = [f"/v1/runs/{run.digest}" for run in client.runs()]
        paths = list(map(load.get, views))
        bench.compare(
            f"A page of cohorts, {database}",
            lambda: load.median_us(server.port, ["/v1/cohorts"] * bench.scaled(40)),
            "µs",
            view=lambda: load.median_us(server.port, random.choices(views, k=bench.scaled(200))),
        )

        def read_rate() -> float:
            loads.append(
                load.drive(server.port, random.choices(paths, k=bench.scaled(4000)), connections=64, status=200)
            )
            return loads[-1].rate

        nothing = [load.get("/healthz")] * bench.scaled(15_000)
        bench.compare(
            f"Run views, {database}",
            read_rate,
            "requests/s",
            empty=lambda: load.drive(empty.port, nothing, connections=64, status=200).rate,
        )
    _report_latency(loads)


def digest(bench: Bench) -> None:
    page = bench.folder / "page.txt"
    page.write_text(
        f"Identity\n\nsha256:afae1abe24862f0e…\n\nCanonical manifest\n\n{(EXAMPLES / 'sol-7003.json').read_text()}"
    )

    def milliseconds(*command: object) -> float:
        return statistics.median(bench.run(*command)[0] for _ in range(7)) * 1000

    bench.compare(
        "Digest of one page",
        lambda: milliseconds(KILEDGER_SCRIPT, "digest", page),
        "ms",
        python=lambda: milliseconds(sys.executable, "-c", "pass"),
    )


def _report_latency(loads: list[load.Load]) -> None:
    p50, p99 = statistics.median(each.p50_ms for each in loads), statistics.median(each.p99_ms for each in loads)
    report("  its latency", f"p50 {p50:.1f} ms, p99 {p99:.1f} ms", "")
