"""Timing commands, and reporting medians of interleaved rounds."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from benchmarks import load
from testbed.ledgers import notes
from testbed.postgres import create_database
from testbed.serving import clean_environment, peak_memory, process_tree

EXAMPLES = Path(__file__).parent.parent / "examples" / "runs"
KILEDGER_SCRIPT = str(Path(sys.executable).parent / "kiledger")


class Bench(msgspec.Struct):
    folder: Path
    postgres_url: str
    # 1 for real figures. Far less only shows that the benchmark still runs.
    scale: float
    rounds: int
    catalogue: Path | None

    @property
    def source(self) -> Path:
        """The catalogue, or one run in its place."""
        return self.catalogue or EXAMPLES / "sol-7003.json"

    def timer(self, *arguments: object) -> Callable[[], float]:
        """Gives the milliseconds that a `kiledger` command takes."""
        return lambda: self.run(KILEDGER_SCRIPT, *arguments)[0] * 1000

    def scaled(self, count: int) -> int:
        return max(8, round(count * self.scale))

    def place(self, database: str) -> tuple[Path, str | None]:
        """A new data folder, and for `postgresql` a new database."""
        url = create_database(self.postgres_url) if database == "postgresql" else None
        return Path(tempfile.mkdtemp(dir=self.folder)), url

    def compare(self, work: str, ours: Callable[[], float], unit: str, **baselines: Callable[[], float]) -> None:
        """Run ours and each baseline in turn, round after round, and report the median and range of each ratio."""
        rounds = [(ours(), {name: measure() for name, measure in baselines.items()}) for _ in range(self.rounds)]
        ratios = [
            f"{_median_and_range([own / others[name] for own, others in rounds])} × {name} "
            f"({statistics.median(others[name] for _, others in rounds):,.0f})"
            for name in baselines
        ]
        report(work, f"{statistics.median(own for own, _ in rounds):,.0f} {unit}", "; ".join(ratios))

    def run(self, *arguments: object, watch_memory: bool = False) -> tuple[float, int]:
        """Seconds that a whole command takes, and if asked the summed peak memory of its processes."""
        environment, peaks = clean_environment(KILEDGER_STATE=tempfile.mkdtemp(dir=self.folder)), dict[int, int]()
        started = time.perf_counter()
        with subprocess.Popen([str(each) for each in arguments], env=environment, stdout=subprocess.DEVNULL) as process:
            while watch_memory and process.poll() is None:
                with suppress(OSError, subprocess.TimeoutExpired):
                    peaks |= {pid: max(peak_memory(pid), peaks.get(pid, 0)) for pid in process_tree(process.pid)}
                    process.wait(0.5)
        if process.returncode:
            raise RuntimeError(f"{arguments} exited with {process.returncode}")
        return time.perf_counter() - started, sum(peaks.values())


def _median_and_range(ratios: list[float]) -> str:
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def flags(folder: Path | None, url: str | None) -> list[str]:
    return ["--data", str(folder), *(["--database-url", url] if url else [])]


def send_notes(port: int, runs: list[str], count: int) -> load.Load:
    """Single attestations on 64 connections. Each claims an address, for a server that limits by address."""
    requests = [
        load.post("/v1/events", envelope.to_json(), f"X-Forwarded-For: 192.0.2.{number % 250}")
        for number, envelope in enumerate(notes(runs, count))
    ]
    return load.drive(port, requests, connections=64, status=201)


def report(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)
