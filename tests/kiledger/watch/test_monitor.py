"""The monitor reports what changed, and takes nothing on trust."""

import json
import subprocess

import pytest

from kiledger.client.client import LedgerClient
from kiledger.watch.monitor import Monitor
from ledger.errors import Tampering
from testbed.serving import KILEDGER
from tests.support.commands import kiledger
from tests.support.meddler import Meddler
from tests.support.servers import Server


def test_the_monitor_reports_each_change_once_and_can_watch(served):
    def news(*watch):
        lines = kiledger("monitor", "--once", "--json", "--url", served.url, *watch).out.splitlines()
        return [(each["kind"], each["subject"], each.get("after")) for each in map(json.loads, lines)]

    news()
    run, other, runner = served.run(), served.run(), served.runner()
    served.rerun(run, runner), served.attest(other), served.revoke(runner, 0)
    assert news() == [
        ("grant", runner.id, None),
        ("level", run, "verified"),
        ("revocation", runner.id, None),
        ("level", run, "reported"),
    ]
    assert news() == []
    assert news("--run", other) == [("event", other, None)] * 2
    assert [kind for kind, _, _ in news("--watch-key", runner.id)] == ["grant", "event", "level", "revocation", "level"]


def test_the_monitor_follows_continuously(served):
    run, runner = served.run(), served.runner("follow", "f")
    command = [*KILEDGER, "monitor", "--url", served.url, "--interval", "0.1", "--run", run]
    with subprocess.Popen(["timeout", "60", *command], stdout=subprocess.PIPE, text=True) as process:
        assert "manifest.ingested" in process.stdout.readline()
        served.rerun(run, runner)
        assert "level reported → verified" in [process.stdout.readline() for _ in range(3)][-1]
        process.terminate()


def test_the_monitor_tells_a_redaction_in_flight_from_a_silent_erasure(desk):
    run = desk.run()
    pending = [desk.attest(run).event]

    def redact_meanwhile(request):
        if request.url.path == "/v1/events" and pending:
            desk.redact(run, pending.pop())

    with (
        Server(desk.home.folder, desk.home.database_url) as server,
        LedgerClient(server.url, transport=Meddler(redact_meanwhile)) as client,
    ):
        monitor = Monitor(client)
        monitor.poll()
        assert (pending, monitor.seen.size) == ([], desk.size)
        erased = desk.attest(run).index
        desk.drop_triggers()
        desk.sql(f"UPDATE events SET payload = NULL WHERE log_index = {erased}")
        with pytest.raises(Tampering, match=f"event {erased}: .*ERASED_WITHOUT_REDACTION"):
            monitor.poll()
