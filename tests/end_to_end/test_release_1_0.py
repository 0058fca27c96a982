"""Release 1.0 itself, taken from the repository's history and run beside this version."""

import pytest

from testbed.serving import Server as PlainServer
from tests.support.commands import kiledger
from tests.support.guides import code_blocks, follow_script
from tests.support.releases import Release
from tests.support.servers import Server
from tests.support.shared import EXAMPLES, PAGES, ROOT

RUN = PAGES["sol-7003"]


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    return Release("1.0", tmp_path_factory.mktemp("release"))


def test_the_upgrade_guide_and_then_a_node_of_1_0_left_running(old, tmp_path, database_url, small_sample):
    data = tmp_path / "data"
    place = ["--data", data, *(["--database-url", database_url] if database_url else [])]
    key = old("init", "--origin", "old.example.org", *place).split()[0]
    with PlainServer(data, database_url, environment=old.variables) as running:
        there, note = (
            ("--url", running.url, "--key", data / "admin.key"),
            ("attest", RUN, "--kind", "reproduced", "--body"),
        )
        kiledger("ingest", EXAMPLES / "sol-7003.json", *there), kiledger(*note, "before", *there)
        kiledger("audit", "--url", running.url, "--log-key", key)
        guide = (ROOT / "docs/operations.md").read_text().partition("### Upgrade from 1.0")[2].partition("\n### ")[0]
        variables = {"KILEDGER_DATA": str(data), "KILEDGER_LOG_KEY": key, "KILEDGER_DATABASE_URL": database_url or ""}
        shown = follow_script("".join(code_blocks(guide, "sh")), tmp_path, forked=True, **variables)
        assert "under policy v3" in shown
        size = kiledger("rebuild", "--check", *place, "--json").json["size"]
        kiledger(*note, "after", *there, "--retry-for", "0", code=3)
    assert kiledger("rebuild", "--check", *place, "--json").json["size"] == size
    assert kiledger("runs", "SF Tensor", "--digests", *place).out == f"{RUN}\n"


def test_it_works_against_this_server_and_asks_to_be_upgraded_after_the_upgrade(old, sqlite_desk, small_sample):
    desk, run = sqlite_desk, sqlite_desk.run()
    desk.rerun(run, desk.runner())

    def check(code):
        key, folder = ("--log-key", desk.log_key), desk.home.folder
        (
            kiledger("dossier", run, "-o", folder / "d.json", *desk.flags),
            kiledger("export", "-o", folder / "e.jsonl", *desk.flags),
        )
        return old("verify", folder / "d.json", *key, code=code), old("audit", folder / "e.jsonl", *key, code=code)

    with Server(desk.home.folder) as server:
        assert "verified" in old("show", run, "--url", server.url) and "verified" in check(0)[0]
        old("audit", "--url", server.url, "--log-key", desk.log_key)
    for change in (lambda: (desk.upgrade(), desk.correct(run, title="New")), desk.rekey):
        change()
        assert all(
            "upgrade kiledger" in said and "UPGRADE_REQUIRED" in said and "level" not in said for said in check(2)
        )
