"""Kills nodes under load, again and again, then checks every receipt: python -m benchmarks.soak"""

import random
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from testbed.faults import Writers, require_intact
from testbed.ledgers import Workshop
from testbed.postgres import Cluster
from testbed.serving import Server


@click.command()
@click.option("--kills", type=click.IntRange(1, 1000), default=200, show_default=True)
@click.option("--seed", default=1, show_default=True)
def soak(kills: int, seed: int) -> None:
    """Two nodes share one PostgreSQL. Each round SIGKILLs one, and every twentieth also crashes the database."""
    chance, started = random.Random(seed), time.monotonic()
    with ExitStack() as stack:
        folder, cluster = Path(stack.enter_context(TemporaryDirectory())), stack.enter_context(Cluster())
        ledger = Workshop(folder / "a", cluster.url)
        (run,) = ledger.add_runs(1)
        (folder / "b").mkdir()
        (folder / "b" / "log.key").write_bytes(ledger.home.log_key_file.read_bytes())
        nodes = [stack.enter_context(Server(folder / name, cluster.url, "--rate-limits", "off")) for name in "ab"]
        with Writers([node.url for node in nodes] * 2, ledger.log_key, run) as writers:
            for number in range(1, kills + 1):
                writers.await_more(chance.randrange(5, 30))
                node = chance.choice(nodes)
                node.kill()
                if number % 20 == 0:
                    cluster.stop()
                    cluster.start()
                node.start()
        size = require_intact(ledger.home, writers.receipts)
    click.echo(
        f"{kills} node kills and {kills // 20} database crashes in {time.monotonic() - started:.0f} s: "
        f"all {len(writers.receipts):,} receipts hold in a log of {size:,} events."
    )


if __name__ == "__main__":
    soak()
