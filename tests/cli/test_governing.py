"""The commands of policy v2, as their users type them."""

import json

import pytest

from keys.ed25519 import PrivateKey
from tests.support import manifests as m
from tests.support.commands import kiledger
from tests.support.seals import saved

pytestmark = pytest.mark.slow


@pytest.fixture
def desk(sqlite_desk):
    sqlite_desk.upgrade()
    return sqlite_desk


def test_a_second_admin_reads_an_act_in_words_and_approves_it(desk, tmp_path):
    second, _ = desk.set_quorum(2)
    grant = ("key", "grant", desk.key_file(PrivateKey.generate()), "--role", "runner", "--name", "lab\nfake line")
    grant, act = (*grant, "--operator", "north", "--host", "n1", *desk.flags), tmp_path / "act.json"
    assert kiledger(*grant, code=1).err.count("approve FILE`") == 1
    kiledger(*grant, "--sign-only", "-o", act)
    before = desk.dump()
    assert "OWN_ACT" in kiledger("approve", act, *desk.flags, code=1).err
    assert "QUORUM_NOT_MET" in kiledger("submit", act, *desk.flags, code=1).err
    assert desk.dump() == before
    shown = kiledger("approve", act, "--key", desk.key_file(second), *desk.flags).err.splitlines()
    assert "the first admin" in shown[0] and len(shown) == 2
    assert all(words in shown[1] for words in ("grant the role runner", "run by north on n1"))
    kiledger("submit", act, *desk.flags)
    last = json.loads(kiledger("monitor", "--once", "--json", *desk.flags).out.splitlines()[-1])
    assert (last["kind"], last["approvedBy"]) == ("grant", [second.id])


def test_an_approved_rekey_can_be_submitted_on_its_data_folder(desk, tmp_path):
    second, _ = desk.set_quorum(2)
    kiledger("rekey", "--reason", "retired", "--sign-only", "-o", act := tmp_path / "act.json", *desk.flags)
    for command in (("submit", act), ("rekey", "--reason", "retired")):
        refusal = kiledger(*command, *desk.flags, code=1).err
        assert "rekey/act.json" in refusal and "--sign-only" not in refusal
    kiledger("approve", act, "--key", desk.key_file(second), *desk.flags)
    assert kiledger("submit", act, *desk.flags, "--json").json["previousKey"] == str(desk.log_key)


def test_correct_changes_what_is_given_and_is_safe_to_repeat(desk):
    run = desk.ingest(m.manifest("BenchmarkRun", m.run().document["spec"], title="Old", labels={"a": "1", "b": "2"}))
    command = ("correct", run[7:15], "--title", "Néw", "--author", "Ada", "--author", "@ada", "--label", "a=")
    for is_new in (True, False):
        assert kiledger(*command, "--reason", "r", *desk.flags, "--json").json["new"] is is_new
    authors = [{"name": "Ada"}, {"github": "ada"}]
    assert desk.history(run)[-1].details["metadata"] == {
        "name": "fictional",
        "title": "Néw",
        "labels": {"b": "2"},
        "authors": authors,
    }
    assert 'title "Old" → "Néw"' in kiledger("history", run, *desk.flags).out
    assert "metadata.title" in kiledger("correct", run, "--title", "x" * 201, "--reason", "r", *desk.flags, code=1).err


def test_ingest_corrects_once_and_strict_tells_of_drift(desk, tmp_path):
    spec, ingester = m.run().document["spec"], ("--key", desk.key_file(desk.grant("ingester")))

    def ingest(title, *flags, code=0):
        file = saved(tmp_path, m.manifest("BenchmarkRun", spec, title=title).document)
        return kiledger("ingest", file, "--strict", *flags, *desk.flags, "--json", code=code).json

    (run,) = ingest("First")["runs"]
    assert len(ingest("Second", *ingester, code=1)["changedMetadata"]) == 1
    assert ingest("Second", "--correct", *ingester, code=1)["error"]["code"] == "NOT_ALLOWED"
    assert [ingest(title, "--correct")["corrected"] for title in ("Second", "Second", "First")] == [1, 0, 1]
    desk.correct(run, title="By a maintainer")
    assert ingest("First", "--correct", code=1)["corrected"] == 0, "a maintainer's correction is not undone"
    assert (ingest("Third", "--correct")["corrected"], desk.view(run).identity.title) == (1, "Third")


def test_vouching_banning_and_a_keys_own_notes(desk):
    run, key = desk.run(), PrivateKey.generate()
    file, note = desk.key_file(key), desk.attest(run, key, body="Mine")
    kiledger("withdraw", note.index, "--key", file, *desk.flags), desk.report(run, key), desk.attest(run)
    notes = kiledger("key", "notes", "--key", file, *desk.flags, "--json").json["items"]
    assert [(each["type"], each["withdrawn"]) for each in notes] == [
        ("attestation.filed", True),
        ("report.filed", False),
    ]
    assert "reproduced (withdrawn): Mine" in kiledger("key", "notes", key.id[7:17], *desk.flags).out
    kiledger("key", "vouch", file, "--name", "Fictional Lab", "--link", "https://example.invalid/", *desk.flags)
    assert "vouches for this key as Fictional Lab" in kiledger("history", run, *desk.flags).out
    kiledger(
        "key",
        "revoke",
        key.id[7:17],
        "--reason",
        "abuse",
        "--key",
        desk.key_file(desk.grant("maintainer")),
        *desk.flags,
    )
    assert [each["id"] for each in kiledger("key", "list", "--banned", *desk.flags, "--json").json["items"]] == [key.id]


def test_a_correction_that_takes_a_manifest_over_its_limit_can_be_undone(sqlite_desk):
    desk, run = sqlite_desk, sqlite_desk.run()
    desk.upgrade()
    desk.correct(run, labels={f"label_{number}": "x" * 200 for number in range(5500)})
    kiledger("correct", run, "--title", "Mended", "--reason", "r", *desk.flags)
    assert desk.view(run).identity.title == "Mended"
