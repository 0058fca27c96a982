"""Replacing the log key under running nodes, mirrors, witnesses and readers; and the runbook's thefts."""

import itertools
import json
import re
import shutil

import httpx
import pytest

from keys.ed25519 import PrivateKey
from kiledger import LedgerClient, Tampering, rekey
from ledger.events import predicates as p
from projections.node.folder import read_key
from testbed.witness import Witness, policy_of
from tests.support.commands import kiledger
from tests.support.desk import Desk, fork_of
from tests.support.dying import dies_at
from tests.support.front import Front
from tests.support.guides import code_blocks, follow_script
from tests.support.nodes import NOTE, assert_unavailable, node, post, wait_until
from tests.support.seals import Signer
from tests.support.shared import ROOT


def test_nodes_mirrors_witnesses_seals_and_readers_through_a_new_key(desk, stack, tmp_path, small_sample):
    run, old, auditor = desk.run(), desk.log_key, Signer()
    witness = stack.enter_context(Witness("w.example", str(old)))
    (policy := tmp_path / "witnesses").write_text(policy_of([witness], 1))
    flags = ("--seal-every", "0", "--auditor", str(auditor.verifier), "--witnesses", str(policy))
    here, other = node(stack, desk, *flags), node(stack, desk, *flags, folder=tmp_path / "other")
    url, reader = ("--url", here.url), stack.enter_context(LedgerClient(here.url))
    mirror = ("mirror", tmp_path / "copy", "--once", *url, "--json", "--witnesses", policy)
    mirror += ("--sign", desk.key_file(auditor.key), "--name", auditor.name)
    assert "kiledger 1.0 cannot read" in kiledger("upgrade", *url, "--key", desk.home.admin_key_file).err
    wait_until(lambda: list(reader.seals()) and reader.witnessed(policy))
    assert kiledger(*mirror).json["signed"]
    kiledger("monitor", "--once", *url), kiledger("publish", tmp_path / "tiles", *url)

    new = kiledger("rekey", "--reason", "retired", *desk.flags, "--json").json["logKey"]
    stated = httpx.get(f"{other.url}/v1/ledger").json()
    assert (stated["logKey"], stated["previousKeys"]) == (new, [str(old)])
    assert post(here, desk.sign(NOTE, run)).status_code == 201, "its folder has the new key"
    assert new in assert_unavailable(other, desk.sign(NOTE, run), "LOG_KEY_CHANGED")
    assert httpx.get(f"{other.url}/readyz").status_code == 503
    shutil.copy(desk.home.log_key_file, tmp_path / "other")
    assert post(other, desk.sign(NOTE, run)).status_code == 201

    with pytest.raises(Tampering, match="LOG_KEY_CHANGED"):
        reader.checkpoint()
    for command in (("show", run, *url, "--json"), mirror):
        error = kiledger(*command, code=1).json["error"]
        assert error["code"] == "LOG_KEY_CHANGED" and new in error["detail"]
    followed = kiledger(*mirror, "--log-key", new).json
    assert (followed["size"], followed["witnessed"], followed["signed"]) == (desk.size, None, [])
    witness.log_keys.append(new)
    wait_until(lambda: kiledger(*mirror).json["signed"])
    assert re.findall(r"replace the|upgrade the", kiledger("monitor", "--once", *url).out) == ["replace the"]
    kiledger("certificate", run, "-o", tmp_path / "c.json", "--auditor", auditor.verifier, *url)
    (
        kiledger("audit", *url, "--log-key", new, "--against", tmp_path / "c.json"),
        kiledger("publish", tmp_path / "tiles", *url),
    )
    kiledger("rebuild", "--check", "--data", tmp_path / "copy"), kiledger("rebuild", "--check", *desk.flags)


@pytest.mark.parametrize("reason", ["retired", "compromised"])
def test_what_was_seen_under_the_old_key_still_binds(sqlite_desk, stack, tmp_path, monkeypatch, reason):
    desk, run = sqlite_desk, sqlite_desk.run()
    desk.upgrade()
    rewritten = stack.enter_context(fork_of(desk, tmp_path / "rewritten"))
    desk.retract(run), rewritten.attest(run), rewritten.rekey(reason=reason)
    with Front(node(stack, desk).url) as front:
        kiledger("mirror", tmp_path / "copy", "--once", "--url", front.url)
        front.upstream, new = node(stack, rewritten).url, ("--url", front.url, "--log-key", rewritten.log_key)
        said = kiledger("show", run, *new, code=1).err
        assert "[FORK]" in said and ("A thief of the replaced key" in said) == (reason == "compromised")
        denial = httpx.get(f"{front.url}/v1/ledger").json() | {"previousKeys": []}
        front.answer = lambda request: request.route == "/v1/ledger" and (200, {}, [json.dumps(denial).encode()])
        assert "[FORK]" in kiledger("show", run, *new, code=1).err, "it cannot take the earlier key back"
        front.answer = lambda request: None
        assert "[FORK]" in kiledger("show", run, *new[2:], "--url", front.upstream, code=1).err
        monkeypatch.setenv("KILEDGER_STATE", str(tmp_path / "forgetful"))
        assert "[FORK]" in kiledger("mirror", tmp_path / "copy", "--once", *new, code=1).err


def test_a_kill_at_any_step_leaves_one_key_in_force_and_loses_neither(tmp_path):
    with Desk(tmp_path / "data") as desk:
        run = desk.run()
        desk.upgrade()
    (desk.home.folder / "log.vkey").write_text(f"{desk.log_key}\n")
    old, outcomes = read_key(desk.home.log_key_file).public, set()
    for step in itertools.count():
        folder = shutil.copytree(desk.home.folder, tmp_path / str(step))
        command = ("rekey", "--reason", "retired", "--data", folder)
        if not dies_at(step, "SIGKILL", *command):
            break
        kiledger("attest", run, "--kind", "reproduced", "--body", "b", "--data", folder)
        outcomes.add(rekeys := kiledger("monitor", "--once", "--from-start", "--data", folder).out.count("replace the"))
        done = kiledger(*command, "--json").json
        assert (done["previousKey"], done["resumed"]) == (str(desk.log_key), bool(rekeys))
        assert (folder / "log.vkey").read_text() == done["logKey"] + "\n"
        (replaced,) = folder.glob("replaced-*.key")
        assert read_key(replaced).public == old != read_key(folder / "log.key").public
        kiledger("rebuild", "--check", "--data", folder)
    assert outcomes == {0, 1}


def test_a_waiting_act_outlives_a_strangers_attempt_and_its_approver_can_finish_it(sqlite_desk):
    desk = sqlite_desk
    desk.upgrade()
    (second, _), command = desk.set_quorum(2), ("rekey", "--reason", "retired", *desk.flags)
    assert "QUORUM_NOT_MET" in kiledger(*command, code=1).err
    assert "NOT_ALLOWED" in kiledger(*command, "--key", desk.key_file(PrivateKey.generate()), code=1).err
    kiledger("approve", desk.home.folder / "rekey/act.json", "--key", desk.key_file(second), *desk.flags)
    assert kiledger(*command, "--key", desk.key_file(second), "--json").json["previousKey"] == str(desk.log_key)


def test_a_lost_key_is_replaced_and_the_export_restores(desk, tmp_path):
    run = desk.run()
    assert "kiledger upgrade" in kiledger("rekey", "--reason", "retired", *desk.flags, code=1).err
    assert list(desk.home.next_log_key_file.parent.iterdir()) == []
    desk.upgrade(), desk.node.guard.sync()
    kept = desk.home.checkpoint_file.read_bytes()
    desk.home.log_key_file.unlink()
    rekey(desk.home.folder, key=desk.admin, reason="retired", database_url=desk.home.database_url)
    kiledger("export", "-o", tmp_path / "log.jsonl", *desk.flags)
    (copy := tmp_path / "copy").mkdir()
    (copy / "checkpoint").write_bytes(kept)
    kiledger("restore", tmp_path / "log.jsonl", "--data", copy, "--log-key", desk.home.log_key_file)
    kiledger("retract", run, "--reason", "r", "--data", copy, "--key", desk.home.admin_key_file)


def test_the_runbook_for_a_stolen_admin_key_and_a_stolen_log_key(sqlite_desk, stack, tmp_path):
    desk, run = sqlite_desk, sqlite_desk.run()
    desk.upgrade()
    second, stolen = desk.set_quorum(2)
    index, server = desk.size, node(stack, desk)
    thiefs = desk.grant("maintainer", by=stolen)
    desk.send(p.RunRetracted(reason="spite"), run, thiefs)
    (
        shutil.copy(desk.home.admin_key_file, tmp_path / "first.key"),
        shutil.copy(desk.key_file(second), tmp_path / "second.key"),
    )
    runbook = (
        (ROOT / "docs/operations.md").read_text().partition("### A stolen admin key")[2].partition("### A lost")[0]
    )
    names = {"STOLEN": stolen.id, "INDEX": str(index), "DIR": str(desk.home.folder), "KILEDGER_URL": server.url}
    shown = follow_script("".join(code_blocks(runbook, "sh")), tmp_path, forked=True, **names)
    for expected in (f"revoke the key {stolen.id}", thiefs.id, "approved by", "replace the compromised log key"):
        assert expected in shown
    with LedgerClient(server.url) as client:
        assert client.key(stolen.id).distrust_from == index
        assert client.previous_keys == [desk.log_key]
        client.attest(run, key=PrivateKey.generate(), kind="reproduced", body="b")
