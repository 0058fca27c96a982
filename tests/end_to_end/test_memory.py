"""A node signs only what it can remember, and only on the history that it remembers."""

import resource
import time

import httpx
import pytest

from ledger.store.guard import saved_checkpoints
from testbed.faults import Writers, require_intact
from tests.support.commands import kiledger
from tests.support.desk import Desk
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

pytestmark = pytest.mark.slow


def saved(desk):
    return desk.home.checkpoint_file.read_text()


def head(desk):
    return desk.read(lambda reading: reading.head.checkpoint)


def assert_stops_and_resumes(desk, server, run, damage, repair):
    with Writers([server.url], desk.log_key, run) as writers:
        writers.await_more()
        damage()
        time.sleep(2)
        size = desk.size
        assert "resumes once" in assert_unavailable(server, desk.sign(NOTE, run), "CANNOT_REMEMBER")
        for path in ("readyz", f"v1/runs/{run}/dossier"):
            assert httpx.get(f"{server.url}/{path}").json()["code"] == "CANNOT_REMEMBER"
        assert httpx.get(f"{server.url}/v1/runs/{run}").status_code == 200
        assert desk.size == size
        repair()
        writers.await_more()
    assert httpx.get(f"{server.url}/readyz").status_code == 200
    wait_until(lambda: saved(desk) == head(desk))
    require_intact(desk.home, writers.receipts)


@needs_linux
def test_a_node_whose_folder_is_full_stops_within_two_seconds(cluster, stack, tmp_path):
    desk = stack.enter_context(Desk(tmp_path / "data", cluster.url))
    run, server = desk.run(), node(stack, desk, "--workers", "2")
    pid = server.process.pid
    assert_stops_and_resumes(
        desk, server, run, lambda: limit_file_size(pid, 0), lambda: limit_file_size(pid, resource.RLIM_INFINITY)
    )


def test_a_node_whose_file_cannot_be_replaced_stops_within_two_seconds(sqlite_desk, stack, tmp_path):
    """Permissions do not stop root, but a folder in the file's place does."""
    run, server, file = sqlite_desk.run(), node(stack, sqlite_desk), sqlite_desk.home.checkpoint_file

    def block():
        while not file.is_dir():  # the node may put its file back in between
            file.unlink()
            try:
                file.mkdir()
            except FileExistsError:
                continue

    assert_stops_and_resumes(sqlite_desk, server, run, block, file.rmdir)


def test_a_rolled_back_node_signs_no_cover_and_keeps_its_file(sqlite_desk, stack, tmp_path):
    desk = sqlite_desk
    run, runner = desk.run(), desk.runner()
    desk.rerun(run, runner)
    put_back, server = copy_database(desk, None, tmp_path), node(stack, desk)
    assert httpx.get(f"{server.url}/v1/runs/{run}/dossier").status_code == 200
    desk.revoke(runner, distrust_from=0)
    assert post(server, desk.sign(NOTE, run)).status_code == 201
    wait_until(lambda: saved(desk) == head(desk))
    remembered = saved(desk)
    put_back()
    assert desk.level(run) == "verified"
    for _ in ("from memory", "from its file"):
        assert httpx.get(f"{server.url}/v1/runs/{run}/dossier").json()["code"] == "LOG_UNSAFE"
        assert "LOG_UNSAFE" in kiledger("dossier", run, "-o", tmp_path / "d.json", *desk.flags, code=3).err
        server.kill()
        server.start()
    assert not (tmp_path / "d.json").exists()
    assert saved(desk) == remembered


def test_the_file_is_never_replaced_by_a_longer_fork(sqlite_desk, stack, tmp_path):
    desk, file = sqlite_desk, sqlite_desk.home.checkpoint_file
    run = desk.run()
    put_back = copy_database(desk, None, tmp_path)
    kiledger("attest", run, "--kind", "reproduced", "--body", "b", "--key", desk.home.admin_key_file, *desk.flags)
    remembered = saved(desk)
    put_back()
    file.unlink()
    server = node(stack, desk)
    for _ in range(3):
        assert post(server, desk.sign(NOTE, run)).status_code == 201
    wait_until(lambda: saved(desk) == head(desk))
    (tmp_path / "found").write_text(remembered)
    (tmp_path / "found").replace(file)  # as another process of this node would have left it
    wait_until(lambda: httpx.get(f"{server.url}/readyz").status_code == 503)
    assert "FORK" in assert_unavailable(server, desk.sign(NOTE, run), "LOG_UNSAFE")
    server.stop()
    assert saved(desk) == remembered


def test_every_workers_receipts_are_remembered_though_the_database_is_gone(cluster, stack, tmp_path):
    desk = stack.enter_context(Desk(tmp_path / "data", cluster.url))
    run, server = desk.run(), node(stack, desk, "--workers", "2")
    with Writers([server.url] * 6, desk.log_key, run) as writers:
        for _ in range(3):
            writers.await_more(100)
            cluster.stop()
            time.sleep(1.5)
            sizes = [
                each.size for each in saved_checkpoints(desk.home.checkpoint_file, desk.node.log_keys.open).values()
            ]
            assert max(sizes) > max(receipt.index for receipt in writers.receipts)
            cluster.start()
        writers.await_more()
    newest = httpx.get(f"{server.url}/checkpoint").text
    wait_until(lambda: (saved(desk), list(desk.home.folder.glob("checkpoint.*"))) == (newest, []))
