"""Restoring from an export."""

import pytest

from keys.ed25519 import PrivateKey
from ledger.events import predicates as p
from projections.node.folder import DataFolder
from tests.support.commands import kiledger
from tests.support.databases import DATABASES, new_database
from tests.support.forgery import Forgery


@pytest.mark.parametrize("target", DATABASES)
def test_a_restored_ledger_has_the_same_root_and_state_and_goes_on(request, desk, tmp_path, target):
    run, export = desk.run(), tmp_path / "log.jsonl.zst"
    desk.rerun(run, desk.runner()), desk.redact(run, desk.attest(run).event)
    kiledger("export", "-o", export, *desk.flags)
    before = kiledger("rebuild", "--check", *desk.flags, "--json").json
    with new_database(request, target) as url:
        flags = ["--data", tmp_path / "new", *(["--database-url", url] if url else [])]
        assert "NO_LOG_KEY" in kiledger("restore", export, *flags, code=2).err
        kiledger("restore", export, *flags, "--log-key", desk.home.log_key_file)
        assert kiledger("rebuild", "--check", *flags, "--json").json == before
        assert "already holds a ledger" in kiledger("restore", export, *flags, code=1).err
        kiledger("retract", run, "--reason", "r", *flags, "--key", desk.home.admin_key_file)
        kiledger("export", "-o", tmp_path / "later.jsonl", *flags)
    later = kiledger("audit", tmp_path / "later.jsonl", "--log-key", desk.log_key, "--against", export, "--json").json
    assert later["size"] == before["size"] + 1


def test_restore_refuses_a_faulty_a_foreign_or_a_stale_export_and_stores_nothing(sqlite_desk, tmp_path, database_url):
    desk, home = sqlite_desk, DataFolder(tmp_path / "new", database_url)
    flags = ["--data", home.folder, *(["--database-url", database_url] if database_url else [])]
    run, stale, forgery = desk.run(), desk.export(), Forgery(desk)
    forgery.append(p.RunRetracted(reason="r"), run, PrivateKey.generate())
    home.folder.mkdir()
    desk.attest(run)
    for code, export, key in (
        ("NOT_ALLOWED", forgery.export(), desk.home.log_key_file),
        ("WRONG_LOG_KEY", desk.export(), desk.home.admin_key_file),
        ("ROLLBACK", stale, desk.home.log_key_file),
    ):
        if code == "ROLLBACK":
            home.checkpoint_file.write_text(desk.read(lambda reading: reading.head.checkpoint))
        assert code in kiledger("restore", "-", *flags, "--log-key", key, stdin=export, code=1).err
        assert not home.holds_ledger()
    kiledger("restore", "-", *flags, "--log-key", desk.home.log_key_file, stdin=desk.export())
