"""The alert rules in deploy/, and the metrics that they read."""

import re
import shutil
import subprocess
from datetime import timedelta

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from ledger.events import predicates as p
from projections.node import sealing
from projections.queries.backlog import Backlog, backlog
from testbed.witness import Witness, policy_of
from tests.support.desk import Desk
from tests.support.nodes import NOTE, assert_unavailable, metric, node, wait_until
from tests.support.seals import Signer
from tests.support.shared import ROOT

RULES = (ROOT / "deploy/alerts.yml").read_text()
HOUR = 3600


def hours(count):
    return pytest.approx(count * HOUR, abs=120)


def sign_seal(desk, auditor):
    seal = sealing.seal(desk.node)
    sealing.add_signature(desk.node, seal.size, auditor.line(seal.seal), [auditor.verifier])


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not on PATH")
def test_every_rule_fires_when_it_should():
    cases = ROOT / "deploy/alerts.test.yml"
    done = subprocess.run(["promtool", "test", "rules", cases], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    alerts = set(re.findall(r"alert: (\w+)", RULES))
    assert alerts == set(re.findall(r'alertname="(\w+)"', cases.read_text()))
    assert alerts == set(re.findall(r"`(Ledger[A-Z]\w+)`", (ROOT / "docs/operations.md").read_text()))


def test_a_node_gives_every_metric_that_a_rule_reads(sqlite_desk, stack, tmp_path):
    desk, run, runner = sqlite_desk, sqlite_desk.run(), sqlite_desk.runner()
    request = desk.request(run, runner)
    desk.upgrade()
    (policy := tmp_path / "witnesses").write_text(policy_of([stack.enter_context(Witness("w", str(desk.log_key)))], 1))
    flags = ("--auditor", str(Signer().verifier), "--witnesses", str(policy))
    server = node(stack, desk, *flags, folder=tmp_path / "other")
    assert (metric(server, "kiledger_ready"), metric(server, "kiledger_witnesses")) == (1, 1)
    wait_until(lambda: metric(server, "kiledger_unaudited_seconds") > 0)
    desk.rekey()
    assert_unavailable(server, desk.sign(NOTE, run), "LOG_KEY_CHANGED")
    families = text_string_to_metric_families(httpx.get(f"{server.url}/metrics").text)
    given = {sample.name: sample.value for family in families for sample in family.samples}
    assert set(re.findall(r"kiledger_\w+", RULES)) <= set(given)
    assert (given["kiledger_ready"], given["kiledger_database_up"], given["kiledger_open_requests"]) == (0, 1, 1)
    desk.send(desk.result(run, request), run, runner)
    assert "kiledger_runner_silent_seconds{" not in httpx.get(f"{server.url}/metrics").text


def test_only_work_that_waits_has_an_age(tmp_path, database_url, monkeypatch):
    with Desk(tmp_path / "data", database_url) as desk:
        monkeypatch.setattr("projections.queries.reader.now", desk.now)
        (prompt, idle), run, week = (Signer("prompt"), Signer("idle")), desk.run(), timedelta(days=7)

        def after(count):
            desk.skew += timedelta(hours=count)
            return desk.read(backlog, [prompt.verifier, idle.verifier], seal_every_s=HOUR)

        assert after(3).unsealed_s == hours(2)
        sign_seal(desk, prompt)
        assert [seconds > 0 for seconds in after(0).unaudited_s.values()] == [False, True]
        sign_seal(desk, idle), desk.attest(run)
        quiet = after(1000)
        assert quiet == Backlog(0, dict.fromkeys(quiet.unaudited_s, 0), [], 0, 0)

        north, revoked = desk.runner(), desk.runner("south", "s1")
        desk.request(run, north), desk.request(run, revoked, expires_in=week), desk.revoke(revoked)
        first, _ = (desk.request(run, north, expires_in=week) for _ in range(2))
        desk.redact(run, desk.report(run).event)
        desk.send(p.ReportResolved(event=desk.report(run).event, outcome="dismissed"), run)
        (queue,) = after(10).queues
        assert (queue.host, queue.requests, queue.silent_s, queue.next_expiry_s) == ("n1", 2, hours(10), hours(158))
        desk.send(desk.result(run, first), run, north), desk.report(run)
        found = after(2)
        assert (found.queues[0].requests, found.queues[0].silent_s) == (1, hours(2))
        assert (found.open_reports, found.oldest_report_s) == (1, hours(2))
        desk.upgrade("v3")
        assert after(0).queues == []
