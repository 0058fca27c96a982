"""The client and the monitor take nothing on trust."""

import itertools
import json
import subprocess
import time
from contextlib import contextmanager

import httpx
import pytest

from benchmarks.serving import KILEDGER, Server, free_port
from keys.ed25519 import PrivateKey
from kiledger.client.client import LedgerClient
from kiledger.client.ingestion import ingest
from kiledger.readers.found import FoundManifest
from kiledger.watch.monitor import Monitor
from ledger import limits
from ledger.errors import Tampering
from ledger.events import predicates as p
from ledger.tlog.checkpoint import open_checkpoint
from tests.support import manifests as m
from tests.support.commands import kiledger
from tests.support.desk import encoded
from tests.support.forgery import Forgery

NOTE = p.AttestationFiled(kind="reproduced", body="b")


class Meddler(httpx.HTTPTransport):
    """A real connection on which `meddle` may act before a request, or answer it."""

    def __init__(self, meddle):
        super().__init__()
        self.meddle = meddle

    def handle_request(self, request):
        return self.meddle(request) or super().handle_request(request)


@contextmanager
def serving_forgery(desk, forgery, folder, port=None):
    kiledger("restore", "-", "--data", folder, "--log-key", desk.home.log_key_file, stdin=forgery.export())
    with Server(folder, port=port) as server:
        yield server


def test_every_receipt_is_checked(served):
    run = served.run()
    real = served.http.post("/v1/events", content=encoded(served.sign(NOTE, run))).json()
    lines = real["proof"].split("\n")
    for code, receipt in (
        ("BAD_RECEIPT", real),  # true, but for another event
        ("BAD_PROOF", real | {"proof": "\n".join(lines[:2] + lines[3:])}),
        ("BAD_CHECKPOINT", real | {"proof": real["proof"].replace(f"\n{served.size}\n", "\n999\n")}),
    ):
        lying = Meddler(lambda request, receipt=receipt: request.method == "POST" and httpx.Response(201, json=receipt))
        with LedgerClient(served.url, transport=lying) as client, pytest.raises(Tampering, match=code):
            client.record(NOTE, subject=run, key=PrivateKey.generate())


def test_batches_that_overtake_each_other_change_no_starting_level(served, monkeypatch):
    monkeypatch.setattr(limits, "BATCH_EVENTS", 2)
    workloads = [m.workload(tokens) for tokens in range(100, 106)]
    runs = [m.run(workloadDigest=each.digest, evidence=m.LOGS) for each in reversed(workloads)]
    found = [FoundManifest(each, "file", p.Source(slug="test")) for each in (*runs, m.IMPLEMENTATION, *workloads)]
    pauses = itertools.chain([0, 0, 1], itertools.repeat(0))  # the last workloads are late
    uneven = Meddler(lambda request: request.url.path.endswith("/batch") and time.sleep(next(pauses)))
    with LedgerClient(served.url, transport=uneven) as client:
        assert ingest(client, found, served.admin).appended == 13
        assert {client.run(each.digest).evidence.level for each in runs} == {"reproducible"}


def test_the_log_key_is_pinned_on_first_use(tmp_path):
    port = free_port()
    with Server(tmp_path / "first", port=port) as first:
        kiledger("key", "list", "--url", first.url)
    with Server(tmp_path / "second", port=port) as second:
        assert "pinned on first use" in kiledger("key", "list", "--url", second.url, code=1).err
        kiledger("key", "list", "--url", second.url, "--log-key", httpx.get(f"{second.url}/v1/ledger").json()["logKey"])
        kiledger("key", "list", "--url", second.url)


def test_a_rollback_or_a_fork_stops_the_client_and_the_monitor_keeps_evidence(sqlite_desk, tmp_path):
    desk, port = sqlite_desk, free_port()
    run, forgery = desk.run(), Forgery(desk)
    desk.attest(run)
    with Server(desk.home.folder, port=port) as server:
        kiledger("monitor", "--once", "--url", server.url)
    with serving_forgery(desk, forgery, tmp_path / "rolled-back", port) as server:
        assert "ROLLBACK" in kiledger("show", run, "--url", server.url, code=1).err
    forgery.append(NOTE, run), forgery.append(NOTE, run)
    with serving_forgery(desk, forgery, tmp_path / "forked") as server:  # the same log, at another address
        attest = ["attest", run, "--kind", "reproduced", "--body", "b", "--key", desk.home.admin_key_file]
        assert "FORK" in kiledger(*attest, "--url", server.url, code=1).err
        assert (
            "FORK" in kiledger("monitor", "--once", "--url", server.url, "--evidence", tmp_path / "proof", code=1).err
        )
    saved = [open_checkpoint(file.read_text(), desk.log_key).size for file in sorted((tmp_path / "proof").iterdir())]
    assert saved == [desk.size, desk.size + 1]


def test_a_lagging_copy_at_another_address_is_no_rollback(sqlite_desk, tmp_path):
    behind = Forgery(sqlite_desk)
    sqlite_desk.run()
    with Server(sqlite_desk.home.folder) as primary, serving_forgery(sqlite_desk, behind, tmp_path / "copy") as copy:
        sizes = [kiledger("monitor", "--once", "--url", each.url).err.split()[-1] for each in (primary, copy)]
    assert sizes == ["4.", "3."]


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
