"""Release 1.1 itself, run beside this version."""

import json

import pytest

from ledger.events import predicates as p
from testbed.serving import Server as PlainServer
from tests.support import manifests as m
from tests.support.commands import kiledger
from tests.support.releases import Release
from tests.support.servers import Server
from tests.support.shared import EXAMPLES, PAGES

RUN = PAGES["sol-7003"]


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    return Release("1.1", tmp_path_factory.mktemp("release"))


def test_it_meets_a_v3_log_with_a_request_to_upgrade_and_no_cry_of_tampering(old, sqlite_desk, tmp_path, small_sample):
    desk, run, key = sqlite_desk, sqlite_desk.run(), ("--log-key", sqlite_desk.log_key)
    runner = desk.runner()
    desk.rerun(run, runner)
    with Server(desk.home.folder) as server:
        there = ("--url", server.url, *key)
        old("audit", *there), old("mirror", "--once", tmp_path / "mirror", *there)
        desk.upgrade("v3")
        desk.void(run, desk.rerun(run, runner, [1000] * 5).request)
        desk.send(p.ArtifactPublished(), m.fake_digest("code"))
        kiledger("dossier", run, "-o", tmp_path / "d.json", *there), kiledger("export", "-o", tmp_path / "e", *there)
        for command in (
            ("verify", tmp_path / "d.json", *key),
            ("audit", tmp_path / "e", *key),
            ("audit", *there),
            ("mirror", "--once", tmp_path / "mirror", *there),
            ("monitor", "--once", *there),
        ):
            assert "upgrade kiledger [UPGRADE_REQUIRED]" in old(*command, code=2), command
        assert "verified" in old("show", run, *there)
        kiledger("migrate", "--data", tmp_path / "mirror"), kiledger("mirror", "--once", tmp_path / "mirror", *there)
    assert kiledger("show", run, "--data", tmp_path / "mirror", "--json").json["counts"]["reruns"] == 2


def test_its_ledger_is_audited_migrated_and_upgraded_and_its_node_then_appends_nothing(
    old, tmp_path, database_url, small_sample
):
    data = tmp_path / "data"
    place = ["--data", data, *(["--database-url", database_url] if database_url else [])]
    key = old("init", "--origin", "old.example.org", *place).split()[0]
    with PlainServer(data, database_url, environment=old.variables) as running:
        there = ("--url", running.url, "--key", data / "admin.key")
        kiledger("ingest", EXAMPLES / "sol-7003.json", *there), kiledger("upgrade", *there)
        # That release has no serving cohorts, and does not search stacks or protocols.
        parts, shared = m.serving_parts("Fable")
        serving = [each.document for each in (*parts, m.serving_run(**shared))]
        (tmp_path / "serving.jsonl").write_text("\n".join(map(json.dumps, serving)))
        kiledger("ingest", tmp_path / "serving.jsonl", *there)
        before = kiledger("audit", "--url", running.url, "--log-key", key, "--json").json
        kiledger("migrate", *place)
        (found,) = kiledger("runs", "fableserve", *place, "--json").json["items"]
        assert found["serving"]["cohortKey"]
        assert kiledger("rebuild", "--check", *place, "--json").json["storedStateDigest"] == before["stateDigest"]
        kiledger("upgrade", "--to", "v3", *place)
        note = ("attest", RUN, "--kind", "reproduced", "--body", "after", "--retry-for", "0")
        assert "upgrade kiledger" in kiledger(*note, *there, code=3).err
    after = kiledger("rebuild", "--check", *place, "--json").json
    assert (after["size"], after["resultsRoot"]) == (before["size"] + 1, before["resultsRoot"])
