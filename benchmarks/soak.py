"""Kills and freezes nodes and their database under load, then checks every receipt: python -m benchmarks.soak

The load is verifying writers on every node and, on one node, visitors who ask for costly reads or never read.
"""

import random
import shutil
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Final

import click
import httpx
import psycopg

from benchmarks import load
from cli.main import unwind_on_termination
from testbed.crowds import LARGE_PATH, Crowd
from testbed.faults import Writers, require_intact
from testbed.forked import ForkedServer
from testbed.ledgers import Workshop
from testbed.postgres import Cluster
from testbed.processes import local_ports
from testbed.serving import Server, free_port

_NODES: Final = 4
_WRITERS_PER_NODE: Final = 2
_PATIENCE_S: Final = 180
# Between a writer's events. Without it the writers take the cores that restarts need.
_PAUSE_S: Final = 0.01
# What a node promises: a frozen one loses the head lock, and one with a hung database answers 503, within these times.
_LOCK_LOST_S: Final = 45
_REFUSED_S: Final = 20
# What a load balancer might allow `/readyz`.
_READY_S: Final = 3
# A row's xmax is the transaction that has locked or changed it.
_LOCK_HOLDER: Final = "SELECT client_port FROM pg_stat_activity WHERE backend_xid = (SELECT xmax FROM head)"


class Faults:
    """Each fault strikes a node that is acknowledging events. A killed node restarts while the next fault goes on."""

    def __init__(self, cluster: Cluster, nodes: list[Server], writers: Writers, seed: int) -> None:
        self.counts: Final[Counter[str]] = Counter()
        self.slowest_s: Final[dict[str, float]] = {}
        self._cluster, self._nodes, self._writers, self._chance = cluster, nodes, writers, random.Random(seed)
        # A node is busy once it has acknowledged this many in all.
        self._busy_from = dict.fromkeys(nodes, 1)

    def kill_node(self) -> None:
        self._restart(self._busy_node())
        self.counts["node kills (SIGKILL of the server and its worker)"] += 1

    def crash_database(self) -> None:
        self.await_all_busy()
        self._cluster.stop()
        self._cluster.start()
        self._note_progress()
        self.counts["database crashes (immediate stop, then recovery)"] += 1

    def freeze_node_briefly(self) -> None:
        node = self._busy_node()
        node.freeze()
        time.sleep(self._chance.uniform(0.1, 1))
        self._release(node, "nodes frozen for up to 1 s")

    def freeze_node_until_it_loses_the_lock(self) -> None:
        self.await_all_busy()
        node, frozen_at = self._freeze_lock_holder()
        while self._holds_lock(node) and time.monotonic() - frozen_at <= _LOCK_LOST_S:
            time.sleep(0.5)
        self._writers.await_more(_NODES * _WRITERS_PER_NODE + 1)  # more than were on their way already
        self._require_within(_LOCK_LOST_S, frozen_at, "writes after a lock holder froze")
        self._release(node, "nodes frozen until they lost the head lock")

    def freeze_database_briefly(self) -> None:
        self.await_all_busy()
        self._cluster.freeze()
        time.sleep(self._chance.uniform(0.2, 2))
        self._cluster.thaw()
        self._note_progress()
        self.counts["database freezes of up to 2 s"] += 1

    def freeze_database_until_refused(self) -> None:
        self.await_all_busy()
        self._cluster.freeze()
        frozen_at = time.monotonic()
        reply = httpx.get(f"{self._chance.choice(self._nodes).url}/readyz", timeout=_REFUSED_S)
        if reply.status_code != 503:
            raise AssertionError(f"/readyz answered {reply.status_code} with the database frozen")
        self._require_within(_REFUSED_S, frozen_at, "503 after the database froze")
        time.sleep(max(0, frozen_at + _REFUSED_S + 1 - time.monotonic()))  # until the writes in hand are refused too
        self._cluster.thaw()
        self._note_progress()
        self.counts[f"database freezes of over {_REFUSED_S} s"] += 1

    def require_ready(self) -> None:
        """A busy node has acknowledged events since its last fault, so it and the database are up."""
        for node in self._busy():
            asked_at = time.monotonic()
            load.drive(node.port, [load.get("/readyz")], connections=1, status=200)
            self._require_within(_READY_S, asked_at, "/readyz with the database up")
            self.counts["checks of /readyz between faults, all true"] += 1

    def await_all_busy(self) -> None:
        """Before a fault of the database, too, since a node that starts without one exits."""
        self._await(lambda: len(self._busy()) == len(self._nodes), "a node did not come back")

    def _freeze_lock_holder(self) -> tuple[Server, float]:
        deadline = time.monotonic() + _PATIENCE_S
        while time.monotonic() < deadline:
            node = self._chance.choice(self._nodes)
            node.freeze()
            frozen_at = time.monotonic()
            time.sleep(0.2)  # for a COMMIT that was already sent
            if self._holds_lock(node):
                return node, frozen_at
            node.thaw()
            self._writers.await_more(5)
        raise TimeoutError("no node was caught holding the head lock")

    def _holds_lock(self, node: Server) -> bool:
        with psycopg.connect(self._cluster.url) as connection:
            row = connection.execute(_LOCK_HOLDER).fetchone()
        return row is not None and row[0] in local_ports(node.process.pid)

    def _release(self, node: Server, fault: str) -> None:
        """Thaw and kill in turn."""
        thawed, killed = f"{fault}, then SIGCONT", f"{fault}, then SIGKILL"
        if self.counts[thawed] <= self.counts[killed]:
            node.thaw()
            self._note_progress(node)
            self.counts[thawed] += 1
        else:
            self._restart(node)
            self.counts[killed] += 1

    def _restart(self, node: Server) -> None:
        node.kill()
        self._note_progress(node)
        node.launch()

    def _note_progress(self, *nodes: Server) -> None:
        """These nodes, or all, must acknowledge more than was on its way before they count as busy again."""
        for node in nodes or self._nodes:
            more = _WRITERS_PER_NODE + self._chance.randrange(1, 10)
            self._busy_from[node] = self._writers.acknowledged[node.url] + more

    def _busy(self) -> list[Server]:
        return [node for node in self._nodes if self._writers.acknowledged[node.url] >= self._busy_from[node]]

    def _busy_node(self) -> Server:
        """One of at least two, so that another node always carries on from where this one stops."""
        self._await(lambda: len(self._busy()) >= 2, "the writers made no progress")
        return self._chance.choice(self._busy())

    def _await(self, condition: Callable[[], bool], failure: str) -> None:
        deadline = time.monotonic() + _PATIENCE_S
        while not condition():
            self._writers.raise_failure()
            for node in self._nodes:
                if node.process.poll() is not None:
                    raise AssertionError(f"a node exited by itself:\n{node.output()[-4000:]}")
            if time.monotonic() > deadline:
                raise TimeoutError(failure)
            time.sleep(0.02)

    def _require_within(self, limit_s: float, since: float, what: str) -> None:
        took_s = time.monotonic() - since
        if took_s > limit_s:
            raise AssertionError(f"{what} took {took_s:.0f} s, and {limit_s} s are allowed")
        self.slowest_s[what] = max(took_s, self.slowest_s.get(what, 0))


def _plan(faults: Faults, kills: int, long_freezes: int) -> list[Callable[[], None]]:
    rare = max(1, kills // 50)
    return [
        *[faults.kill_node] * kills,
        *[faults.freeze_node_briefly] * 2 * rare,
        *[faults.crash_database, faults.freeze_database_briefly] * rare,
        *[faults.freeze_node_until_it_loses_the_lock, faults.freeze_database_until_refused] * long_freezes,
    ]


def _costly_paths(runs: int) -> list[str]:
    """Each goes through every synthetic run."""
    return [f"/v1/cohorts?cursor={runs}&rank=1&sort=value", "/?q=synthetic+kernel+1+2", "/v1/runs?q=a+b+c+1+2+3"]


def _start_node(folder: Path, cluster: Cluster, ledger: Workshop) -> Server:
    port = free_port()
    data = folder / f"node-{port}"
    data.mkdir()
    shutil.copy(ledger.home.log_key_file, data)
    # A killed node cannot remove its temporary files, so they go where the soak will.
    return ForkedServer(data, cluster.url, "--rate-limits", "off", port=port, environment={"TMPDIR": str(folder)})


@click.command()
@click.option("--kills", type=click.IntRange(1, 2000), default=1000, show_default=True)
@click.option(
    "--long-freezes",
    type=click.IntRange(0, 10),
    default=2,
    show_default=True,
    help="How often to freeze a node until it loses the head lock, and the database until nodes answer 503.",
)
@click.option("--runs", type=click.IntRange(1, 100_000), default=20_000, show_default=True, help="To search through.")
@click.option("--seed", default=1, show_default=True)
def soak(kills: int, long_freezes: int, runs: int, seed: int) -> None:
    """Four nodes share one PostgreSQL, and eight verifying clients write to them through faults in a random order."""
    started = time.monotonic()
    with ExitStack() as stack:
        folder, cluster = Path(stack.enter_context(TemporaryDirectory())), stack.enter_context(Cluster())
        ledger = Workshop(folder / "first", cluster.url)
        run, *_ = ledger.add_runs(runs)
        nodes = [stack.enter_context(_start_node(folder, cluster, ledger)) for _ in range(_NODES)]
        urls = [node.url for node in nodes] * _WRITERS_PER_NODE
        crowds = {
            "costly reads": Crowd(nodes[0].port, _costly_paths(runs), size=16, stay_s=20),
            "costly reads by visitors who leave after 1 s": Crowd(
                nodes[0].port, _costly_paths(runs), size=16, stay_s=1
            ),
            "large pages left unread for up to 30 s": Crowd(
                nodes[0].port, [LARGE_PATH], size=32, stay_s=30, reading=False
            ),
        }
        with (
            Writers(urls, ledger.log_key, run, patience_s=_PATIENCE_S, pause_s=_PAUSE_S) as writers,
            ExitStack() as visiting,
        ):
            for crowd in crowds.values():
                visiting.enter_context(crowd)
            faults = Faults(cluster, nodes, writers, seed)
            plan = _plan(faults, kills, long_freezes)
            random.Random(seed).shuffle(plan)
            for number, fault in enumerate(plan, 1):
                fault()
                faults.require_ready()
                if number % 50 == 0:
                    click.echo(f"{number:,} of {len(plan):,} faults in {time.monotonic() - started:.0f} s", err=True)
            faults.await_all_busy()
            faults.require_ready()
        size = require_intact(ledger.home, writers.receipts)
    for name, count in sorted(faults.counts.items()):
        click.echo(f"{count:>6,}  {name}")
    for name, crowd in crowds.items():
        endings = ", ".join(f"{ending}: {count:,}" for ending, count in sorted(crowd.endings.items()))
        click.echo(f"{crowd.endings.total():>6,}  {name} ({endings})")
    for name, seconds in faults.slowest_s.items():
        click.echo(f"Longest wait for {name}: {seconds:.1f} s")
    took_s = time.monotonic() - started
    click.echo(f"After {took_s:.0f} s, all {len(writers.receipts):,} receipts hold in a log of {size:,} events.")


if __name__ == "__main__":
    unwind_on_termination()
    soak()
