"""What each release stored still opens whole, and gives the same levels and ranks."""

import csv
import json
import sqlite3
from contextlib import closing

import psycopg
import pytest

from keys.files import write_private_key
from tests.frozen.keys import derived_key
from tests.frozen.python_names import broken_arguments, broken_names
from tests.frozen.replies import broken_members, collect_replies, steady
from tests.support.commands import kiledger
from tests.support.shared import ROOT

EITHER = "POSITIONAL_OR_KEYWORD"


def each_release(holding):
    folders = sorted(file.parent for file in (ROOT / "tests" / "frozen").glob(f"*/{holding}"))
    assert folders
    releases = [(folder, json.loads((folder / "expected.json").read_text())) for folder in folders]
    return pytest.mark.parametrize("release", releases, ids=[folder.name for folder in folders])


@each_release("certificate.json")
def test_its_certificate_evidence_dossier_and_witnessed_checkpoint_verify(release):
    folder, expected = release
    key = ["--log-key", expected["logKey"], "--json"]
    sealed = kiledger("verify", folder / "certificate.json", *key, "--auditor", folder / "auditor.vkey").json
    assert [sealed["level"], sealed["contested"], sealed["rank"]] == expected["runs"][sealed["run"]]
    assert kiledger("verify", folder / "evidence.json", *key).json["level"] == expected["dossierLevel"]
    kiledger("verify", folder / "witnessed.checkpoint", *key, "--witnesses", folder / "witnesses.policy")
    against = [f"--against={folder / name}" for name in ("certificate.json", "evidence.json", "witnessed.checkpoint")]
    kiledger("audit", folder / "export.jsonl", *key, *against)


@each_release("cited")
def test_its_folder_of_citations_verifies(release):
    kiledger("verify", release[0] / "cited", "--log-key", release[1]["logKey"])


@each_release("backup")
def test_its_backup_restores_and_a_result_follows_from_its_record(release, tmp_path):
    folder, expected = release
    kiledger("restore", folder / "backup", "--data", tmp_path, "--log-key", expected["logKey"])
    newest = max(kiledger("rerun", "list", "--data", tmp_path, "--json").json["items"], key=lambda each: each["index"])
    assert kiledger("rerun", "check", newest["request"], "--data", tmp_path, "--json").json["ok"]


@each_release("backup")
def test_its_backup_brings_back_the_signatures_of_its_auditor_and_witnesses(release, tmp_path):
    (folder, expected), data, proof = release, ["--data", tmp_path / "data"], tmp_path / "proof.json"
    key = ["--log-key", expected["logKey"]]
    kiledger("restore", folder / "backup", *data, *key)
    run = kiledger("verify", folder / "certificate.json", *key, "--json").json["run"]
    kiledger("certificate", run, "--auditor", folder / "auditor.vkey", "-o", proof, *data)
    assert json.loads(proof.read_text()) == json.loads((folder / "certificate.json").read_text())
    kiledger("receipt", 0, "--witnessed", "-o", proof, *data)
    witnessed = kiledger("verify", proof, *key, "--witnesses", folder / "witnesses.policy", "--json").json["witnessed"]
    assert len(witnessed["witnesses"]) == 2


@each_release("tables")
def test_its_tables_keep_their_columns_and_rows(release, tmp_path):
    folder, expected = release
    kiledger("restore", folder / "export.jsonl", "--data", tmp_path, "--log-key", expected["logKey"])
    kiledger("tables", tmp_path / "tables", "--data", tmp_path, "--at", expected["size"])
    for file in (folder / "tables").glob("*.csv"):
        promised, found = (
            list(csv.DictReader(each.read_text().splitlines())) for each in (file, tmp_path / "tables" / file.name)
        )
        assert list(broken_members(promised, found, file.name)) == []


@each_release("export.jsonl")
def test_its_export_dossier_and_receipt_verify(release):
    folder, expected = release
    key, kept = ["--log-key", expected["logKey"], "--json"], [folder / "dossier.json", folder / "receipt.json"]
    audited = kiledger("audit", folder / "export.jsonl", *key, "--against", kept[0], "--against", kept[1]).json
    assert [audited[name] for name in ("size", "root", "stateDigest")] == [
        expected[name] for name in ("size", "root", "stateDigest")
    ]
    assert kiledger("verify", kept[0], *key).json["level"] == expected["dossierLevel"]
    assert kiledger("verify", kept[1], *key).json["type"] == "attestation.filed"


@each_release("sqlite.sql")
@pytest.mark.parametrize("source", ["dump", "export"])
def test_its_ledger_opens_and_goes_on(release, tmp_path, database_url, source):
    folder, expected = release
    flags = ["--data", tmp_path, *(["--database-url", database_url] if database_url else [])]
    write_private_key(tmp_path / "log.key", derived_key(expected.get("logKeyNumber", 0)))
    write_private_key(tmp_path / "admin.key", derived_key(1))
    if source == "export":
        kiledger("restore", folder / "export.jsonl", *flags)
    elif database_url:
        with psycopg.connect(database_url) as connection:
            connection.execute((folder / "postgresql.sql").read_text())
    else:
        with closing(sqlite3.connect(tmp_path / "ledger.db")) as connection:
            connection.executescript((folder / "sqlite.sql").read_text())
    kiledger("migrate", *flags)
    checked = kiledger("rebuild", "--check", *flags, "--json").json
    assert (checked["root"], checked["storedStateDigest"]) == (expected["root"], expected["stateDigest"])
    assert kiledger("export", "-o", "-", *flags).out == (folder / "export.jsonl").read_text(), (
        "signed bytes are as they were"
    )
    for run, answers in expected["runs"].items():
        view = kiledger("show", run, *flags, "--json").json
        assert [view["evidence"]["level"], view["evidence"]["contested"], view["rank"]] == answers
    assert (
        kiledger("attest", run, "--kind", "reproduced", "--body", "b", *flags, "--json").json["index"]
        == expected["size"]
    )


@each_release("python.json")
def test_its_python_names_import_and_take_their_arguments(release):
    promised = json.loads((release[0] / "python.json").read_text())
    assert [f"{module}.{fault}" for module, names in promised.items() for fault in broken_names(module, names)] == []


@each_release("replies.json")
def test_its_routes_and_commands_only_gain_members(release, tmp_path):
    promised = json.loads((release[0] / "replies.json").read_text())
    assert list(broken_members(promised, collect_replies(release[0], tmp_path))) == []


@pytest.mark.parametrize(
    ("found", "faults"),
    [
        ({"a": [{"b": 1, "new": 2}], "id": "y", "more": 3}, 0),
        ({"a": [{}], "id": "y"}, 1),
        ({"a": [{"b": 2}], "id": "y"}, 1),
        ({"a": [{"b": True}], "id": "y"}, 1),
        ({"a": [], "id": None}, 2),
    ],
)
def test_only_an_added_member_passes_for_the_same_reply(found, faults):
    promised = steady({"a": [{"b": 1}], "id": "w"}, {"a": [{"b": 1}], "id": "x"})
    assert len(list(broken_members(promised, found))) == faults


@pytest.mark.parametrize(
    ("offered", "broken"),
    [
        ([["a", EITHER, False], ["b", EITHER, True], ["c", "KEYWORD_ONLY", True]], False),
        ([["b", EITHER, True], ["a", EITHER, False]], True),
        ([["a", EITHER, False], ["b", EITHER, False]], True),
        ([["a", EITHER, False], ["b", "KEYWORD_ONLY", True]], True),
        ([["a", EITHER, False], ["b", EITHER, True], ["c", "KEYWORD_ONLY", False]], True),
        ([["a", EITHER, False]], True),
    ],
)
def test_only_an_added_optional_argument_passes_for_the_same_function(offered, broken):
    assert any(broken_arguments([["a", EITHER, False], ["b", EITHER, True]], offered)) == broken
