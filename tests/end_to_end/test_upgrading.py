"""An operator of an earlier release upgrades with work in hand: a result in the runner's spool, and a mirror."""

import os
import signal
import sys
from pathlib import Path

import pytest

from testbed.serving import Server as PlainServer
from tests.support.commands import kiledger
from tests.support.releases import COMMITS, Release
from tests.support.servers import Server
from tests.support.shared import EXAMPLES, PAGES

RUN, BUNDLE = PAGES["sol-7003"], EXAMPLES / "sol-7003.json"


@pytest.mark.parametrize("version", COMMITS)
def test_the_old_spool_is_sent_and_the_old_mirror_goes_on(version, tmp_path, database_url):
    (tmp_path / "release").mkdir()
    old, data, mirror = Release(version, tmp_path / "release"), tmp_path / "data", tmp_path / "mirror"
    place = ["--data", data, *(["--database-url", database_url] if database_url else [])]
    log_key, runner = old("init", "--origin", "old.example.org", *place).split()[0], tmp_path / "runner.key"
    kiledger("keygen", runner)
    with PlainServer(data, database_url, environment=old.variables) as server:
        there = ("--url", server.url, "--log-key", log_key)
        as_admin = (*there, "--key", data / "admin.key")
        kiledger("ingest", BUNDLE, *as_admin)
        kiledger("key", "grant", runner, "--role", "runner", "--name", "n", "--operator", "o", "--host", "h", *as_admin)
        kiledger("rerun", "request", RUN, "--runner", "n", *as_admin)
        value = kiledger("show", RUN, *there, "--json").json["primary"]["value"]
        if version != "1.0":  # which had no mirrors
            old("mirror", "--once", mirror, *there)
        # The harness stops the server, so that the signed result stays in the spool.
        (harness := tmp_path / "harness.py").write_text(
            f"import os; os.killpg({server.process.pid}, {signal.SIGKILL:d}); print({value})"
        )
        work = ("rerun", "work", "--once", "--key", runner, "--environment", BUNDLE, "--retry-for", 0, *there)
        old(*work, "--exec", f"{sys.executable} {harness}", code=3)
    assert len(list(Path(os.environ["KILEDGER_STATE"]).rglob("unsent.json"))) == 1

    kiledger("migrate", *place)
    if mirror.exists():
        kiledger("migrate", "--data", mirror)
    with Server(data, database_url, port=server.port):
        kiledger(*work, "--exec", "false")
        kiledger("upgrade", "--to", "v3", *as_admin)
        kiledger("mirror", "--once", mirror, *there)
    assert kiledger("show", RUN, "--data", mirror, "--json").json["evidence"]["level"] == "verified"
    copy, original = (kiledger("rebuild", "--check", *each, "--json").json for each in (["--data", mirror], place))
    assert copy["storedStateDigest"] == original["storedStateDigest"]
