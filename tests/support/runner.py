"""`kiledger rerun work` with small scripts as its harness. A test module loads the fixtures by importing them."""

import fcntl
import json
import shlex
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from testbed.serving import KILEDGER
from tests.support import manifests as m
from tests.support.commands import kiledger
from tests.support.desk import Desk
from tests.support.servers import Server

PRELUDE = """
import fcntl, json, os, shutil, signal, subprocess, sys, time
job = json.load(open(sys.argv[-1]))
print("once", file=open("calls", "a"), flush=True)
"""
GOOD = "print('warming up'); print(json.dumps({'samplesNs': [990, 1010, 1030]}))"
# Leaves a child that holds a lock for as long as it lives, and that ignores a polite request to stop.
SPAWNS = """
lock = open("alive", "w"); fcntl.flock(lock, fcntl.LOCK_EX)
signal.signal(signal.SIGTERM, signal.SIG_IGN)
subprocess.Popen(["sleep", "60"], pass_fds=[lock.fileno()])
signal.signal(signal.SIGTERM, signal.SIG_DFL)
open("started", "w").close()
"""
WAITS = """
open("started", "w").close()
while not os.path.exists("go"): time.sleep(0.02)
"""


@pytest.fixture(scope="module")
def ledger(tmp_path_factory):
    with Desk(tmp_path_factory.mktemp("runner") / "data") as desk, Server(desk.home.folder) as desk.server:
        yield desk


@pytest.fixture
def runner(ledger, tmp_path, monkeypatch):
    key = ledger.runner()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KILEDGER_URL", ledger.server.url)
    monkeypatch.setenv("KILEDGER_KEY", str(ledger.key_file(key)))
    Path("environment.json").write_text(json.dumps(m.ENVIRONMENT.document))
    return key


@pytest.fixture
def run(ledger, runner):
    """A run of 1,000 ns with an open request."""
    digest = ledger.run()
    ledger.request(digest, runner)
    return digest


def working(script, *arguments):
    Path("my harness.py").write_text(PRELUDE + script)
    command = shlex.join([sys.executable, "-S", "my harness.py", *arguments])
    return ["rerun", "work", "--exec", command, "--environment", "environment.json"]


def work_once(script, *flags, **options):
    return kiledger(*working(script), "--once", *flags, **options)


@contextmanager
def in_background(*arguments):
    with subprocess.Popen([*KILEDGER, *map(str, arguments)], stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


def measurements():
    return len(Path("calls").read_text().split()) if Path("calls").exists() else 0


def child_is_gone():
    with Path("alive").open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


def spooled(name):
    return list(Path("state").rglob(name))
