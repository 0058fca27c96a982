"""What a stranger can cost a node is bounded, and does not come out of a runner's share."""

import json
import resource
import socket
import time

import httpx
import pytest

from api.worker.downloads import EXPORTS
from keys.dsse import Envelope
from keys.ed25519 import PrivateKey
from ledger import limits
from ledger.events import predicates as p
from ledger.events.statement import PAYLOAD_TYPE
from tests.support.desk import Desk, encoded
from tests.support.nodes import NOTE, node, post, wait_until
from tests.support.servers import Server

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A ledger whose export is larger than a socket's buffers, behind a proxy that names each client."""
    flags = ("--rate-limits", "off", "--trusted-proxy", "127.0.0.1")
    with Desk(tmp_path_factory.mktemp("strangers") / "data") as desk:
        desk.subject = desk.run()
        for _ in range(4):
            desk.append(*(padded(desk.sign(NOTE, desk.subject), desk.admin, 30_000) for _ in range(100)))
        desk.subject = desk.run(2000)
        with Server(desk.home.folder, None, *flags) as desk.server:
            yield desk


def padded(envelope, key, size):
    return Envelope.sign(PAYLOAD_TYPE, envelope.payload.ljust(size), key)


def begin(stack, server, request):
    """Send the start of a conversation, and then neither write nor read."""
    connection = stack.enter_context(socket.socket())
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.connect(("127.0.0.1", server.port))
    connection.sendall(request)
    return connection


def get(site, path, address):
    return httpx.get(site.server.url + path, headers={"X-Forwarded-For": address}, timeout=30)


def refusal(site, body, path="/v1/events"):
    size, response = site.size, httpx.post(site.server.url + path, content=body, timeout=30)
    assert site.size == size
    return response.json()


@pytest.mark.parametrize("kind", ["withdrawal", "revocation"])
def test_what_nobody_can_erase_is_held_to_2_kib(site, kind):
    key = PrivateKey.generate()
    note = site.attest(site.subject, key)
    if kind == "withdrawal":
        envelope = site.sign(p.AttestationWithdrawn(event=note.event), site.subject, key)
    else:
        envelope = site.sign(p.KeyRevoked(reason="compromised"), key.id, key)
    problem = refusal(site, encoded(padded(envelope, key, limits.PERMANENT_PAYLOAD_BYTES + 1)))
    assert (problem["code"], "2 KiB" in problem["detail"]) == ("PAYLOAD_TOO_LARGE", True)
    with_extra = Envelope.sign(PAYLOAD_TYPE, b'{"graffiti":1,' + envelope.payload[1:], key)
    assert "`graffiti`" in refusal(site, encoded(with_extra))["detail"]
    assert "`comment`" in refusal(site, json.dumps(envelope.to_json() | {"comment": "x"}))["detail"]
    assert post(site.server, padded(envelope, key, limits.PERMANENT_PAYLOAD_BYTES)).status_code == 201


def test_stalled_exports_are_bounded_then_dropped_and_stop_no_dossier(site, stack):
    def stall(address):
        request = b"GET /v1/export HTTP/1.1\r\nHost: x\r\nX-Forwarded-For: %b\r\n\r\n" % address.encode()
        return begin(stack, site.server, request).recv(12, socket.MSG_WAITALL)[-3:]

    assert [stall("192.0.2.1") for _ in range(3)] == [b"200", b"200", b"503"]
    assert get(site, "/v1/export", "192.0.2.2").content == site.export()
    answers = [stall(f"198.51.100.{number}") for number in range(16)]
    assert EXPORTS.at_once - 2 <= answers.count(b"200") < 16
    assert get(site, f"/v1/runs/{site.subject}/dossier", "192.0.2.1").status_code == 200
    wait_until(lambda: time.sleep(0.5) or get(site, "/v1/export", "192.0.2.1").is_success, 20)


def test_slow_posts_shut_nobody_out(sqlite_desk, stack):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))
    run, server = sqlite_desk.run(), node(stack, sqlite_desk)
    for _ in range(1100):
        begin(stack, server, b"POST /v1/events HTTP/1.1\r\nHost: x\r\nContent-Length: 1000\r\n\r\n{")
    assert httpx.get(f"{server.url}/healthz", timeout=5).status_code == 200
    noted = post(server, sqlite_desk.sign(NOTE, run))
    assert (noted.status_code, noted.elapsed.total_seconds() < 5) == (201, True)


def test_one_address_has_only_a_share_of_the_room_for_large_bodies(site, stack):
    def nearly_send(address):
        start = b"POST /v1/events HTTP/1.1\r\nHost: x\r\nX-Forwarded-For: %b\r\nContent-Length: 2000000\r\n\r\n"
        return begin(stack, site.server, start % address + b" " * 1_999_999)

    other, greedy = nearly_send(b"192.0.2.10"), [nearly_send(b"192.0.2.9") for _ in range(9)]
    assert greedy[0].recv(12, socket.MSG_WAITALL) == b"HTTP/1.1 503"
    other.sendall(b" ")
    assert other.recv(12, socket.MSG_WAITALL) == b"HTTP/1.1 400", "it was read to its end"


def test_an_envelope_of_many_ignored_values_is_refused_unread(site):
    def with_values(count):
        return json.dumps(site.sign(NOTE, site.subject, PrivateKey.generate()).to_json() | {"x": [{}] * count})

    assert refusal(site, with_values(500_000))["code"] == "ENVELOPE_TOO_LARGE"
    assert "ENVELOPE_TOO_LARGE" in str(refusal(site, f"[{with_values(500_000)}]", "/v1/events/batch"))
    assert httpx.post(f"{site.server.url}/v1/events", content=with_values(1000)).status_code == 201


def test_a_strangers_large_payload_is_refused_before_it_is_parsed(site):
    """It holds a fault that only parsing would find, and the admin's copy shows that parsing does."""

    def large(key):
        payload = site.sign(p.RunRetracted(reason="mistake"), site.subject, key).payload
        return encoded(Envelope.sign(PAYLOAD_TYPE, b'{"x":1,"x":[%b1],%b' % (b"1," * 400_000, payload[1:]), key))

    assert refusal(site, large(PrivateKey.generate()))["code"] == "NOT_ALLOWED"
    assert refusal(site, large(site.admin))["code"] == "DUPLICATE_KEY"


def test_no_answer_that_changes_may_be_cached(site):
    for path in ("/checkpoint", "/v1/log", f"/v1/runs/{site.subject}", f"/v1/runs/{site.subject}/dossier", "/v1/no"):
        assert get(site, path, "192.0.2.3").headers["cache-control"] in ("no-cache", "no-store"), path
    assert "immutable" in get(site, "/tile/0/000", "192.0.2.3").headers["cache-control"]
