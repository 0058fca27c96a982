"""A command that is told to stop in the middle of a download leaves no file behind."""

import signal
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from testbed.serving import KILEDGER, clean_environment
from tests.support.desk import Desk
from tests.support.servers import Server

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def stalling(tmp_path_factory):
    """A ledger whose export stops short of its end. Gives the flags that lead to it."""
    over = threading.Event()

    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            reply, stalls = httpx.get(server.url + self.path), self.path.startswith("/v1/export")
            self.send_response(reply.status_code)
            self.send_header("Content-Length", len(reply.content) + stalls)
            self.end_headers()
            self.wfile.write(reply.content)
            if stalls:
                over.wait(120)

    with (
        Desk(tmp_path_factory.mktemp("stalling") / "data") as desk,
        Server(desk.home.folder) as server,
        ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy,
    ):
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield ["--url", f"http://127.0.0.1:{proxy.server_port}", "--log-key", str(desk.log_key)]
        over.set()
        proxy.shutdown()


@pytest.mark.parametrize(
    ("command", "number"),
    [("export -o {}/log.zst", signal.SIGTERM), ("export -o {}/log", signal.SIGHUP), ("audit", signal.SIGTERM)],
)
def test_no_temporary_file_stays(stalling, tmp_path, command, number):
    (folder := tmp_path / "files").mkdir()
    process = subprocess.Popen(
        [*KILEDGER, *command.format(folder).split(), *stalling],
        env=clean_environment(TMPDIR=str(folder)),
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),  # the tests may run under `nohup`
    )
    try:
        deadline = time.monotonic() + 60
        while not [*folder.glob("*.tmp"), *folder.glob("*/*")]:
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.02)
        process.send_signal(number)
        process.send_signal(number)
        assert b"Traceback" not in process.communicate(timeout=30)[1]
    finally:
        process.kill()
    assert list(folder.iterdir()) == []
    assert process.returncode in (128 + number, -number)  # the second signal may come once Python has finished
