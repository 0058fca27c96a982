"""The benchmarks and the soak still run. Nothing here is timed."""

import subprocess
import sys

from tests.support.shared import ROOT


def run(*arguments):
    done = subprocess.run([sys.executable, "-m", *arguments], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_every_benchmark_at_a_tiny_size(postgres_binaries):
    table = run(
        "benchmarks",
        "appends",
        "audit",
        "catalogue",
        "catalogue-audits",
        "seals",
        "bulk",
        "digest",
        "growth-postgresql",
        "crowding-sqlite",
        "--scale",
        "0.001",
        "--rounds",
        "1",
    )
    for against in (
        "× V",
        "× eventsourcing",
        "× pymerkle",
        "× empty",
        "× python",
        "× small",
        "× ordinary",
        "× new",
        "× offline",
        "× show",
        "× without",
        "× one",
        "× calm",
        "MiB",
    ):
        assert against in table


def test_a_short_soak(postgres_binaries):
    report = run("benchmarks.soak", "--kills", "2", "--long-freezes", "0", "--runs", "8")
    for line in (
        "2  node kills",
        "1  database crashes",
        "1  database freezes",
        "SIGCONT",
        "then SIGKILL",
        "checks of /readyz",
        "costly reads",
        "left unread",
        "receipts hold",
    ):
        assert line in report
