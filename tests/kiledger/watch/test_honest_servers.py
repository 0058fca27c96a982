"""The live audit accuses no honest server, and cleans up after itself."""

import json
import os
import signal
import subprocess
import time
from datetime import timedelta
from functools import partial

import httpx
import pytest

from kiledger.auditing import replay_export
from kiledger.client.client import LedgerClient
from kiledger.watch.differences import ADDED_SINCE_1_0
from kiledger.watch.live_audit import Comparison, ServerAudit
from kiledger.watch.reference import reference_copy
from ledger.errors import Unavailable
from ledger.files.source import InputFile
from projections import views
from testbed.serving import KILEDGER
from tests.support.commands import kiledger
from tests.support.desk import Desk
from tests.support.histories import fill
from tests.support.meddler import Meddler
from tests.support.servers import Server
from tests.support.shared import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("small_sample")]


@pytest.fixture(scope="module")
def filled(served):
    served.runs, served.best, _ = fill(served)
    return served


def mismatches(url, meddle=lambda request: None):
    with LedgerClient(url, transport=Meddler(meddle)) as client, reference_copy(client) as copy:
        return list(Comparison(client, copy).mismatches())


def test_a_write_or_a_redaction_may_come_before_any_answer(filled):
    notes = [filled.attest(filled.best).event for _ in range(8)] + [filled.report(filled.best).event]
    ends = ["/v1/ledger", "/acts", "/dossier", "/v1/events", "/history", "/attestations", "/v1/reports", "/v1/runs"]

    def write_first(request):
        for end in [end for end in ends if request.url.path.endswith(end)]:
            if end in ends and not ends.remove(end):
                filled.redact(filled.best, notes.pop())
                filled.redact(filled.best, filled.attest(filled.best).event)
                filled.run(1)

    assert mismatches(filled.url, write_first) == []
    assert set(ends) <= {"/v1/ledger"}


def test_a_lie_is_still_caught_while_the_log_grows(filled):
    def lie(request):
        if request.url.path == "/v1/keys":
            filled.attest(filled.best)
            return httpx.Response(200, json={"items": [], "next": None})
        return None

    assert {each.code for each in mismatches(filled.url, lie)} == {"KEY_DIFFERS"}


def test_another_release_may_lack_members_add_some_or_word_them_otherwise(filled):
    def as_another_release(value):
        if "code" in value and "detail" in value:
            value["detail"] = "In other words."
        for name in ("siblings", *(("blocked", "environment", "softwareDifferences") if "voided" in value else ())):
            value.pop(name, None)
        return value | ({"newMember": 1} if value.keys() & {"items", "index", "contested"} else {})

    def meddle(request):
        if request.url.path.startswith(("/v1/runs", "/v1/reruns", "/v1/cohorts", "/v1/keys")):
            reply = filled.http.get(str(request.url))
            return httpx.Response(reply.status_code, json=reply.json(object_hook=as_another_release))
        return None

    assert mismatches(filled.url, meddle) == []


def test_just_the_members_that_release_1_0_lacked_may_be_absent():
    frozen = json.loads((ROOT / "tests/frozen/1.0.0/python.json").read_text())["projections.views"]
    shapes = [shape for name in frozen if isinstance(shape := getattr(views, name, None), type(views.View))]
    added = {
        (shape, field)
        for shape in shapes
        for field in shape.__struct_fields__
        if field not in [argument[0] for argument in frozen[shape.__name__]]
    }
    assert added == {each for each in ADDED_SINCE_1_0 if each[0] in shapes}


def test_a_list_whose_pages_are_too_large_is_followed_to_its_end_in_smaller_ones(filled):
    cursors = set()

    def too_large(request):
        if request.url.path in ("/v1/events", "/v1/runs"):
            if int(request.url.params["limit"]) > 15:
                raise Unavailable("REPLY_TOO_LARGE", request.url.path, "is too large")
            if request.url.path == "/v1/events" and not request.url.params.keys() & {"type", "signer", "subject"}:
                cursors.add(request.url.params.get("cursor"))

    assert mismatches(filled.url, too_large) == []
    assert cursors == {None, *map(str, range(15, filled.size, 15))}


def test_a_read_only_node_and_a_request_that_expired_after_the_last_event(sqlite_desk):
    desk = sqlite_desk
    desk.request(desk.run(), desk.runner(), expires_in=timedelta(seconds=3))
    time.sleep(3)
    with Server(desk.home.folder, None, "--read-only") as server:
        assert httpx.get(f"{server.url}/v1/reruns").json()["items"][0]["state"] == "expired"
        assert mismatches(server.url) == []


def test_the_calls_of_release_1_0(filled, tmp_path):
    (tmp_path / "export").write_bytes(filled.export())
    filled.attest(filled.best)
    with LedgerClient(filled.url) as client:
        audit = ServerAudit(client)
        replay, _ = replay_export(InputFile(tmp_path / "export"), client.log_key, [], observe=audit.observe)
        assert audit.compare(replay, lambda done, total: None) == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_audit_leaves_no_file(filled, tmp_path, number):
    (scratch := tmp_path / "scratch").mkdir()
    command = [*KILEDGER, "audit", "--url", filled.url, "--log-key", str(filled.log_key)]
    heed = partial(signal.signal, number, signal.SIG_DFL)  # a shell's background job inherits an ignored SIGINT
    with subprocess.Popen(
        command, env=os.environ | {"TMPDIR": str(scratch)}, stderr=subprocess.PIPE, preexec_fn=heed
    ) as process:
        while not any("reference.db" in files for _, _, files in os.walk(scratch)):
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(number)
        assert b"Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode != 0 and list(scratch.iterdir()) == []


def test_a_ledger_whose_time_is_ahead_is_warned_of_and_not_accused(tmp_path, monkeypatch):
    with Desk(tmp_path / "data") as desk, Server(desk.home.folder) as server:
        (tmp_path / "export").write_bytes(desk.export())
        audits = [["audit", tmp_path / "export"], ["audit", "--url", server.url]]
        for audit in audits:
            outcome = kiledger(*audit, "--log-key", desk.log_key, "--json")
            assert "warnings" not in outcome.json and "warning" not in outcome.err
        for module in ("verify", "mirror"):
            monkeypatch.setattr(f"cli.commands.{module}.now", lambda: desk.now() - timedelta(hours=3))
        for audit in audits:
            outcome = kiledger(*audit, "--log-key", desk.log_key, "--json")
            (warning,) = outcome.json["warnings"]
            assert "3 hours ahead" in warning and f"warning: {warning}" in outcome.err
        assert "3 hours ahead" in kiledger("monitor", "--once", "--url", server.url).err
