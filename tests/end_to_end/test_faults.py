"""Real processes failing under load. After each fault, every acknowledged event must be in one unforked log."""

import os
import resource
import shutil
import signal
import socket
import time
from contextlib import suppress

import httpx
import msgspec
import psycopg
import pytest

from keys.ed25519 import PrivateKey
from kiledger.client.client import LedgerClient
from ledger.errors import Unavailable
from ledger.tlog.receipt import Receipt
from projections.node.folder import DataFolder
from testbed.faults import Writers, require_intact
from testbed.postgres import Cluster, create_database
from testbed.serving import process_tree
from tests.support.commands import kiledger
from tests.support.desk import Desk, encoded
from tests.support.nodes import (
    NOTE,
    assert_unavailable,
    copy_database,
    limit_file_size,
    needs_linux,
    node,
    post,
    wait_until,
)
from tests.support.servers import Server
from tests.support.wire_cutter import WireCutter


def test_two_nodes_writing_at_once_and_sigkill_under_load(desk, stack, tmp_path):
    run, start = desk.run(), desk.size
    nodes = [node(stack, desk, "--workers", "2"), node(stack, desk, folder=tmp_path / "second")]
    with Writers([each.url for each in nodes] * 2, desk.log_key, run) as writers:
        for victim in nodes:
            writers.await_more()
            victim.kill()
            victim.start()
        writers.await_more()
    assert require_intact(desk.home, writers.receipts) == start + len(writers.receipts), "no retry was appended twice"


@needs_linux
def test_workers_are_replaced_and_do_not_outlive_a_killed_server(sqlite_desk, stack):
    server, run = node(stack, sqlite_desk), sqlite_desk.run()
    with Writers([server.url], sqlite_desk.log_key, run) as writers:
        os.kill(process_tree(server.process.pid)[-1], signal.SIGKILL)
        writers.await_more()
    server.process.kill()
    with pytest.raises(httpx.TransportError):
        for _ in range(100):
            httpx.get(f"{server.url}/healthz")
            time.sleep(0.05)
    require_intact(sqlite_desk.home, writers.receipts)


def test_a_postgresql_crash_gives_503_and_clients_retry(cluster, stack, tmp_path):
    desk = stack.enter_context(Desk(tmp_path / "data", cluster.url))
    run, start, server = desk.run(), desk.size, node(stack, desk)
    with Writers([server.url] * 3, desk.log_key, run) as writers:
        writers.await_more()
        cluster.stop()
        assert "127.0.0.1" not in assert_unavailable(server, desk.sign(NOTE, run), "DATABASE_UNAVAILABLE")
        statuses = [httpx.get(f"{server.url}/{path}").status_code for path in ("readyz", "healthz", "metrics")]
        assert statuses == [503, 200, 200]
        cluster.start()
        writers.await_more()
    assert httpx.get(f"{server.url}/readyz").status_code == 200
    assert require_intact(desk.home, writers.receipts) == start + len(writers.receipts)


def test_a_lost_reply_and_a_retry_append_once(desk, stack):
    run, server = desk.run(), node(stack, desk)
    with WireCutter(server.port) as wire, LedgerClient(f"http://127.0.0.1:{wire.port}") as client:
        wire.cut_at(b"POST /v1/events", delivered=True)
        sent = client.record(NOTE, subject=run, key=PrivateKey.generate())
    assert (wire.cuts, sent.new) == (1, False)
    assert require_intact(desk.home, [sent.receipt]) == sent.receipt.index + 1


@pytest.mark.parametrize("stored", [False, True], ids=["failed and lost", "failed yet stored"])
def test_a_commit_that_reports_failure(cluster, stack, tmp_path, stored):
    desk, wire = (
        stack.enter_context(Desk(tmp_path / "data", cluster.url)),
        stack.enter_context(WireCutter(cluster.port)),
    )
    run, size, server = (
        desk.run(),
        desk.size,
        node(stack, desk, url=cluster.url.replace(str(cluster.port), str(wire.port))),
    )
    doubtful = desk.sign(NOTE, run)
    wire.cut_at(b"COMMIT\0", delivered=stored)
    assert_unavailable(server, doubtful, "DATABASE_UNAVAILABLE")
    assert (wire.cuts, desk.size) == (1, size + stored)
    following, retried = post(server, desk.sign(NOTE, run)), post(server, doubtful)
    assert (following.json()["index"], retried.status_code) == (size + stored, 200 if stored else 201)
    assert (
        require_intact(desk.home, [msgspec.convert(each.json(), Receipt) for each in (following, retried)]) == size + 2
    )


@needs_linux
def test_a_full_disk_under_sqlite(sqlite_desk, stack):
    run, start, server = sqlite_desk.run(), sqlite_desk.size, node(stack, sqlite_desk)
    with Writers([server.url] * 2, sqlite_desk.log_key, run) as writers:
        writers.await_more()
        limit_file_size(server.process.pid, 4096)
        assert_unavailable(server, sqlite_desk.sign(NOTE, run), "DATABASE_UNAVAILABLE")
        assert httpx.get(f"{server.url}/v1/runs/{run}").status_code == 200
        limit_file_size(server.process.pid, resource.RLIM_INFINITY)
        writers.await_more()
    assert require_intact(sqlite_desk.home, writers.receipts) == start + len(writers.receipts)


@needs_linux
def test_a_full_disk_under_postgresql(cluster, stack, tmp_path):
    desk = stack.enter_context(Desk(tmp_path / "data", cluster.url))
    run, start, server = desk.run(), desk.size, node(stack, desk)
    with Writers([server.url] * 2, desk.log_key, run) as writers:
        writers.await_more()
        postmaster = (cluster.data / "postmaster.pid").read_text().split()[0]
        cluster.run("/usr/bin/prlimit", "--fsize=4096:", "--pid", postmaster)  # as its own user
        # Only new connections inherit the limit. PostgreSQL panics when one fails to write its log.
        with suppress(Unavailable):
            desk.sql(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'kiledger' "
                "AND pid <> pg_backend_pid()"
            )
        wait_until(lambda: "File too large" in (cluster.data.parent / "log").read_text())
        assert_unavailable(server, desk.sign(NOTE, run), "DATABASE_UNAVAILABLE")
        cluster.stop()
        cluster.start()
        writers.await_more()
    assert require_intact(desk.home, writers.receipts) == start + len(writers.receipts)


def test_a_replica_serves_reads_and_a_synchronous_one_takes_over(cluster, stack, tmp_path, small_sample):
    desk = stack.enter_context(Desk(tmp_path / "data", cluster.url))
    run, start = desk.run(), desk.size
    standby = stack.enter_context(Cluster(standby_of=cluster))
    with psycopg.connect(cluster.url, autocommit=True) as primary:
        primary.execute("ALTER SYSTEM SET synchronous_standby_names = '*'")
        primary.execute("SELECT pg_reload_conf()")
        wait_until(lambda: primary.execute("SELECT sync_state FROM pg_stat_replication").fetchall() == [("sync",)])
    reader = stack.enter_context(Server(None, standby.url, "--read-only"))
    both = f"postgresql://postgres@/postgres?host=127.0.0.1:{cluster.port}&host=127.0.0.1:{standby.port}&target_session_attrs=read-write"
    writer = node(stack, desk, url=both)
    with Writers([writer.url], desk.log_key, run, pause_s=0.1) as slow:  # at full speed they would prolong the audit
        slow.await_more(5)
        assert httpx.get(f"{reader.url}/readyz").status_code == 200
        assert_unavailable(reader, desk.sign(NOTE, run), "READ_ONLY")
        assert kiledger("audit", "--url", reader.url, "--log-key", desk.log_key, "--json").json["size"] > start
    with Writers([writer.url] * 3, desk.log_key, run) as writers:
        writers.await_more()
        cluster.stop()
        standby.promote()
        writers.await_more()
    receipts = slow.receipts + writers.receipts
    assert require_intact(DataFolder(None, standby.url), receipts) == start + len(receipts)


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_a_stale_backup_stops_the_node_until_a_newer_export_is_restored(request, stack, tmp_path, kind):
    cluster = request.getfixturevalue("cluster") if kind == "postgresql" else None
    desk = stack.enter_context(Desk(tmp_path / "data", cluster and cluster.url))
    run, server = desk.run(), node(stack, desk)
    put_back = copy_database(desk, cluster, tmp_path)
    receipts = [msgspec.convert(post(server, desk.sign(NOTE, run)).json(), Receipt) for _ in range(2)]
    wait_until(
        lambda: (
            desk.home.checkpoint_file.exists() and receipts[-1].proof.endswith(desk.home.checkpoint_file.read_text())
        ),
        1,
    )
    kiledger("export", "-o", tmp_path / "newest.jsonl", "--url", server.url)
    put_back()
    for _ in ("from memory", "from its file"):
        assert httpx.get(f"{server.url}/readyz").status_code == 503
        assert "kiledger restore" in assert_unavailable(server, desk.sign(NOTE, run), "LOG_UNSAFE")
        server.kill()
        server.start()
    assert desk.size == receipts[0].index
    forgetful = node(stack, desk, folder=tmp_path / "forgetful")
    for _ in range(3):  # a node that remembers nothing forks the log, and makes it longer than before
        assert post(forgetful, desk.sign(NOTE, run)).status_code == 201
    assert "FORK" in assert_unavailable(server, desk.sign(NOTE, run), "LOG_UNSAFE")
    fresh = DataFolder(desk.home.folder, create_database(cluster.url) if cluster else f"sqlite:///{tmp_path}/fresh.db")
    server.kill()
    kiledger("restore", tmp_path / "newest.jsonl", "--data", fresh.folder, "--database-url", fresh.database_url)
    assert post(node(stack, desk, url=fresh.database_url), desk.sign(NOTE, run)).status_code == 201
    require_intact(fresh, receipts)


def test_another_log_key_is_refused(desk):
    shutil.copy(desk.home.admin_key_file, desk.home.log_key_file)
    assert "is not the log key in force" in kiledger("serve", *desk.flags, "--port", "0", code=1, forked=True).err


def test_sigterm_drains(desk, stack):
    body, server = encoded(desk.sign(NOTE, desk.run())), node(stack, desk)
    with socket.create_connection(("127.0.0.1", server.port)) as slow, httpx.Client() as idle:
        slow.sendall(b"POST /v1/events HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body[:10]))
        idle.get(f"{server.url}/healthz")
        server.process.terminate()
        time.sleep(0.5)
        slow.sendall(body[10:])
        assert slow.recv(100).startswith(b"HTTP/1.1 201")
        assert server.process.wait(15) == 0
    assert desk.home.checkpoint_file.read_text() == desk.read(lambda reading: reading.head.checkpoint)
