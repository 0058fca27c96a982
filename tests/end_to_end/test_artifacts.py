"""Artifacts through a real server, kept in a folder and in a real S3 server."""

import gzip
import json
import os
import secrets
import socket
from contextlib import contextmanager
from pathlib import Path

import httpx
import obstore
import pyarrow
import pytest
from obstore.store import LocalStore
from pyarrow import parquet

from keys.encoding import sha256_name
from kiledger import LedgerClient
from ledger.events import predicates as p
from ledger.limits import ARTIFACT_BYTES
from testbed.s3 import BUCKET
from testbed.serving import free_port, peak_memory, process_tree
from tests.support import manifests as m
from tests.support.browser import Document
from tests.support.commands import kiledger
from tests.support.desk import Desk
from tests.support.runner import runner, spooled, wait_for, work_once
from tests.support.servers import Server

__all__ = ["runner"]  # a fixture

# A harness whose kernel says how long it takes.
RUNS_THE_SOURCE = """
names = {}
exec(open(job["sourcePath"]).read(), names)
print(names["ns"] + len(open("calls").readlines()) % 5)
"""


@pytest.fixture(scope="module", params=["folder", "s3"])
def ledger(request, tmp_path_factory):
    with Desk(tmp_path_factory.mktemp("artifacts") / "data") as desk:
        desk.upgrade("v3")
        desk.variables, desk.objects = {}, LocalStore(desk.home.artifacts_folder, mkdir=True)
        if request.param == "s3":
            s3 = request.getfixturevalue("s3")
            desk.variables, desk.objects = s3.variables | {"KILEDGER_ARTIFACTS": f"s3://{BUCKET}"}, s3.objects
        with serving(desk) as desk.server, httpx.Client(base_url=desk.server.url, timeout=60) as desk.http:
            desk.admin_flags = ["--url", desk.server.url, "--key", desk.home.admin_key_file]
            yield desk


def serving(desk, **variables):
    return Server(desk.home.folder, environment=desk.variables | variables)


def stored(ledger, digest):
    return [each["path"] for page in obstore.list(ledger.objects) for each in page if digest[7:] in each["path"]]


def published(ledger, content=None):
    content = secrets.token_bytes(100) if content is None else content
    ledger.send(p.ArtifactPublished(license="MIT"), digest := sha256_name(content))
    return content, digest, f"/v1/artifacts/{digest}"


def outcome(reply):
    return reply.status_code, reply.json().get("code")


def run_of(ledger, code, value=1000, **spec):
    implementation = m.implementation(source={"contentDigest": sha256_name(code.encode())})
    return ledger.run(value, implementationDigest=ledger.ingest(implementation), **spec)


@contextmanager
def uploading(ledger, path, length):
    with socket.create_connection(("127.0.0.1", ledger.server.port), timeout=30) as line:
        line.sendall(f"PUT {path} HTTP/1.1\r\nHost: here\r\nContent-Length: {length}\r\n\r\n".encode())
        yield line


@pytest.mark.parametrize("content", [b"<script>alert(1)</script>", b""])
def test_an_artifacts_life(ledger, content):
    http, digest = ledger.http, sha256_name(content)
    path = f"/v1/artifacts/{digest}"
    assert outcome(http.put(path, content=content)) == outcome(http.get(path)) == (404, "UNKNOWN_ARTIFACT")
    published(ledger, content)
    assert outcome(http.put(path, content=content + b" ")) == (422, "DIGEST_MISMATCH")
    assert (outcome(http.get(path)), stored(ledger, digest)) == ((404, "ARTIFACT_MISSING"), [])
    assert [http.put(path, content=each).status_code for each in (content, b"other")] == [201, 200]
    got = http.get(path)
    assert (got.content, got.headers["content-type"]) == (content, "application/octet-stream")
    assert (got.headers["content-disposition"], got.headers["x-content-type-options"]) == ("attachment", "nosniff")
    kiledger("artifact", "erase", digest[7:19], "--reason", "asked for", *ledger.admin_flags)
    assert stored(ledger, digest) == []
    assert outcome(http.get(path)) == outcome(http.put(path, content=content)) == (410, "ARTIFACT_ERASED")


def test_too_large_a_body_is_refused_before_it_is_sent_or_as_soon_as_that_shows(ledger):
    _, digest, path = published(ledger)
    with uploading(ledger, path, ARTIFACT_BYTES + 1) as line:
        assert b" 413 " in line.recv(100)
    assert ledger.http.put(path, content=(bytes(1 << 20) for _ in range(65))).status_code == 413
    assert stored(ledger, digest) == []


def test_an_erasure_that_races_an_upload_wins_and_one_that_no_reader_follows_deletes_too(ledger):
    content, digest, path = published(ledger)
    with uploading(ledger, path, len(content)) as line:
        line.sendall(content[:50])
        assert outcome(ledger.http.get(path)) == (404, "ARTIFACT_MISSING")
        ledger.send(p.ArtifactErased(reason="r"), digest)
        assert outcome(ledger.http.get(path)) == (410, "ARTIFACT_ERASED")  # which has swept
        line.sendall(content[50:])
        assert b" 410 " in line.recv(100)
    assert stored(ledger, digest) == []
    content, digest, path = published(ledger)
    ledger.http.put(path, content=content)
    ledger.send(p.ArtifactErased(reason="r"), digest)
    wait_for(lambda: not stored(ledger, digest))


def test_a_large_artifact_outlives_a_kill_streams_in_flat_memory_and_is_shared_by_two_nodes(ledger):
    content, digest, path = published(ledger, os.urandom(1 << 20) * 60)
    with uploading(ledger, path, len(content)) as line:
        line.sendall(content[: 20 << 20])
        ledger.attest(ledger.run())
        ledger.server.kill()
    ledger.server.start()
    assert (outcome(ledger.http.get(path)), stored(ledger, digest)) == ((404, "ARTIFACT_MISSING"), [])
    before = {pid: peak_memory(pid) for pid in process_tree(ledger.server.process.pid)}
    assert ledger.http.put(path, content=content).status_code == 201
    assert ledger.http.get(path, headers={"Accept-Encoding": "identity"}).content == content
    assert max(peak_memory(pid) - peak for pid, peak in before.items()) < 50 << 20
    with serving(ledger) as second:
        assert httpx.put(second.url + path).status_code == 200
    ledger.send(p.ArtifactErased(reason="it is large"), digest)


def test_damaged_bytes_are_never_given_out_and_can_be_sent_again(ledger, tmp_path):
    content, digest, path = published(ledger)
    obstore.put(ledger.objects, digest[7:], b"damaged")
    get = ["artifact", "get", digest, "-o", tmp_path / "file", "--url", ledger.server.url]
    assert "ARTIFACT_MISSING" in kiledger(*get, code=1).err and not (tmp_path / "file").exists()
    assert ledger.http.put(path, content=content).status_code == 201
    kiledger(*get)
    assert (tmp_path / "file").read_bytes() == content


def test_from_a_catalogue_and_a_data_set_to_a_strangers_check_at_a_mirror(ledger, runner, tmp_path):
    codes = {value: f"ns = {value}  # <b>{secrets.token_hex(4)}</b>\r\n" for value in (1000, 5000)}
    implementations = {
        value: m.implementation(source={"contentDigest": sha256_name(code.encode())}) for value, code in codes.items()
    }
    cohort = {"workloadDigest": m.fake_digest(secrets.token_hex())}
    runs = {value: m.run(value, implementationDigest=each.digest, **cohort) for value, each in implementations.items()}
    bundles = (
        {"run": run.document, "protocol": m.PROTOCOL.document, "environment": m.ENVIRONMENT.document}
        for run in runs.values()
    )
    rows = [("implementations", {"manifest": each.document}) for each in implementations.values()]
    rows += [("benchmark_runs", {"manifest": bundle}) for bundle in bundles]
    rows += [
        ("artifacts", {"contentDigest": sha256_name(code.encode()), "license": "Apache-2.0"}) for code in codes.values()
    ]
    Path("catalogue.jsonl").write_text("".join(json.dumps({"table": table, "row": row}) + "\n" for table, row in rows))
    parquet.write_table(pyarrow.table({"code": [*codes.values(), "private = True", None]}), "submissions.parquet")

    kiledger("ingest", "catalogue.jsonl", *ledger.admin_flags)
    added = kiledger("artifact", "add", "submissions.parquet", "catalogue.jsonl", "--json", *ledger.admin_flags).json
    assert (len(added["published"]), added["runsGained"], added["unnamed"]) == (2, 2, 1)
    plan = kiledger(
        "rerun", "plan", "--runner", runner.id, "--environment", "environment.json", "--with-source", "--digests"
    ).out
    assert plan == f"{runs[1000].digest}\n"
    kiledger("rerun", "request", "-", "--runner", runner.id, *ledger.admin_flags, stdin=plan)
    work_once(RUNS_THE_SOURCE)
    (rerun,) = ledger.reruns(runs[1000].digest)
    assert (rerun.verdict, rerun.repeats_ns) == ("confirmed", (1001, 1002, 1003, 1004, 1000))

    listed = kiledger("artifact", "list", rerun.run, "--json").json["items"]
    assert [each["role"] for each in listed if each["state"] == "held"] == ["source", "record", *["output"] * 5]
    page = ledger.http.get(f"/runs/{rerun.run[7:]}").text
    assert (
        codes[1000].strip() in Document(page).text.replace("1000 #", "1000  #")
        and "<b>" not in page
        and "Apache-2.0" in page
    )
    assert all(f"/v1/artifacts/{each['digest']}" in page for each in listed if each["state"] == "held")

    kiledger("mirror", "copy", "--artifacts", "--once")
    stranger = {"KILEDGER_KEY": "", "KILEDGER_STATE": str(tmp_path / "stranger")}
    with Server(tmp_path / "copy", None, "--read-only") as mirror:
        checked = kiledger("rerun", "check", rerun.request, "--url", mirror.url, "--json", env=stranger).json
        assert checked["ok"] and [each["file"] for each in checked["figures"][2:7]] == list(rerun.repeats_ns)
        output = listed[-1]["digest"]
        (
            kiledger("artifact", "erase", output, "--reason", "r", *ledger.admin_flags),
            kiledger("mirror", "copy", "--once"),
        )
        assert not Path("copy/artifacts", output[7:]).exists()
        assert "ARTIFACT_ERASED" in kiledger("rerun", "check", rerun.request, "--url", mirror.url, code=1).err


only_folder = pytest.mark.parametrize("ledger", ["folder"], indirect=True)


@only_folder
def test_check_notices_a_signed_value_that_its_output_does_not_give(ledger, runner):
    run, files = ledger.run(), []
    for value in range(1001, 1006):
        Path(f"{value}").write_text(f"{value} ns\n")
        files += ["--from", f"{value}"]
    request = ledger.request(run, runner, repeats=5)
    submit = ["rerun", "submit", run, request, "--environment", "environment.json", *files]
    kiledger(*submit)
    assert "follows from its published output" in kiledger("rerun", "check", request).out
    honest = json.loads(ledger.entries()[ledger.reruns(run)[0].result_index].payload)["predicate"]["run"]["spec"]
    second = ledger.request(run, runner, repeats=5)
    ledger.send(ledger.result(run, second, [1001, 1002, 1003, 1004, 1006], evidence=honest["evidence"]), run, runner)
    figures = kiledger("rerun", "check", second, "--json", code=1).json["figures"]
    assert [each["name"] for each in figures if not each["same"]] == ["request", "repeat 5 (ns)"]


@pytest.mark.parametrize("ledger", ["s3"], indirect=True)
def test_an_outage_of_the_store_touches_only_its_routes_and_the_spool_finishes_afterwards(ledger, runner):
    run, (content, _, path) = run_of(ledger, "outage = 1"), published(ledger, b"outage = 1")
    ledger.request(run, runner, repeats=5)
    with (
        serving(ledger, AWS_ENDPOINT_URL=f"http://127.0.0.1:{free_port()}") as cut_off,
        httpx.Client(base_url=cut_off.url) as http,
    ):
        for reply in (http.get(path), http.put(path, content=content), http.get(f"/v1/runs/{run}/artifacts")):
            assert outcome(reply) == (503, "STORE_UNAVAILABLE") and "s3://" not in reply.text
        assert [http.get(each).status_code for each in ("/readyz", f"/v1/runs/{run}", "/reruns")] == [200] * 3
        assert "The store of files did not answer" in http.get(f"/runs/{run[7:]}").text
        done = work_once("assert job['sourcePath'] is None; print(999)", "--url", cut_off.url, "--retry-for", 0, code=3)
    assert "kept in the spool" in done.err and ledger.level(run) == "verified" and not spooled("published")
    work_once("sys.exit(1)")
    assert kiledger("rerun", "check", run, "--json").json["ok"]


@only_folder
def test_add_takes_only_what_a_manifest_names_and_asks_for_a_licence(ledger, runner):
    codes = [f"kernel = {secrets.token_hex(4)!r}  # µ\n" for _ in range(4)]
    for code in (*codes, codes[0]):
        implementation = m.implementation(source={"contentDigest": sha256_name(code.encode())})
        ledger.run(
            implementationDigest=implementation.digest
            if implementation.digest in ledger.originals
            else ledger.ingest(implementation)
        )
    Path("checkout/solutions").mkdir(parents=True)
    Path("checkout/kernel.py").write_text(codes[0])
    Path("checkout/notes.txt").write_text("private")
    Path("checkout/broken.json").write_text('{"sources": [')
    solution = {
        "spec": {"entry_point": "main.py::run"},
        "sources": [{"path": "main.py", "content": codes[1]}, {"path": "b", "content": "b"}],
    }
    Path("checkout/solutions/one.json").write_text(json.dumps(solution, indent=2))
    Path("rows.json").write_text(json.dumps({"rows": [{"row": {"submission_id": 1, "code": codes[2]}}]}), "utf-16")
    Path("rows.jsonl.gz").write_bytes(gzip.compress(json.dumps({"submission_id": 2, "code": codes[3]}).encode()))
    add, before = ["artifact", "add", "checkout", "rows.json", "rows.jsonl.gz", *ledger.admin_flags], ledger.dump()
    assert "No licence is known for 4 artifacts" in kiledger(*add, code=2).err
    assert (
        len(kiledger(*add, "--license", "MIT", "--dry-run", "--json").json["planned"]) == 4 and ledger.dump() == before
    )
    done = kiledger(*add, "--license", "MIT", "--json")
    assert (sorted(done.json["uploaded"]), done.json["runsGained"]) == (
        sorted(sha256_name(each.encode()) for each in codes),
        5,
    )
    assert "broken.json" in done.err
    size = ledger.size
    assert "4 were held already" in kiledger(*add).out and ledger.size == size
    alone = ["artifact", "add", "checkout/notes.txt", "--license", "MIT", *ledger.admin_flags]
    assert sha256_name(b"private") in kiledger(*alone).out
    ledger.send(p.ArtifactErased(reason="r"), sha256_name(b"private"))
    assert "a maintainer erased" in kiledger(*alone, code=1).err
    assert "Published 1 and sent 1" in kiledger(*alone, "--again").out


@only_folder
def test_a_server_cannot_pass_off_other_bytes(ledger, runner, monkeypatch):
    _, digest, _ = published(ledger)
    monkeypatch.setattr("kiledger.client.connection.Connection.download", lambda *_, **__: iter([b"other"]))
    assert "DIGEST_MISMATCH" in kiledger("artifact", "get", digest, "-o", "file", code=1).err
    assert not list(Path().glob("*file*"))


@only_folder
def test_wrong_uploads_are_rate_limited(ledger):
    _, _, path = published(ledger)
    with serving(ledger) as server, httpx.Client(base_url=server.url) as http:
        assert [http.put(path, content=b"wrong").status_code for _ in range(31)] == [422] * 30 + [429]


def test_backup_restore_publish_and_audit_cover_artifacts_and_signatures(tmp_path, small_sample):
    demo, copy, backup = tmp_path / "demo", tmp_path / "copy", tmp_path / "backup"
    (file := tmp_path / "kernel.py").write_text("kernel = 1")
    with Server(demo, None, "--demo") as server:
        there = ["--url", server.url, "--log-key", demo / "log.vkey"]
        admin = [*there, "--key", demo / "admin.key"]
        (held,) = kiledger("artifact", "add", file, "--license", "MIT", "--json", *admin).json["published"]
        with LedgerClient(server.url) as client:
            client.record(p.ArtifactPublished(), subject=(missing := m.fake_digest("lost")), key=demo / "admin.key")
        assert kiledger("audit", *there, "--json").json["missingArtifacts"] == [missing]
        assert kiledger("backup", backup, *there, "--json").json["missingArtifacts"] == [missing]
        kiledger("publish", tmp_path / "site", *there)
        assert (tmp_path / "site/artifacts" / held[7:]).read_text() == "kernel = 1"
        assert not any(b"PRIVATE" in each.read_bytes() for each in backup.rglob("*") if each.is_file())

        restore = ["restore", backup, "--data", copy, "--log-key", demo / "log.key"]
        (kept := backup / "artifacts" / held[7:]).write_text("damaged")
        assert "DIGEST_MISMATCH" in kiledger(*restore, code=1).err
        kept.write_text("kernel = 1")
        assert kiledger(*restore, "--json").json["artifacts"] == 1
        assert kiledger("artifact", "get", held, "-o", "-", "--data", copy).out == "kernel = 1"
        kiledger(
            "certificate",
            "fictional-demo/softmax",
            "-o",
            tmp_path / "c",
            "--auditor",
            demo / "auditor.vkey",
            "--data",
            copy,
        )

        kiledger("artifact", "erase", held, "--reason", "r", *admin)
        kiledger("backup", backup, *there), kiledger("publish", tmp_path / "site", *there)
    assert not kept.exists() and not (tmp_path / "site/artifacts" / held[7:]).exists()
    before = (backup / "export.jsonl.zst").read_bytes()
    assert "ROLLBACK" in kiledger("backup", backup, "--data", copy, code=1).err
    assert (backup / "export.jsonl.zst").read_bytes() == before
