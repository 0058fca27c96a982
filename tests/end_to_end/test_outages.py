"""A node whose database or disk hangs, fills or is set up unsafely says so, and recovers."""

import os
import resource
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import psycopg
import pytest

from testbed.postgres import Cluster
from testbed.serving import process_tree
from tests.support.commands import kiledger
from tests.support.desk import Desk, encoded
from tests.support.nodes import NOTE, assert_unavailable, limit_file_size, metric, needs_linux, node, post, wait_until
from tests.support.wire_cutter import WireCutter

pytestmark = pytest.mark.slow


@pytest.fixture
def pool(stack):
    return stack.enter_context(ThreadPoolExecutor(8))


def reconfigure(cluster, **settings):
    with psycopg.connect(cluster.url, autocommit=True) as connection:
        for name, value in settings.items():
            connection.execute(f"ALTER SYSTEM SET {name} = '{value}'")
        connection.execute("SELECT pg_reload_conf()")


def ask(cluster, query):
    with psycopg.connect(cluster.url, autocommit=True) as connection:
        return connection.execute(query).fetchall()


@pytest.mark.parametrize(("at_start", "reloaded"), [("local", "local"), ("on", "off")])
def test_no_receipt_is_given_before_the_standby_has_the_event(
    postgres_binaries, stack, pool, tmp_path, at_start, reloaded
):
    cluster = stack.enter_context(Cluster(f"synchronous_commit = {at_start}"))
    desk = stack.enter_context(Desk(tmp_path / "data", cluster.url))
    run, server = desk.run(), node(stack, desk)
    assert post(server, desk.sign(NOTE, run)).status_code == 201
    reconfigure(cluster, synchronous_commit=reloaded, synchronous_standby_names="absent")
    wait_until(lambda: ask(cluster, "SHOW synchronous_standby_names") == [("absent",)])
    time.sleep(0.5)  # for the checkpointer, which tells the other backends
    sent = pool.submit(post, server, desk.sign(NOTE, run))
    wait_until(lambda: sent.done() or ask(cluster, "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'"))
    assert not sent.done()
    reconfigure(cluster, synchronous_standby_names="")
    assert sent.result().status_code == 201


def test_a_frozen_postgresql_gives_503_within_20_seconds(cluster, stack, pool, tmp_path):
    desk = stack.enter_context(Desk(tmp_path / "data", cluster.url))
    run, server = desk.run(), node(stack, desk)
    note, size = desk.sign(NOTE, run), desk.size
    cluster.freeze()
    paths = ["readyz", "checkpoint", f"v1/runs/{run}", f"v1/runs/{run}/dossier", "v1/export"]
    asked = [pool.submit(httpx.get, f"{server.url}/{path}", timeout=30) for path in paths]
    asked.append(pool.submit(post, server, note))
    assert (httpx.get(f"{server.url}/healthz").status_code, metric(server, "kiledger_database_up")) == (200, 0)
    for response in (each.result() for each in asked):
        assert (response.status_code, response.elapsed.total_seconds() < 20) == (503, True), response.url
    cluster.thaw()
    wait_until(lambda: post(server, note).is_success)
    assert (desk.size, metric(server, "kiledger_database_up")) == (size + 1, 1)


def test_a_node_frozen_during_copy_loses_the_head_lock(cluster, stack, pool, tmp_path):
    desk = stack.enter_context(Desk(tmp_path / "data", cluster.url))
    wire = stack.enter_context(WireCutter(cluster.port))
    run, size, other = desk.run(), desk.size, node(stack, desk)
    frozen = node(stack, desk, folder=tmp_path / "frozen", url=cluster.url.replace(str(cluster.port), str(wire.port)))
    wire.act_at(b"COPY ", frozen.freeze)
    batch = b"[%b]" % b",".join(encoded(desk.sign(NOTE, run)) for _ in range(200))
    sent = pool.submit(httpx.post, f"{frozen.url}/v1/events/batch", content=batch, timeout=90)
    wait_until(lambda: ask(cluster, "SELECT 1 FROM pg_stat_activity WHERE state = 'active' AND query LIKE 'COPY %'"))
    began, note = time.monotonic(), desk.sign(NOTE, run)
    wait_until(lambda: post(other, note).is_success, 45)
    assert 10 < time.monotonic() - began < 45
    frozen.thaw()
    assert (sent.result().status_code, desk.size) == (503, size + 1)
    wait_until(lambda: httpx.post(f"{frozen.url}/v1/events/batch", content=batch, timeout=30).is_success)
    assert desk.size == size + 201


@needs_linux
def test_a_full_disk_shows_in_readiness_and_kills_no_worker(sqlite_desk, stack):
    run, server = sqlite_desk.run(), node(stack, sqlite_desk)
    assert post(server, sqlite_desk.sign(NOTE, run)).status_code == 201
    workers = process_tree(server.process.pid)
    limit_file_size(server.process.pid, 512)  # room for the checkpoint file, but not for events or shared metrics
    assert_unavailable(server, sqlite_desk.sign(NOTE, run), "DATABASE_UNAVAILABLE")
    assert httpx.get(f"{server.url}/readyz").status_code == 503
    assert metric(server, "kiledger_commit_failures_total") == 1
    limit_file_size(server.process.pid, resource.RLIM_INFINITY)
    assert httpx.get(f"{server.url}/readyz").status_code == 200, "with no append to show it"
    assert process_tree(server.process.pid) == workers


@needs_linux
def test_the_queue_of_a_dead_worker_leaves_the_gauge(sqlite_desk, stack, pool):
    run, server = sqlite_desk.run(), node(stack, sqlite_desk)
    with sqlite_desk.node.database.write():
        for _ in range(4):
            pool.submit(post, server, sqlite_desk.sign(NOTE, run))
        wait_until(lambda: metric(server, "kiledger_queued_events") > 0)
        os.kill(process_tree(server.process.pid)[-1], signal.SIGKILL)

    def is_empty():
        with suppress(httpx.TransportError):  # until the worker is replaced
            return metric(server, "kiledger_queued_events") == 0

    wait_until(is_empty)


def test_a_database_that_is_not_utf8_is_refused_by_name(cluster, tmp_path):
    with psycopg.connect(cluster.url, autocommit=True) as connection:
        connection.execute("CREATE DATABASE old ENCODING LATIN1 TEMPLATE template0")
    place = ["--data", tmp_path / "data", "--database-url", cluster.url.removesuffix("postgres") + "old"]
    refused = kiledger("init", "--origin", "a.example", *place, code=2)
    assert "database old: has the encoding LATIN1, but needs UTF8" in refused.err
    assert not list((tmp_path / "data").glob("*.key"))
