"""A backup keeps the signatures that cannot be computed from the log, whatever the ledger has lost."""

import json

import pytest

from ledger.store.log import witnessed_head
from projections.node.folder import DataFolder
from projections.node.node import Node
from projections.queries.seals import seal_page
from testbed.witness import Witness
from tests.support.commands import kiledger
from tests.support.desk import fork_of
from tests.support.seals import Signer, cosigned, store_witnessed


@pytest.fixture
def signed(sqlite_desk, stack, tmp_path):
    """Two audited seals and a witnessed checkpoint, all in `backup`. `bare` is restored from only the export."""
    desk, witness = sqlite_desk, stack.enter_context(Witness("w1", "unused"))
    desk.witness, desk.auditor, desk.backup = witness, Signer(), tmp_path / "backup"
    desk.upgrade(), desk.run()
    older, desk.older_witnessed = desk.auditor.audit(desk), cosigned(desk, witness)
    desk.run()
    desk.seals, desk.witnessed = [desk.auditor.audit(desk), older], store_witnessed(desk, cosigned(desk, witness))
    kiledger("backup", desk.backup, *desk.flags)
    desk.bare = stack.enter_context(fork_of(desk, tmp_path / "bare"))
    return desk


def restored(desk, folder):
    """The seals and the witnessed checkpoint that the backup gives, once it is brought up to date from the desk."""
    counted = kiledger("backup", desk.backup, *desk.flags, "--json").json["seals"]
    said = kiledger("restore", desk.backup, "--data", folder, "--log-key", desk.log_key, "--json").json
    with Node(DataFolder(folder), read_only=True) as node, node.reading() as reader:
        seals = seal_page(reader, 100, None).items
        assert counted == said["seals"] == len(seals)
        return seals, witnessed_head(reader.session).checkpoint


def test_signatures_outlast_the_backup_of_a_ledger_that_lost_them(signed, tmp_path):
    assert restored(signed, tmp_path / "whole") == (signed.seals, signed.witnessed)
    signed.bare.run()
    assert restored(signed.bare, signed.bare.home.folder) == (signed.seals, signed.witnessed)


def test_auditors_are_united_and_the_larger_witnessed_checkpoint_stays(signed, tmp_path):
    bare, other = signed.bare, Signer("other.example.org")
    other.audit(bare), store_witnessed(bare, signed.older_witnessed)
    assert restored(bare, tmp_path / "first") == ([other.audit(signed), signed.seals[1]], signed.witnessed)
    bare.run()
    newer = store_witnessed(bare, cosigned(bare, signed.witness))
    assert restored(bare, tmp_path / "second")[1] == newer


def test_after_a_rekey_only_the_new_keys_seals_are_restored_and_auditors_carry_over(signed, tmp_path):
    bare, size = signed.bare, signed.size
    bare.rekey(), (other := Signer("other.example.org")).audit(bare, size)
    seals, witnessed = restored(bare, tmp_path / "copy")
    both = sorted(str(each.verifier) for each in (signed.auditor, other))
    assert [(each.size, each.auditors) for each in seals] == [(bare.size, []), (size, both)]
    assert witnessed == signed.witnessed


def test_a_damaged_or_contradicted_file_of_signatures_leaves_the_backup_as_it_was(signed):
    file = signed.backup / "signatures.json"
    whole, _ = file.read_text(), signed.run()
    for text, code, status in (
        (whole[:-9], "DAMAGED_FILE", 2),
        (whole.replace(json.dumps(str(signed.auditor.verifier)), '"nobody"'), "DAMAGED_FILE", 2),
        (whole.replace("Z\\n2\\n", "Z\\n3\\n"), "FALSE_SEAL", 1),
    ):
        file.write_text(text)
        before = {each: each.read_bytes() for each in signed.backup.glob("*.*")}
        error = kiledger("backup", signed.backup, *signed.flags, "--json", code=status).json["error"]
        assert (error["code"], error["where"]) == (code, str(file))
        assert {each: each.read_bytes() for each in signed.backup.glob("*.*")} == before
