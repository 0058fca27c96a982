"""Costly, abandoned and unread requests to a real server leave it to the other visitors."""

import time
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest

from ledger.limits import MIB
from testbed.crowds import LARGE_PATH, ask
from testbed.forked import RUN_FIRST
from tests.support.databases import DATABASES, new_database
from tests.support.desk import Desk
from tests.support.endless import ENDLESS_LIMIT
from tests.support.nodes import needs_linux, node, wait_until

pytestmark = pytest.mark.slow

SEARCH, PAGE = f"/v1/runs?limit={ENDLESS_LIMIT}", f"/v1/events?limit={ENDLESS_LIMIT}"
# Far less than the budget, so that an answer in this time did not wait for a budget to run out.
SOON_S = 4


@pytest.fixture(scope="module", params=DATABASES)
def log(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("starved")
    (folder / "first.py").write_text("from tests.support.endless import install; install()")
    with ExitStack() as stack:
        url = stack.enter_context(new_database(request, request.param, migrated=True))
        desk = stack.enter_context(Desk(folder / "data", url))
        desk.subject, desk.environment = desk.run(), {RUN_FIRST: str(folder / "first.py")}
        flags = ("--read-budget", "10", "--trusted-proxy", "127.0.0.1")
        desk.server = node(stack, desk, *flags, environment=desk.environment)
        desk.http = stack.enter_context(httpx.Client(base_url=desk.server.url, timeout=SOON_S))
        yield desk


def crowd(stack, log, path, addresses):
    for number in range(32):
        stack.enter_context(ask(log.server.port, path, header=f"X-Forwarded-For: 192.0.2.{number % addresses}"))
    time.sleep(0.2)


def require_answers(log, *paths):
    assert [log.http.get(path).status_code for path in paths] == [200] * len(paths)


def test_searches_hold_up_no_other_read_and_end_when_their_visitors_leave(log):
    with ExitStack() as stack:
        crowd(stack, log, SEARCH, 32)
        require_answers(log, "/readyz", "/checkpoint", f"/v1/runs/{log.subject}", f"/runs/{log.subject}", "/v1/events")
    require_answers(log, "/v1/runs")


def test_slow_pages_hold_up_neither_health_nor_look_ups_and_end_when_their_visitors_leave(log):
    with ExitStack() as stack:
        crowd(stack, log, PAGE, 32)
        require_answers(log, "/readyz", "/checkpoint", "/v1/ledger", f"/v1/runs/{log.subject}")
        assert "kiledger_database_up 1" in log.http.get("/metrics").text
    require_answers(log, "/v1/events")


def test_one_address_cannot_take_every_thread_for_pages(log, stack):
    crowd(stack, log, PAGE, 1)
    require_answers(log, "/v1/events")


def test_a_read_beyond_its_budget_is_refused(log, stack):
    server = node(stack, log, "--read-budget", "0.3", environment=log.environment)
    for path in (SEARCH, f"{PAGE}&at=1"):
        reply = httpx.get(server.url + path, timeout=SOON_S)
        assert (reply.status_code, reply.json()["code"]) == (503, "READ_TOO_SLOW")
        assert "0.3 s" in reply.json()["detail"]


def test_an_export_ends_when_its_visitor_leaves(log):
    """One address may have two at once, so a third is refused while the first two go on."""
    for _ in range(3):
        with pytest.raises(httpx.ReadTimeout):
            log.http.get("/v1/export", timeout=0.3)


def is_open(port, visitor_port):
    """Whether the kernel still has the server's end of a connection."""
    return f":{port:04X} 0100007F:{visitor_port:04X} " in Path("/proc/net/tcp").read_text()


@needs_linux
def test_a_connection_that_reads_nothing_is_closed_and_one_that_reads_gets_everything(log):
    for _ in range(70):
        log.attest(log.subject, body="x" * 2000)
    whole = log.http.get(LARGE_PATH, headers={"Accept-Encoding": "identity"})
    assert len(whole.json()["items"]) == log.size and len(whole.content) > MIB // 4
    with ask(log.server.port, LARGE_PATH, reading=False) as unread:
        assert unread.recv(12) == b"HTTP/1.1 200"
        assert is_open(log.server.port, unread.getsockname()[1])
        wait_until(lambda: not is_open(log.server.port, unread.getsockname()[1]), 8)
