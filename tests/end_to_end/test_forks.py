"""A client that meets another log key, a rollback or a fork at a real server."""

from contextlib import contextmanager

import httpx

from ledger.events import predicates as p
from ledger.tlog.checkpoint import open_checkpoint
from testbed.serving import free_port
from tests.support.commands import kiledger
from tests.support.forgery import Forgery
from tests.support.servers import Server

NOTE = p.AttestationFiled(kind="reproduced", body="b")


@contextmanager
def serving_forgery(desk, forgery, folder, port=None):
    kiledger("restore", "-", "--data", folder, "--log-key", desk.home.log_key_file, stdin=forgery.export())
    with Server(folder, port=port) as server:
        yield server


def test_the_log_key_is_pinned_on_first_use(tmp_path):
    port = free_port()
    with Server(tmp_path / "first", port=port) as first:
        kiledger("key", "list", "--url", first.url)
    with Server(tmp_path / "second", port=port) as second:
        assert "pinned on first use" in kiledger("key", "list", "--url", second.url, code=1).err
        kiledger("key", "list", "--url", second.url, "--log-key", httpx.get(f"{second.url}/v1/ledger").json()["logKey"])
        kiledger("key", "list", "--url", second.url)


def test_a_rollback_or_a_fork_stops_the_client_and_the_monitor_keeps_evidence(sqlite_desk, tmp_path):
    desk, port = sqlite_desk, free_port()
    run, forgery = desk.run(), Forgery(desk)
    desk.attest(run)
    with Server(desk.home.folder, port=port) as server:
        kiledger("monitor", "--once", "--url", server.url)
    with serving_forgery(desk, forgery, tmp_path / "rolled-back", port) as server:
        assert "ROLLBACK" in kiledger("show", run, "--url", server.url, code=1).err
    forgery.append(NOTE, run), forgery.append(NOTE, run)
    with serving_forgery(desk, forgery, tmp_path / "forked") as server:  # the same log, at another address
        attest = ["attest", run, "--kind", "reproduced", "--body", "b", "--key", desk.home.admin_key_file]
        assert "FORK" in kiledger(*attest, "--url", server.url, code=1).err
        assert (
            "FORK" in kiledger("monitor", "--once", "--url", server.url, "--evidence", tmp_path / "proof", code=1).err
        )
    saved = [open_checkpoint(file.read_text(), desk.log_key).size for file in sorted((tmp_path / "proof").iterdir())]
    assert saved == [desk.size, desk.size + 1]


def test_a_lagging_copy_at_another_address_is_no_rollback(sqlite_desk, tmp_path):
    behind = Forgery(sqlite_desk)
    sqlite_desk.run()
    with Server(sqlite_desk.home.folder) as primary, serving_forgery(sqlite_desk, behind, tmp_path / "copy") as copy:
        sizes = [kiledger("monitor", "--once", "--url", each.url).err.split()[-1] for each in (primary, copy)]
    assert sizes == ["4.", "3."]
