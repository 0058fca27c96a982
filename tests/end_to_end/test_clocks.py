"""Real nodes under a wrong wall clock."""

from datetime import datetime, timedelta
from pathlib import Path

import httpx
import pytest

from keys.ed25519 import PrivateKey
from ledger.files.atomic import write_atomically
from ledger.times import now
from testbed.forked import RUN_FIRST
from tests.support.commands import kiledger
from tests.support.desk import Desk
from tests.support.nodes import NOTE, assert_unavailable, metric, node, post, wait_until
from tests.support.servers import Server

pytestmark = pytest.mark.slow
SKEWED_CLOCK = Path(__file__).parents[1] / "support" / "skewed_clock.py"


class Clock:
    def __init__(self, folder):
        self._file = folder / "skew"
        self.environment = {RUN_FIRST: str(SKEWED_CLOCK), "SKEW_FILE": str(self._file)}
        self.set(days=0)

    def set(self, *, days):
        write_atomically(self._file, b"%d" % days)


@pytest.fixture
def clock(tmp_path):
    return Clock(tmp_path)


def lead(desk):
    return datetime.fromisoformat(desk.read(lambda reading: reading.head.recorded_at)) - now()


def assert_leap_refused(desk, server, run, witness):
    before = desk.dump()
    detail = assert_unavailable(server, desk.sign(NOTE, run), "CLOCK_LEAP")
    assert witness in detail
    assert "confirm-time" in detail
    assert desk.dump() == before


def test_a_clock_set_forward_is_refused_until_it_is_set_back(desk, stack, clock):
    run, server = desk.run(), node(stack, desk, environment=clock.environment)
    assert post(server, desk.sign(NOTE, run)).status_code == 201
    clock.set(days=365)
    desk.skew = timedelta(days=365)  # a signer cannot vouch for the leap
    assert_leap_refused(desk, server, run, "set forward by 365 days")
    clock.set(days=0)
    desk.skew = timedelta()
    assert post(server, desk.sign(NOTE, run)).status_code == 201
    assert lead(desk) <= timedelta()


def test_a_node_that_starts_a_year_fast_is_refused_until_the_operator_confirms(desk, stack, clock):
    clock.set(days=365)
    run, server = desk.run(), node(stack, desk, environment=clock.environment)
    witness = "ahead of the database's clock" if desk.node.database.postgres else "signed 365 days earlier"
    assert_leap_refused(desk, server, run, witness)
    kiledger("confirm-time", *desk.flags, stdin=b"n\n", env=clock.environment, forked=True, code=1)
    assert_leap_refused(desk, server, run, witness)
    kiledger("confirm-time", *desk.flags, stdin=b"y\n", env=clock.environment, forked=True)
    assert post(server, desk.sign(NOTE, run)).status_code == 201
    assert lead(desk) > timedelta(days=364)


def test_a_node_that_started_fast_goes_on_once_its_clock_is_right(sqlite_desk, stack, clock):
    clock.set(days=365)
    run, server = sqlite_desk.run(), node(stack, sqlite_desk, environment=clock.environment)
    assert_leap_refused(sqlite_desk, server, run, "signed 365 days earlier")
    clock.set(days=1)
    sqlite_desk.skew = timedelta(days=1)
    assert post(server, sqlite_desk.sign(NOTE, run)).status_code == 201


def test_an_idle_ledger_and_last_weeks_envelope_need_no_confirming(sqlite_desk, stack, clock):
    clock.set(days=365)
    run, server = sqlite_desk.run(), node(stack, sqlite_desk, environment=clock.environment)
    sqlite_desk.skew = timedelta(days=365 - 7)
    assert post(server, sqlite_desk.sign(NOTE, run)).status_code == 201


def test_a_ledger_whose_time_is_ahead_stays_usable_and_says_so(tmp_path, stack):
    desk = stack.enter_context(Desk(tmp_path / "data"))
    desk.skew = timedelta(days=365)
    run, runner = desk.run(), desk.runner()
    desk.skew = timedelta()
    server = stack.enter_context(Server(desk.home.folder))
    assert post(server, desk.sign(NOTE, run, PrivateKey.generate())).status_code == 201
    asked = kiledger(
        "rerun", "request", run, "--runner", runner.id, "--key", desk.home.admin_key_file, "--url", server.url, "--json"
    )
    assert post(server, desk.sign(desk.result(run, asked.json["event"]), run, runner)).status_code == 201
    assert desk.level(run) == "verified"
    ready = httpx.get(f"{server.url}/readyz")
    assert (ready.status_code, "365 days ahead" in ready.json()["warnings"][0]) == (200, True)
    assert metric(server, "kiledger_time_ahead_seconds") > 364 * 86_400
    wait_until(lambda: "365 days ahead" in server.output())
