"""What checking costs a reader, and what sealing and witnesses cost a node."""

import random
import statistics
from collections.abc import Callable
from contextlib import ExitStack

import httpx

from benchmarks import load
from benchmarks.baselines import verify_rate
from benchmarks.measuring import KILEDGER_SCRIPT, Bench, flags, report, send_notes
from kiledger.client.client import LedgerClient
from ledger.limits import MIB
from testbed.ledgers import Workshop, export_runs
from testbed.serving import Server
from testbed.witness import Witness, policy_of


def catalogue_audits(bench: Bench) -> None:
    ledger, export = Workshop(*bench.place("sqlite")), bench.folder / "catalogue.jsonl.zst"
    here, key, mirrors = flags(ledger.home.folder, None), ("--log-key", ledger.log_key), []
    bench.run(KILEDGER_SCRIPT, "ingest", bench.source, *here)
    bench.run(KILEDGER_SCRIPT, "export", "-o", export, *here)
    with Server(ledger.home.folder, None, "--workers", "2") as server, LedgerClient(server.url) as client:
        size, run, served = client.ledger().size, next(client.runs(limit=1)).digest, ("--url", server.url, *key)
        offline = bench.timer("audit", export, *key)

        def first_pass() -> float:
            mirrors.append(bench.place("sqlite")[0])
            return bench.timer("mirror", mirrors[-1], "--once", *served)()

        bench.compare(
            f"Offline audit of {bench.source.name}", lambda: size / offline() * 1000, "events/s", V=verify_rate
        )
        bench.compare("A mirror's first pass", first_pass, "ms", offline=offline)
        bench.compare(
            "A pass with nothing new",
            bench.timer("mirror", mirrors[-1], "--once", *served),
            "ms",
            show=bench.timer("show", run, "--data", mirrors[-1]),
        )
        bench.compare("Live audit", bench.timer("audit", *served), "ms", offline=offline)


def audit_memory(bench: Bench) -> None:
    """Runs, unlike notes, each leave rows that the replay must keep."""
    export = bench.folder / "runs.jsonl.zst"
    for runs in map(bench.scaled, (100_000, 1_000_000)):
        log_key = export_runs(export, runs)
        seconds, memory = bench.run(KILEDGER_SCRIPT, "audit", export, "--log-key", log_key, watch_memory=True)
        report(f"Offline audit of {runs:,} runs, once", f"{seconds:.0f} s", f"{memory // MIB} MiB")


def seals(bench: Bench) -> None:
    ledger = Workshop(*bench.place("postgresql"))
    runs, home = ledger.add_runs(bench.scaled(100_000)), ledger.home
    bench.run(KILEDGER_SCRIPT, "seal", *flags(home.folder, home.database_url))

    with Server(home.folder, home.database_url) as server:

        def microseconds(suffix: str) -> Callable[[], float]:
            return lambda: load.median_us(
                server.port, [f"/v1/runs/{run}{suffix}" for run in random.choices(runs, k=200)]
            )

        bench.compare(f"A certificate at {len(runs):,} runs", microseconds("/certificate"), "µs", view=microseconds(""))
        sizes = [len(httpx.get(f"{server.url}/v1/runs/{run}/certificate").content) for run in runs[:: len(runs) // 8]]
        report("  its size", f"{statistics.median(sizes):,.0f} bytes", "")

    with ExitStack() as stack:
        witnesses = [stack.enter_context(Witness(f"w{n}.example", str(ledger.log_key))) for n in range(3)]
        (policy := bench.folder / "witnesses").write_text(policy_of(witnesses, 2))

        def rate(*options: str) -> float:
            """Over about a minute. The new run makes a seal due."""
            with Server(home.folder, home.database_url, "--workers", "2", "--rate-limits", "off", *options) as server:
                send_notes(server.port, runs, bench.scaled(2000))
                ledger.add_runs(1)
                return send_notes(server.port, runs, bench.scaled(100_000)).rate

        bench.compare(
            "Appends while sealing every minute, with three witnesses",
            lambda: rate("--seal-every", "60", "--witnesses", str(policy)),
            "events/s",
            without=lambda: rate("--seal-every", "1000000"),
        )
