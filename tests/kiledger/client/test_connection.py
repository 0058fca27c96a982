"""The client behind proxies and caches, and against replies that do not end."""

import gzip
import itertools
import json
import time
from email.utils import formatdate

import pytest

from kiledger.client import connection
from kiledger.client.client import LedgerClient
from ledger.errors import LedgerError, RateLimited, Unavailable
from ledger.limits import KIB, MIB
from tests.support.commands import kiledger
from tests.support.desk import Desk
from tests.support.front import Front
from tests.support.servers import Server

pytestmark = pytest.mark.slow

GZIP = {"Content-Encoding": "gzip"}


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    with Desk(tmp_path_factory.mktemp("log") / "data") as desk, Server(desk.home.folder) as server:
        desk.url, desk.subject = server.url, desk.run()
        for _ in range(120):
            desk.attest(desk.subject)
        yield desk


def on(route, reply):
    return lambda request: reply() if request.route.endswith(route) else None


def page(items, cursor):
    return 200, {}, [json.dumps({"items": items, "next": cursor}).encode()]


@pytest.mark.parametrize("wait", [lambda: "1", lambda: formatdate(time.time() + 2, usegmt=True)], ids=["s", "date"])
def test_a_proxys_429_is_retried_when_it_says(log, wait):
    asked = []

    def limit(request):
        asked.append(time.monotonic())
        return (429, {"Retry-After": wait()}, [b"<h1>Slow down</h1>"]) if len(asked) == 1 else None

    with Front(log.url, limit) as front:
        kiledger("key", "list", "--url", front.url)
    assert asked[1] - asked[0] >= 0.9


@pytest.mark.parametrize("wait", ["0", "3600", "soon", "-1", "9" * 400])
def test_a_lasting_429_is_named_within_the_patience(log, wait):
    with Front(log.url, lambda request: (429, {"Retry-After": wait}, [])) as front:
        start, said = time.monotonic(), kiledger("key", "list", "--url", front.url, "--retry-for", 0.5, code=3).err
    assert "PROXY_RATE_LIMITED" in said and time.monotonic() - start < 5


@pytest.mark.parametrize(
    ("status", "code", "retried"), [(503, "CLOCK_LEAP", False), (503, "CANNOT_REMEMBER", True), (429, "QUOTA", False)]
)
def test_only_what_may_pass_is_retried(log, status, code, retried):
    problem = {"type": "about:blank", "title": "t", "status": status, "code": code, "where": "w", "detail": "d"}
    replies = iter([(status, {}, [json.dumps(problem).encode()])])
    with Front(log.url, lambda request: next(replies, None)) as front, LedgerClient(front.url) as client:
        if retried:
            assert client.ledger().size == log.size
        else:
            with pytest.raises(RateLimited if status == 429 else Unavailable, match=code):
                client.ledger()


@pytest.mark.parametrize("heeds", ["no-cache", "query", "nothing"])
def test_a_cache_never_makes_an_honest_log_look_rolled_back(log, heeds, small_sample):
    kept = {}

    def cache(request):
        if heeds == "no-cache" and "no-cache" in request.headers.get("Cache-Control", ""):
            return None
        name = request.path if heeds == "query" else request.route
        if name not in kept:
            kept[name] = front.forward(request)
            return kept[name]
        return kept[name][0], {"Age": "5"} if heeds == "nothing" else {}, kept[name][2]

    with Front(log.url, lambda request: request.route in ("/checkpoint", "/v1/export") and cache(request)) as front:
        audit = ["audit", "--url", front.url, "--log-key", log.log_key]
        kiledger(*audit)
        log.attest(log.subject)
        fetch = ["dossier", log.subject, "-o", "-", "--url", front.url, "--retry-for", 0]
        kiledger(*fetch)
        if heeds == "nothing":
            assert "STALE_REPLY" in kiledger(*fetch, code=3).err
            with LedgerClient(front.url, patience_s=0) as client, pytest.raises(Unavailable, match="STALE_REPLY"):
                list(client.http.download("/v1/export"))
        else:
            kiledger(*fetch)
            assert kiledger(*audit, "--json").json["size"] == log.size


@pytest.mark.parametrize("cursors", [lambda: itertools.cycle("ab"), lambda: itertools.repeat("a"), itertools.count])
@pytest.mark.parametrize("items", [[], ["AA=="]])
def test_a_list_that_never_ends_is_given_up(log, cursors, items):
    following = itertools.islice(map(str, cursors()), 1000)
    with Front(log.url, on("/v1/hashes", lambda: page(items, next(following, None)))) as front:  # noqa: SIM117
        with LedgerClient(front.url) as client, pytest.raises(Unavailable, match="ENDLESS_LIST"):
            list(client.http.items("/v1/hashes", bytes))


def test_an_honest_list_arrives_in_many_pages_or_in_large_ones(log, monkeypatch):
    with LedgerClient(log.url) as client:
        assert len(list(client.http.items("/v1/hashes", bytes, limit=1))) == log.size
        whole = list(client.attestations(log.subject))
        monkeypatch.setattr(connection, "REPLY_BYTES", 4 * KIB)
        assert list(client.attestations(log.subject)) == whole


@pytest.mark.parametrize(
    ("status", "headers", "chunks", "code"),
    [
        (200, {}, lambda: [bytes(MIB)] * 4, "REPLY_TOO_LARGE"),
        (200, GZIP, lambda: [gzip.compress(bytes(4 * MIB))], "REPLY_TOO_LARGE"),
        (200, GZIP, lambda: [gzip.compress(b""), *[bytes(MIB)] * 4], "REPLY_TOO_LARGE"),
        (200, {"Content-Encoding": "gzip, gzip"}, lambda: [gzip.compress(gzip.compress(b"{}"))], "not asked for"),
        (200, {}, lambda: (time.sleep(0.05) or b" " for _ in range(60)), "REPLY_TOO_SLOW"),
        (500, {}, lambda: [bytes(MIB)] * 4, "HTTP 500"),
    ],
)
def test_a_reply_is_bounded(log, monkeypatch, status, headers, chunks, code):
    monkeypatch.setattr(connection, "REPLY_BYTES", MIB)
    monkeypatch.setattr(connection, "GRACE_S", 1)
    with Front(log.url, lambda request: (status, headers, chunks())) as front:
        assert code in kiledger("key", "list", "--url", front.url, "--retry-for", 0, code=3).err


@pytest.mark.parametrize(("more", "code"), [(b"{}\n", "UNSIGNED_EVENT"), (b" " * 5 * MIB, "REPLY_TOO_LARGE")], ids=len)
def test_an_export_ends_where_its_checkpoint_says(log, tmp_path, more, code):
    with Front(log.url, on("/export", lambda: (200, {}, [log.export(), more]))) as front:  # noqa: SIM117
        with LedgerClient(front.url) as client, pytest.raises(LedgerError, match=code):
            client.save_export(tmp_path / "export")
    assert not list(tmp_path.iterdir())


def test_an_export_or_a_dossier_may_be_compressed_and_larger_than_other_replies(log, tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "REPLY_BYTES", 16 * KIB)
    with Front(log.url) as front, LedgerClient(front.url) as client:
        front.answer = lambda request: (200, GZIP, [gzip.compress(*front.forward(request)[2])])
        assert client.save_export(tmp_path / "export").size == log.size
        client.save_dossier(log.subject, tmp_path / "dossier")
    assert min(file.stat().st_size for file in tmp_path.iterdir()) > connection.REPLY_BYTES
