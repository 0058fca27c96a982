"""`verify` claims no more than it checked."""

import json

import pytest

import kiledger as api
from tests.support.commands import kiledger
from tests.support.shared import ROOT

FROZEN = ROOT / "tests/frozen/1.0.0"
KEY = json.loads((FROZEN / "expected.json").read_text())["logKey"]
RECEIPT = json.loads((FROZEN / "receipt.json").read_text())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_bare_proof_verifies_no_event(tmp_path, encoding):
    file = tmp_path / "event.tlog-proof"
    file.write_text(RECEIPT["proof"], encoding=encoding)
    said = kiledger("verify", file, "--log-key", KEY, process=True).out
    assert "Verified" not in said and "Only the checkpoint's signature" in said and "receipt" in said
    checked, reply = api.verify(file, KEY), kiledger("verify", file, "--log-key", KEY, "--json").json
    assert isinstance(checked, api.Checkpoint) and isinstance(checked, api.CheckpointOnly)
    assert reply == {
        "ok": True,
        "kind": "checkpoint",
        "size": checked.size,
        "inclusionChecked": False,
        "note": checked.note,
    }
    kiledger("audit", FROZEN / "export.jsonl", "--log-key", KEY, "--against", file)


def test_a_receipt_or_a_dossier_says_that_inclusion_was_checked():
    for name in ("receipt.json", "dossier.json"):
        assert kiledger("verify", FROZEN / name, "--log-key", KEY, "--json").json["inclusionChecked"] is True
