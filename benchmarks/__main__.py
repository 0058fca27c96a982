"""`make bench`: prints the figures of docs/performance.md as table rows."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from benchmarks import proofs, throughput
from benchmarks.bulk import bulk
from benchmarks.crowding import crowding
from benchmarks.growth import growth
from benchmarks.measuring import Bench, report
from testbed.postgres import Cluster

SUITES: dict[str, Callable[[Bench], None]] = {
    "appends": throughput.appends,
    "audit": throughput.audit_and_proofs,
    "catalogue": throughput.catalogue,
    "catalogue-audits": proofs.catalogue_audits,
    "audit-memory": proofs.audit_memory,
    "seals": proofs.seals,
    "bulk": bulk,
    "digest": throughput.digest,
    "growth-sqlite": partial(growth, database="sqlite"),
    "growth-postgresql": partial(growth, database="postgresql"),
    "crowding-sqlite": partial(crowding, database="sqlite"),
    "crowding-postgresql": partial(crowding, database="postgresql"),
}


@click.command()
@click.argument("suites", nargs=-1, type=click.Choice(list(SUITES)))
@click.option(
    "--catalogue",
    type=click.Path(exists=True, path_type=Path),
    help="A catalogue export to ingest. Without it, one run stands in.",
)
@click.option("--scale", type=click.FloatRange(0, 1), default=1.0, help="Shrink every size, to see that it all runs.")
@click.option("--rounds", type=click.IntRange(1, 50), default=5, show_default=True)
def main(suites: tuple[str, ...], catalogue: Path | None, scale: float, rounds: int) -> None:
    """Run the named suites, or all, on throwaway servers on loopback."""
    with TemporaryDirectory(prefix="kiledger-bench-") as folder, Cluster() as cluster:
        bench = Bench(Path(folder), cluster.url, scale, rounds, catalogue)
        report("Work", "Measured", "Against")
        for name in suites or SUITES:
            SUITES[name](bench)


if __name__ == "__main__":
    main()
