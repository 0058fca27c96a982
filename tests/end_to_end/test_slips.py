"""Odd arguments get a plain error, and a server starts and ends tidily."""

import re
import socket
import subprocess

import httpx
import pytest

from testbed.forked import forked_commands
from tests.support import manifests as m
from tests.support.commands import kiledger
from tests.support.servers import Server


def test_no_number_is_too_large_for_a_parameter_and_a_bad_one_is_named_as_it_was_sent(served):
    run, named = served.run(), set()
    names = {"digest": run, "id": served.view(run).cohort.id}
    for path, methods in served.http.get("/openapi.json").json()["paths"].items():
        address = re.sub(r"\{(\w+)\}", lambda found: names.get(found[1], "1"), path)
        for name in (each["name"] for each in methods.get("get", {}).get("parameters", ()) if each["in"] == "query"):
            reply = served.http.get(address, params={name: "9" * 19})
            assert reply.status_code < 500, (path, name)
            if reply.status_code == 422 and reply.json()["code"] == "INVALID_PARAMETER":
                where = reply.json()["detail"].partition(":")[0]
                assert where in (name, "start", "end"), path  # /v1/hashes misses these first
                named.add(where)
    assert {"rank", "type", "state", "scope"} <= named


def test_a_compressed_answer_has_one_vary(served):
    reply = served.http.get("/v1/ledger")
    assert (reply.headers["content-encoding"], reply.headers.get_list("vary")) == ("gzip", ["Accept-Encoding"])


def test_audit_uses_a_pinned_key_but_pins_none(served, small_sample):
    command = ("audit", "--url", served.url, "--retry-for", "1")
    assert "--log-key" in kiledger(*command, code=2).err
    kiledger("runs", "--url", served.url)
    assert str(served.log_key) in kiledger(*command).err


def test_a_huge_name_gets_a_short_error(sqlite_desk):
    for command in (("show", "a/" + "b" * 70_000), ("show", "b" * 70_000), ("runs", "--source", "b" * 70_000)):
        assert len(kiledger(*command, *sqlite_desk.flags, code=2).err) < 500


def test_a_list_with_an_unknown_run_or_with_none_requests_nothing(sqlite_desk):
    desk, run = sqlite_desk, sqlite_desk.run()
    command, before = ("rerun", "request", "-", "--runner", desk.runner().id, *desk.flags), desk.dump()
    for other in (m.fake_digest("nothing"), m.PROTOCOL.digest):
        assert "UNKNOWN_RUN" in kiledger(*command, stdin=f"{run}\n{other}\n", code=1).err
    assert "NO_RUNS" in kiledger(*command, stdin="\n", code=2).err
    assert desk.dump() == before


def test_an_error_about_a_data_folder_names_no_url(sqlite_desk, monkeypatch):
    monkeypatch.setattr("kiledger.client.connection.REPLY_BYTES", 10)
    failed = kiledger("runs", *sqlite_desk.flags, "--json", code=3)
    assert "the data folder" in failed.err and "http:" not in failed.err + failed.out


def test_a_refused_restore_leaves_no_database(sqlite_desk, tmp_path):
    cut_off = sqlite_desk.export().rstrip().rpartition(b"\n")[0] + b"\n"
    kiledger("restore", "-", "--data", tmp_path / "new", "--log-key", sqlite_desk.log_key, stdin=cut_off, code=1)
    assert list((tmp_path / "new").iterdir()) == []


def test_erasing_a_report_says_how_to_close_it(sqlite_desk):
    report = sqlite_desk.report(sqlite_desk.run())
    advice = kiledger("redact", report.event, "--reason", "r", *sqlite_desk.flags).err.partition("kiledger ")[2]
    assert "Report dismissed" in kiledger(*advice.split(), *sqlite_desk.flags).out


@pytest.mark.parametrize("url", ["example.org", "https://example.org/a?b", 'https://example.org/"', "https://e.org/.."])
def test_a_bad_public_url_is_refused_before_anything_is_created(url, tmp_path):
    assert "--public-url" in (error := kiledger("serve", "--data", tmp_path / "d", "--public-url", url, code=2).err)
    assert "BAD_URL" in error and not (tmp_path / "d").exists()


def test_serve_prints_its_address_once_it_listens(sqlite_desk):
    with forked_commands() as folder:
        command = [folder / "kiledger", "serve", "--port", "0", *sqlite_desk.flags]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                url = httpx.URL(next(line for line in server.stdout if line.startswith("Serving")).split()[-1])
                socket.create_connection((url.host, url.port)).close()
            finally:
                server.terminate()


def test_a_server_removes_the_metrics_folder_of_a_killed_one_and_no_other(sqlite_desk, stack, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()

    def start():
        before, environment = set(scratch.iterdir()), {"TMPDIR": str(scratch)}
        server = stack.enter_context(Server(sqlite_desk.home.folder, None, "--workers", "2", environment=environment))
        (folder,) = set(scratch.glob("kiledger-metrics-*")) - before
        return server, folder

    (_, kept), (killed, left) = start(), start()
    killed.kill()
    assert left.exists()
    start()
    assert kept.exists() and not left.exists()
