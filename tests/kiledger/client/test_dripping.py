"""A source that keeps sending bytes, and never a reply, does not hold a client for ever."""

import socket
import threading
import time
from contextlib import closing, contextmanager, suppress

import pytest

from kiledger.client import connection
from ledger.errors import Unavailable
from tests.support.commands import kiledger

OK, CHUNKED = b"HTTP/1.1 200 OK\r\n", b"Transfer-Encoding: chunked\r\n\r\n"
DRIPS = {
    "one header": (OK + b"Slow: ", b"a"),
    "many headers": (OK, b"Slow: a\r\n"),
    "interim replies": (b"", b"HTTP/1.1 102 Processing\r\n\r\n"),
    "a chunk's header": (OK + CHUNKED + b"1;", b"a"),
    "trailers": (OK + CHUNKED + b"0\r\n", b"Slow: a\r\n"),
}


@pytest.fixture(autouse=True)
def _short_grace(monkeypatch):
    monkeypatch.setattr(connection, "GRACE_S", 0.3)


@contextmanager
def dripping(start, drop, *, whole_replies=0):
    """The URL of a server that takes one connection, and drips for 5 s after some proper replies."""

    def serve():
        with suppress(OSError), listener.accept()[0] as peer:
            for _ in range(whole_replies):
                peer.recv(4096)
                peer.sendall(OK + b"Content-Length: 2\r\n\r\n{}")
            peer.recv(4096)
            peer.sendall(start)
            for _ in range(250):
                peer.sendall(drop)
                time.sleep(0.02)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


@pytest.mark.parametrize("drip", DRIPS)
def test_a_dripped_reply_is_given_up_on_a_connection_that_served_well_before(drip):
    with dripping(*DRIPS[drip], whole_replies=1) as url, closing(connection.Connection(url, patience_s=0)) as http:
        assert http.request("GET", "/checkpoint").content == b"{}"
        with pytest.raises(Unavailable, match="REPLY_TOO_SLOW"):
            http.request("GET", "/checkpoint")


def test_a_mirror_gives_up_on_dripped_headers(tmp_path):
    with dripping(*DRIPS["one header"]) as url:
        assert "REPLY_TOO_SLOW" in kiledger("mirror", tmp_path / "copy", "--once", "--url", url, code=3).err
