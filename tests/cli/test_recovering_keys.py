"""No lost key, kill or repeated command leaves a ledger that its admins cannot go on with."""

import shutil
from datetime import timedelta
from unittest.mock import patch

import pytest

from keys.ed25519 import PrivateKey
from kiledger import rekey
from ledger.events import predicates as p
from ledger.times import format_time, now
from projections.node.rekeying import rekeying
from tests.support.commands import kiledger
from tests.support.desk import ORIGIN, encoded, event_id
from tests.support.guides import code_blocks, follow_script
from tests.support.seals import saved
from tests.support.shared import ROOT

pytestmark = pytest.mark.slow


def approval_of(desk, act, key):
    return desk.sign(p.ActApproved(expires_at=format_time(now() + timedelta(hours=1))), event_id(act), key)


def waiting_act(desk):
    with rekeying(desk.home) as change:
        return change.sign(desk.admin, "retired")


def test_the_runbook_replaces_a_lost_log_key_under_a_quorum(sqlite_desk, tmp_path):
    desk, run = sqlite_desk, sqlite_desk.run()
    desk.upgrade("v3")
    second, _ = desk.set_quorum(2)
    shutil.copy(desk.home.admin_key_file, tmp_path / "first.key")
    shutil.copy(desk.key_file(second), tmp_path / "second.key")
    desk.home.log_key_file.unlink()
    runbook = (ROOT / "docs/operations.md").read_text().partition("### A lost log key")[2].partition("\n##")[0]
    follow_script("".join(code_blocks(runbook, "sh")), tmp_path, forked=True, DIR=str(desk.home.folder), ORIGIN=ORIGIN)
    kiledger("retract", run, "--reason", "r", *desk.flags)
    kiledger("export", "-o", tmp_path / "log.jsonl", *desk.flags)
    desk.node.log_keys.reload()
    events = kiledger("audit", tmp_path / "log.jsonl", "--log-key", desk.node.log_key, "--json").json["events"]
    assert (events["act.approved"], events["ledger.rekeyed"]) == (1, 1)


def test_approvals_go_in_with_the_rekey_or_not_at_all(desk, tmp_path):
    desk.upgrade()
    second, third, _ = desk.set_quorum(3)
    desk.home.log_key_file.unlink()
    act = waiting_act(desk)
    act_file, good = saved(tmp_path, encoded(act), "act"), tmp_path / "good"
    kiledger("approve", act_file, "--key", desk.key_file(second), "--sign-only", "-o", good, *desk.flags)
    before, last = desk.dump(), approval_of(desk, act, third)
    assert f"--sign-only --origin {ORIGIN}" in kiledger("rekey", act_file, *desk.flags, code=1).err
    for code, others in (
        ("QUORUM_NOT_MET", []),
        ("BAD_APPROVAL", [last, approval_of(desk, act, PrivateKey.generate())]),
        ("WRONG_SUBJECT", [last, approval_of(desk, last, third)]),
    ):
        files = [saved(tmp_path, encoded(each), str(place)) for place, each in enumerate(others)]
        assert code in kiledger("rekey", act_file, good, *files, *desk.flags, code=1).err
        assert desk.dump() == before and desk.home.next_log_key_file.exists()
    files, size = (good, act_file, saved(tmp_path, encoded(last))), desk.size
    for command, resumed in (("submit", False), ("rekey", True)):
        assert kiledger(command, *files, *desk.flags, "--json").json["resumed"] is resumed
        assert desk.size == size + 3


def test_a_program_gives_the_approvals_too(sqlite_desk):
    desk = sqlite_desk
    desk.upgrade()
    second, _ = desk.set_quorum(2)
    desk.home.log_key_file.unlink()
    approvals = [approval_of(desk, waiting_act(desk), second)]
    assert not rekey(desk.home.folder, key=desk.admin, reason="retired", approvals=approvals).resumed


def test_a_repeated_rekey_makes_another_key_only_if_that_is_meant(sqlite_desk):
    desk = sqlite_desk
    desk.upgrade()

    def is_new(*flags, reason="retired"):
        size, done = desk.size, kiledger("rekey", "--reason", reason, *flags, *desk.flags, "--json")
        assert done.json["resumed"] == (desk.size == size) == ("--again" in done.err)
        return desk.size > size

    assert [is_new(), is_new(), is_new("--again"), is_new(reason="compromised")] == [True, False, True, True]
    desk.home.log_key_file.unlink()
    assert is_new(reason="compromised"), "the new key is lost too"
    with patch("projections.node.rekeying.now", lambda: now() + timedelta(minutes=10)):
        assert is_new(reason="compromised")


def test_a_waiting_act_that_has_expired_makes_way_for_a_new_one(sqlite_desk):
    desk = sqlite_desk
    desk.upgrade()
    with patch("projections.node.rekeying.now", lambda: now() - timedelta(days=8)):
        waiting_act(desk)
    assert "ACT_EXPIRED" in kiledger("rekey", "--reason", "retired", *desk.flags, code=1).err
    kiledger("rekey", "--reason", "retired", *desk.flags)


def test_a_repeated_approval_is_appended_only_to_last_longer(sqlite_desk, tmp_path):
    desk = sqlite_desk
    desk.upgrade()
    second, _ = desk.set_quorum(2)
    act = saved(tmp_path, encoded(desk.sign(p.QuorumSet(admins=1), desk.admin.id)))
    command, size = ("approve", act, "--key", desk.key_file(second), *desk.flags, "--json"), desk.size
    are_new = [kiledger(*command, *more).json["new"] for more in ((), (), ("--expires", "1h"), ("--expires", "2d"))]
    assert are_new == [True, False, False, True] and desk.size == size + 2


def test_what_the_runbook_says_of_too_few_admins(sqlite_desk):
    desk = sqlite_desk
    desk.upgrade()
    second, third = desk.set_quorum(2)
    with desk.refuses("QUORUM_NOT_MET"):
        desk.revoke(second)
    with desk.refuses("QUORUM_NOT_MET"):
        desk.grant("admin")
    desk.revoke(desk.grant("maintainer"))
    with desk.refuses("NO_SPARE_ADMIN"):
        desk.send(p.KeyRevoked(reason="retired"), second.id, second)
    desk.revoke(second, by=second), desk.revoke(third, by=third)
    desk.grant("admin")
    with desk.refuses("QUORUM_NOT_MET"):
        desk.grant("admin")
