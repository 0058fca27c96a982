"""The faults and shortcuts that other tests rely on really work, and a failing test leaves no process behind."""

import time
from pathlib import Path

import httpx
import psycopg
import pytest

from testbed.postgres import Cluster
from testbed.processes import process_tree
from testbed.serving import Server
from tests.support.guides import follow_script

pytestmark = pytest.mark.slow


def states(pids):
    """The state letter of each that lives."""
    found = []
    for pid in pids:
        try:
            found.append(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0])
        except OSError:
            continue
    return set(found) - {"Z", "X"}


def assert_all_end(pids):
    deadline = time.monotonic() + 10
    while states(pids) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert not states(pids)


@pytest.mark.postgresql
def test_a_frozen_database_hangs_resumes_and_is_cleared_away(postgres_binaries):
    with pytest.raises(ZeroDivisionError), Cluster() as cluster, psycopg.connect(cluster.url, autocommit=True) as held:
        cluster.freeze()
        with pytest.raises(psycopg.errors.ConnectionTimeout):
            psycopg.connect(cluster.url, connect_timeout=2)
        cluster.thaw()
        assert held.execute("SELECT 1").fetchone() == (1,)
        cluster.freeze()
        pids = process_tree(int((cluster.data / "postmaster.pid").read_text().split()[0]))
        assert held.info.backend_pid in pids
        assert states(pids) == {"T"}
        raise ZeroDivisionError
    assert_all_end(pids)


def test_a_frozen_server_hangs_resumes_and_is_cleared_away(tmp_path):
    with pytest.raises(ZeroDivisionError), Server(tmp_path / "data") as server:
        server.freeze()
        with pytest.raises(httpx.TimeoutException):
            httpx.get(f"{server.url}/healthz", timeout=0.3)
        server.thaw()
        assert httpx.get(f"{server.url}/healthz").is_success
        server.freeze()
        pids = process_tree(server.process.pid)
        assert states(pids) == {"T"}
        server.process.kill()  # its workers are now orphans, and frozen
        server.process.wait()
        raise ZeroDivisionError
    assert_all_end(pids)


def test_a_forked_command_gets_the_scripts_folder_settings_and_pipes_and_gives_its_exit_code(tmp_path):
    script = """
        key=$(kiledger init --data ledger --origin a.example --json | grep -o 'a.example+[^"]*' | head -1)
        KILEDGER_DATA=ledger kiledger export -o - | kiledger audit - --log-key "$key"
        kiledger init --data ledger --origin a.example || echo "refused with $?"
    """
    shown = follow_script(script, tmp_path, forked=True)
    assert "Audit passed" in shown and "refused with 1" in shown
    assert (tmp_path / "ledger" / "ledger.db").exists()
