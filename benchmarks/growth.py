"""A ledger of a million events beside one of twenty thousand. The large one has a huge cohort and a busy run."""

import random
from collections.abc import Callable
from functools import partial
from typing import Final

import httpx
import sqlalchemy as sa

from benchmarks import load
from benchmarks.measuring import KILEDGER_SCRIPT, Bench, flags, report, send_notes
from kiledger.client.client import LedgerClient
from ledger.limits import MIB
from ledger.store.sql import Query
from projections.node.node import Node
from testbed.ledgers import Workshop, notes
from testbed.serving import Server

_NOTES_PER_RUN: Final = 3
_LISTS: Final = (
    "/v1/changes",
    "/changes.atom?type=manifest.ingested",
    "/v1/cohorts",
    "/v1/events?type=attestation.filed",
    *(f"/v1/runs?{query}" for query in ("rank=1", "contested=false", "level=reported", "status=passed")),
    *(f"/v1/runs?sort={order}" for order in ("value", "-observed")),
)
_SERVING: Final = ("--workers", "2", "--rate-limits", "off")


def growth(bench: Bench, database: str) -> None:
    small, large, empty = (Workshop(*bench.place(database)) for _ in range(3))
    # Both have the same ordinary runs: in cohorts of four, with a few notes each.
    ordinary = {}
    for ledger in (small, large):
        ordinary[ledger] = ledger.add_runs(bench.scaled(5000))
        ledger.append(notes(ordinary[ledger], _NOTES_PER_RUN * len(ordinary[ledger])))
    crowd = large.add_runs(bench.scaled(50_000), per_cohort=10**9, name="crowd")
    large.append(notes(crowd[:1], bench.scaled(50_000)))
    large.append(notes(crowd[1:], bench.scaled(880_000)))
    with (
        Server(small.home.folder, small.home.database_url, *_SERVING) as at_small,
        Server(large.home.folder, large.home.database_url, *_SERVING) as at_large,
    ):
        ledgers = {"small": (at_small, ordinary[small]), "large": (at_large, ordinary[large])}
        _reads(bench, ledgers, crowd)
        _mirrors(bench, ledgers)
    for ledger in (small, large):
        _whole_log(bench, ledger, database)
    fresh = empty.add_runs(bench.scaled(5000))
    with (
        Server(empty.home.folder, empty.home.database_url, *_SERVING) as at_empty,
        Server(large.home.folder, large.home.database_url, *_SERVING) as at_large,
    ):

        def rate(server: Server, runs: list[str]) -> float:
            return send_notes(server.port, runs, bench.scaled(4000)).rate

        rate(at_empty, fresh), rate(at_large, ordinary[large])
        bench.compare(
            f"Appends when large, {database}",
            lambda: rate(at_large, ordinary[large]),
            "events/s",
            new=lambda: rate(at_empty, fresh),
        )


def _reads(bench: Bench, ledgers: dict[str, tuple[Server, list[str]]], crowd: list[str]) -> None:
    def microseconds(size: str, path: Callable[[str], str]) -> Callable[[], float]:
        server, runs = ledgers[size]
        admin = httpx.get(f"{server.url}/v1/keys").json()["items"][0]["id"]
        return partial(
            load.median_us,
            server.port,
            [path(run).format(admin=admin) for run in random.choices(runs, k=bench.scaled(40))],
        )

    with LedgerClient(ledgers["large"][0].url) as client:

        def cohort_of(run: str) -> str:
            cohort = client.run(run).cohort
            return f"/v1/cohorts/{cohort.id if cohort else ''}"

        words = {run: f"op0x{place // 4}n" for _, runs in ledgers.values() for place, run in enumerate(runs)}
        reads: dict[str, Callable[[str], str]] = {
            "An ordinary run's view": lambda run: f"/v1/runs/{run}",
            "Its history": lambda run: f"/v1/runs/{run}/history",
            "Its dossier": lambda run: f"/v1/runs/{run}/dossier",
            "A search": lambda run: f"/v1/runs?q=synthetic+{words[run]}",
            **{f"First page of {path}": _always(path) for path in _LISTS},
            "A key's events": lambda run: "/v1/events?signer={admin}",
            "A run's events": lambda run: f"/v1/events?subject={run}",
            "A run's changes": lambda run: f"/v1/changes?run={run}",
            "A cohort's history": lambda run: f"{cohort_of(run)}/history",
        }
        for work, path in reads.items():
            bench.compare(work, microseconds("large", path), "µs", small=microseconds("small", path))
        big, busy = cohort_of(crowd[0]), f"/v1/runs/{crowd[0]}"
        extremes: dict[str, tuple[str, Callable[[str], str]]] = {
            "First page of the big cohort": (big, cohort_of),
            "The busy run's view": (busy, reads["An ordinary run's view"]),
            "Its evidence dossier": (
                f"{busy}/dossier?scope=evidence",
                lambda run: f"/v1/runs/{run}/dossier?scope=evidence",
            ),
            "First page of its history": (f"{busy}/history", reads["Its history"]),
            "First page of its notes": (f"{busy}/attestations", lambda run: f"/v1/runs/{run}/attestations"),
        }
        for work, (extreme, path) in extremes.items():
            bench.compare(work, microseconds("large", _always(extreme)), "µs", ordinary=microseconds("large", path))


def _mirrors(bench: Bench, ledgers: dict[str, tuple[Server, list[str]]]) -> None:
    folders = {size: bench.place("sqlite")[0] for size in ledgers}

    def one_pass(size: str, new_events: int = 0) -> float:
        server, runs = ledgers[size]
        if new_events:
            send_notes(server.port, runs, bench.scaled(new_events))
        return bench.timer("mirror", folders[size], "--once", "--url", server.url)()

    one_pass("small"), one_pass("large")
    show = bench.timer("show", ledgers["large"][1][0], "--data", folders["large"])
    bench.compare("A mirror's pass with nothing new", partial(one_pass, "large"), "ms", show=show)
    bench.compare(
        "A pass with 1,000 new events", partial(one_pass, "large", 1000), "ms", small=partial(one_pass, "small", 1000)
    )


def _always(path: str) -> Callable[[str], str]:
    return lambda _: path


def _whole_log(bench: Bench, ledger: Workshop, database: str) -> None:
    here, export = flags(ledger.home.folder, ledger.home.database_url), bench.folder / "growth.jsonl.zst"
    with Node(ledger.home) as node, node.reading() as reader:
        size, file = reader.size, node.database.file
        stored = (
            file.stat().st_size
            if file
            else reader.session.rows(Query(sa.text("SELECT pg_database_size(current_database())")))[0][0]
        )
    copy = flags(*bench.place(database))
    for command in (
        ["export", "-o", export, *here],
        ["audit", export, "--log-key", ledger.log_key],
        ["restore", export, *copy, "--log-key", ledger.home.log_key_file],
        ["rebuild", *here],
    ):
        seconds, memory = bench.run(KILEDGER_SCRIPT, *command, watch_memory=True)
        report(
            f"{command[0]} of {size:,} events, {database}",
            f"{seconds:.1f} s, {seconds / size * 1e6:.0f} µs an event",
            f"{memory // MIB} MiB",
        )
    report(
        f"Bytes an event at {size:,}, {database}",
        f"{stored // size:,} stored",
        f"{export.stat().st_size // size:,} in a .zst export",
    )
