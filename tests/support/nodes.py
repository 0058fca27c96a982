"""Starting real nodes on a desk's ledger, and things to do to them."""

import resource
import shutil
import sqlite3
import sys
import time
from contextlib import closing

import httpx
import pytest

from ledger.events import predicates as p
from testbed.serving import process_tree
from tests.support.desk import encoded
from tests.support.servers import Server

NOTE = p.AttestationFiled(kind="reproduced", body="b")
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and prlimit")


def node(stack, desk, *flags, folder=None, url=None, environment=None):
    if folder:
        folder.mkdir()
        shutil.copy(desk.home.log_key_file, folder)
    url = url or desk.home.database_url or f"sqlite:///{desk.node.database.file}"
    return stack.enter_context(
        Server(folder or desk.home.folder, url, "--rate-limits", "off", *flags, environment=environment)
    )


def post(server, envelope):
    return httpx.post(f"{server.url}/v1/events", content=encoded(envelope), timeout=30)


def assert_unavailable(server, envelope, code):
    response = post(server, envelope)
    assert (response.status_code, response.json()["code"], response.headers["retry-after"]) == (503, code, "1")
    return response.json()["detail"]


def limit_file_size(pid, size):
    """The kernel then fails every write that would need more room, as a full disk does."""
    for member in process_tree(pid):
        resource.prlimit(member, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def copy_database(desk, cluster, tmp_path):
    """Back the database up. Returns a function that puts the backup back under the running nodes."""
    if not desk.node.database.postgres:

        def copy(source, target):
            with closing(sqlite3.connect(source)) as one, closing(sqlite3.connect(target)) as other:
                one.backup(other)

        copy(desk.node.database.file, tmp_path / "backup.db")
        return lambda: copy(tmp_path / "backup.db", desk.node.database.file)
    dump = str(cluster.data.parent / "backup.dump")
    cluster.run("pg_dump", "-Fc", "-f", dump, desk.home.database_url)
    return lambda: cluster.run("pg_restore", "--clean", "-d", desk.home.database_url, dump)


def metric(server, name):
    lines = httpx.get(f"{server.url}/metrics", timeout=30).text.splitlines()
    return sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith((f"{name} ", f"{name}{{")))
