"""The commands, as people use them against a real server."""

import json
import os
import stat
import subprocess
import sys

import pytest

from cli.main import SECTIONS
from testbed.serving import KILEDGER, free_port
from tests.support import manifests as m
from tests.support.commands import kiledger
from tests.support.desk import ORIGIN
from tests.support.servers import Server
from tests.support.shared import EXAMPLES, PAGES, ROOT


@pytest.fixture
def as_admin(served, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KILEDGER_URL", served.url)
    monkeypatch.setenv("KILEDGER_KEY", str(served.home.admin_key_file))
    return served


def save(name, *documents):
    with open(name, "w") as file:  # noqa: PTH123
        file.write("\n".join(map(json.dumps, documents)))
    return name


def test_init_makes_private_keys_and_never_overwrites(tmp_path, database_url):
    flags = ["--data", tmp_path / "d", *(["--database-url", database_url] if database_url else [])]
    assert kiledger("init", *flags, "--origin", "has space", code=2) and not (tmp_path / "d").exists()
    log_key = kiledger("init", *flags, "--origin", "a.example").out.strip()
    assert log_key.startswith("a.example+")
    assert [stat.S_IMODE((tmp_path / "d" / name).stat().st_mode) for name in ("log.key", "admin.key")] == [0o600] * 2
    assert (tmp_path / "d" / "ledger.db").exists() == (database_url is None)
    assert "ALREADY_INITIALISED" in kiledger("init", *flags, "--origin", "a.example", code=1).err
    assert kiledger("init", *flags, "--origin", "a.example", "--exist-ok").out.strip() == log_key
    kiledger("ingest", EXAMPLES, *flags)
    assert "3.700 ms" in kiledger("show", "8f038b46", *flags).out


@pytest.mark.slow
def test_serve_initialises_an_empty_folder_and_refuses_a_busy_port(tmp_path):
    with Server(tmp_path / "d") as server:
        assert "localhost/kiledger+" in server.output()
        assert "CANNOT_LISTEN" in kiledger("serve", "--data", tmp_path / "e", "--port", server.port, code=2).err
        assert server.stop() == 0
        (tmp_path / "d" / "admin.key").unlink()
        server.start()
        assert len(kiledger("key", "list", "--url", server.url, "--json").json["items"]) == 1


def test_from_no_key_to_a_receipt_in_two_commands(as_admin):
    run = as_admin.run()
    kiledger("keygen", "me.key")
    attest = [
        "attest",
        run[7:15],
        "--kind",
        "reproduced",
        "--body",
        "Same \x1b[2J [bold]here",
        "--observed",
        "1.002us",
        "--key",
        "me.key",
    ]
    first = kiledger(*attest, "-o", "receipt.json", "--json").json
    assert kiledger("verify", "receipt.json", "--log-key", as_admin.log_key, "--json").json["event"] == first["event"]
    size, again = as_admin.size, kiledger(*attest, "--json").json
    assert (again["new"], again["index"], as_admin.size) == (False, first["index"], size)
    assert r"Same \x1b[2J [bold]here; measured 1.002 µs" in kiledger("history", run).out
    assert "NOT_AUTHOR" in kiledger("withdraw", first["event"], code=1).err
    kiledger("withdraw", first["event"][7:19], "--key", "me.key")
    assert kiledger(*attest, "--json").json["new"], "a withdrawn statement can be made again"
    assert "FILE_EXISTS" in kiledger("keygen", "me.key", code=1).err


def test_signing_offline_and_submitting_later(as_admin):
    run, nowhere = as_admin.run(), f"http://127.0.0.1:{free_port()}"
    report = ["report", run, "--reason", "other", "--detail", "Odd.", "--sign-only", "--url", nowhere]
    kiledger(*report, code=2)
    kiledger(*report, "--origin", ORIGIN, "-o", "good.json")
    elsewhere = kiledger(*report, "--origin", "elsewhere.example").out
    assert [kiledger("submit", "good.json", "--json").json["new"] for _ in range(2)] == [True, False]
    assert "WRONG_ORIGIN" in kiledger("submit", "good.json", "-", stdin=elsewhere, code=1).err


def test_maintenance(as_admin):
    old, new = as_admin.run(7, workloadDigest=m.fake_digest("w")), as_admin.run(9, workloadDigest=m.fake_digest("w"))
    before = as_admin.size
    report = kiledger("report", old, "--reason", "comparability", "--detail", "My address is 1 Road.", "--json").json
    kiledger("redact", report["index"], "--reason", "personal data")
    kiledger("resolve", old, report["event"], "--outcome", "resolved", "--note", "Superseding.")
    kiledger("supersede", old, "--by", new, "--reason", "newer")
    kiledger("retract", old, "--reason", "wrong")
    assert "RETRACTED, SUPERSEDED by" in kiledger("show", old).out
    assert [kiledger("rank", new, "--json", *at).json["rank"] for at in ([], ["--at", before])] == [1, 2]
    kiledger("reinstate", old, "--reason", "it was fine")
    assert "▶ 2" in kiledger("rank", new).out
    assert "7 ns" in kiledger("rank", new, "--records").out
    history = kiledger("history", old).out
    assert "report.filed: (redacted)" in history and "Road" not in history


def test_at_takes_a_date_or_a_time(as_admin):
    run = as_admin.run()
    ingested = as_admin.history(run)[0].recorded_at
    as_admin.rerun(run, as_admin.runner("at", "at"))
    assert kiledger("show", run, "--at", ingested, "--json").json["evidence"]["level"] == "reported"
    assert (
        len(kiledger("history", run, "--at", as_admin.history(run)[-1].recorded_at[:10], "--json").json["items"]) == 3
    )
    assert "before this ledger's first event" in kiledger("show", run, "--at", "2001-01-01", code=1).err
    for wrong in ("soon", "2026-13-01"):
        kiledger("show", run, "--at", wrong, code=2)


def test_a_rerun_from_grant_to_distrust(as_admin):
    run, size = as_admin.run(), as_admin.size
    public = kiledger("keygen", "runner.key", "--json").json["publicKey"]
    kiledger("key", "grant", public, "--role", "runner", "--name", "lab", code=2)
    kiledger("key", "grant", public, "--role", "runner", "--name", "lab", "--operator", "lab", "--host", "gpu-1")
    request = kiledger("rerun", "request", run, "--runner", "lab", "--json").json["event"]
    (listed,) = kiledger("rerun", "list", "--runner", "runner.key", "--state", "open", "--json").json["items"]
    assert (listed["request"], listed["tolerance"]) == (request, 0.05)
    result = save(
        "result.json",
        {"run": m.run(1020).document, "protocol": m.PROTOCOL.document, "environment": m.ENVIRONMENT.document},
    )
    done = kiledger("rerun", "submit", request, "--result", result, "--key", "runner.key", "--json").json
    assert (done["verdict"], done["deviation"], done["level"]) == ("confirmed", 0.02, "verified")
    assert "+2.00%" in kiledger("show", run).out
    revoked = kiledger("key", "revoke", "lab", "--reason", "compromised", "--distrust-from", size, "--json").json
    assert revoked["levelChanges"] == [{"run": run, "before": "verified", "after": "reported"}]
    assert f"distrusted from {size}" in kiledger("key", "list").out


def test_revoking_a_stolen_admin_lists_what_it_did(as_admin):
    run, stolen = as_admin.run(), as_admin.grant("admin")
    as_admin.grant("ingester", by=stolen)
    since = as_admin.size
    accomplice = as_admin.grant("maintainer", by=stolen)
    kiledger("retract", run, "--reason", "spite", "--key", as_admin.key_file(stolen))
    shown = kiledger("key", "revoke", stolen.id, "--reason", "compromised", "--distrust-from", since).out
    assert [line.split()[1:] for line in shown.splitlines()[-2:]] == [
        ["key.granted", accomplice.id],
        ["run.retracted", run],
    ]


def test_ingest_orders_skips_and_reports_changed_metadata(as_admin):
    workload, implementation = m.workload(77), m.implementation(callable={"language": "cuda"})
    run = m.run(workloadDigest=workload.digest, implementationDigest=implementation.digest, evidence=m.LOGS)
    files = [save(f"{name}.json", each.document) for name, each in (("a", run), ("b", workload), ("c", implementation))]
    assert kiledger("ingest", *files, "--json").json["appended"] == 3
    assert as_admin.level(run.digest) == "reproducible"
    renamed = save("d.json", run.document | {"metadata": {"name": "renamed"}})
    again = kiledger("ingest", renamed, "--json").json
    assert (again["appended"], again["changedMetadata"]) == (0, [{"digest": run.digest, "file": "d.json"}])


def test_a_catalogues_retractions_and_supersessions_become_events_once(as_admin):
    runs = [m.run() for _ in range(4)]
    columns = [
        {"supersedesId": "1"},
        {"supersedesId": "2"},
        {},
        {"retractedAt": "2026-01-02T00:00:00Z", "retractionReason": "bad"},
    ]
    shared = {"protocol": m.PROTOCOL.document, "environment": m.ENVIRONMENT.document}
    rows = [
        {"id": str(place), "manifest": {"run": run.document, **shared}, **columns[place]}
        for place, run in enumerate(runs)
    ]
    file = save("catalogue.jsonl", *({"table": "benchmark_runs", "row": row} for row in rows))
    assert "maintainer's key" in kiledger("ingest", file, "--key", as_admin.key_file(as_admin.grant("ingester"))).err
    assert all(as_admin.view(run.digest).rank for run in runs)
    kiledger("ingest", file)
    assert [as_admin.view(run.digest).ineligible for run in runs] == [[], ["SUPERSEDED"], ["SUPERSEDED"], ["RETRACTED"]]
    kiledger("reinstate", runs[3].digest, "--reason", "fine")
    size = as_admin.size
    kiledger("ingest", file)
    assert as_admin.size == size
    rows[0]["runDigest"] = runs[1].digest
    assert (
        "line 1: row.runDigest"
        in kiledger("digest", save("wrong.jsonl", {"table": "benchmark_runs", "row": rows[0]}), code=1).err
    )


def test_bad_input_names_its_cause_and_changes_nothing(as_admin):
    run, good = as_admin.run(), save("good.json", m.workload(78).document)
    note, before = ["attest", run, "--kind", "reproduced", "--body"], as_admin.dump()
    for arguments, code, message in (
        (["ingest", good, "absent.json"], 2, "absent.json: No such file"),
        (
            ["ingest", good, save("bad.json", m.PROTOCOL.document | {"spek": 1})],
            1,
            "bad.json: spek: is not a known field",
        ),
        (
            ["ingest", good, save("lone.json", m.run(protocolDigest=m.fake_digest("p")).document)],
            1,
            "lone.json: its run names the protocol",
        ),
        (["ingest", good, "--key", good], 2, "good.json: is not a PEM or OpenSSH private key"),
        ([*note, "x" * 2001], 1, "predicate.body"),
        ([*note, "b", "--observed", "198"], 2, "--observed"),
        ([*note, "b", "-o", "no/such/folder.json"], 2, "folder that does not exist"),
        ([*note, "b", "-o", as_admin.home.admin_key_file], 2, "is a private key, and is never overwritten"),
        (["export", "-o", as_admin.home.log_key_file], 2, "is a private key, and is never overwritten"),
        (["digest", "absent.json", "bad.json"], 1, "absent.json: No such file"),
        (["withdraw", "0"], 1, "is a ledger.created event"),
        (["rerun", "request", run, "--runner", "x", "--tolerance", "5"], 2, "such as 5%"),
        (["rerun", "request", run, "--runner", "nobody"], 2, "no key in this ledger has that name"),
        (["show", "deadbeef"], 1, "UNKNOWN_RUN"),
        (["show", "what"], 2, "not a run's name"),
        (["show", run, "--url", "ftp://127.0.0.1"], 2, "--url"),
        (["show", run, "--url", f"http://127.0.0.1:{free_port()}"], 3, "cannot be reached"),
        (["rebuild", "--data", "nowhere"], 2, "holds no ledger"),
        (["rebuild", "--database-url", f"postgresql://u:secret@127.0.0.1:{free_port()}/x"], 3, "u:***@"),
        (["verify", good, "--log-key", as_admin.log_key], 2, "neither a dossier nor a receipt"),
        (["audit", good, "--log-key", as_admin.log_key], 2, "is not a kiledger-export"),
        (["audit", good, "--log-key", "x+y+z"], 2, "--log-key"),
        (["digest", good, "--expect", "0" * 8], 1, "DIGEST_MISMATCH"),
    ):
        assert message in kiledger(*arguments, code=code).err
    assert as_admin.dump() == before


def test_a_closed_pipe_does_not_hide_a_failed_check(sqlite_desk):
    sqlite_desk.sql("DELETE FROM manifests")
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*KILEDGER, "rebuild", "--check", *sqlite_desk.flags], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


def test_digest_prints_each_manifest():
    assert kiledger("digest", EXAMPLES / "sol-7003.json", "--expect", PAGES["sol-7003"]).out.split()[:2] == [
        PAGES["sol-7003"],
        "BenchmarkRun",
    ]


def test_commands_that_only_talk_to_a_server_load_no_database_code():
    modules = ", ".join(f"cli.commands.{name}" for name in ("read", "fetch", "mirror", "maintain", "govern", "keys"))
    script = f"import sys, {modules}; print({{'sqlalchemy', 'litestar'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True) == "set()\n"


def test_every_command_has_help():
    assert any("audit" in section for section in SECTIONS.values())
    for section in SECTIONS.values():
        for name in section:
            assert name in kiledger("--help").out
            assert f"kiledger {name}" in kiledger(name, "--help").out
