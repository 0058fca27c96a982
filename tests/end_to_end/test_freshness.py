"""No old or private proof passes as current, and a mirror blames the log only for what the log did."""

import shutil
import sqlite3
import time
from contextlib import closing
from datetime import timedelta
from functools import partial
from types import SimpleNamespace

import httpx
import pytest

from cli.commands import mirror as mirror_command
from ledger.store.log import WitnessedHead, keep_witnessed
from ledger.times import now
from projections.node import sealing
from projections.node.setup import initialise
from testbed.witness import Witness, policy_of
from tests.support.commands import kiledger
from tests.support.desk import Desk, fork_of
from tests.support.front import Front
from tests.support.nodes import node
from tests.support.seals import Signer, certificate, saved

YEAR_2100 = 4_102_444_800


def mirror(folder, url, *flags, code=0):
    return kiledger("mirror", folder, "--url", url, "--once", "--json", *flags, code=code).json


def cosigned(desk, *witnesses, at=None):
    """Store the present checkpoint as witnessed."""
    note = desk.read(lambda reader: reader.head.checkpoint)
    note += "".join(each.cosign(note.partition("\n\n")[0] + "\n", at) for each in witnesses)
    with desk.node.database.read() as session:
        keep_witnessed(session, WitnessedHead(desk.size, at or int(time.time()), note))
    return note


def policy_file(folder, *witnesses):
    return saved(folder, policy_of(witnesses, len(witnesses)).encode(), "policy")


@pytest.fixture
def witness(stack):
    return stack.enter_context(Witness("w1", "unused"))


def test_an_auditor_signs_only_what_is_witnessed_and_not_dated_ahead(sqlite_desk, stack, tmp_path, witness):
    desk, auditor = sqlite_desk, Signer()

    def sealed():
        desk.run(1000 + desk.size)
        return sealing.seal(desk.node).size

    first = sealed()
    url = node(stack, desk, "--auditor", str(auditor.verifier), "--seal-every", "9999").url
    signing, witnesses = ("--sign", desk.key_file(auditor.key), "--name", auditor.name), policy_file(tmp_path, witness)

    def audit():
        return mirror(tmp_path / "copy", url, *signing, "--witnesses", witnesses)

    done = audit()
    assert (done["seals"], done["signed"]) == ([first], []) and "no witnessed checkpoint" in done["warnings"][0]
    cosigned(desk, witness, at=YEAR_2100)
    assert audit()["signed"] == []
    assert "kiledger_witnessed_age_seconds NaN" in httpx.get(f"{url}/metrics").text
    cosigned(desk, witness)
    private = sealed()
    done = audit()
    assert (done["seals"], done["signed"]) == ([private, first], [first])
    cosigned(desk, witness)
    assert audit()["signed"] == [private]

    desk.skew = timedelta(minutes=20)
    ahead = sealed()
    cosigned(desk, witness)
    for done in (audit(), mirror(tmp_path / "copy", url, *signing)):
        assert (done["seals"][0], done["signed"]) == (ahead, []) and "ahead of this" in done["warnings"][0]
    seals = httpx.get(f"{url}/v1/seals").json()["items"]
    assert [each["size"] for each in seals if each["auditors"]] == [private, first]
    file = saved(tmp_path, certificate(desk, desk.run(5)))
    assert "[STALE]" in kiledger("verify", file, "--log-key", desk.log_key, "--max-age", "7d", code=1).err


def test_max_age_goes_by_what_is_proved_and_not_by_the_cover(tmp_path, witness, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("tests.support.desk.initialise", partial(initialise, clock=lambda: now() - timedelta(days=9)))
        patch.setattr(Desk, "now", lambda _: now() - timedelta(days=8))
        with Desk(tmp_path / "data") as desk:
            run = desk.run()
            receipt, sealed = desk.attest(run), certificate(desk, run)
            recorded_at = desk.read(lambda reader: reader.head.recorded_at)
            checkpoint = saved(tmp_path, cosigned(desk, witness).encode(), "checkpoint")
    whole, current, past = (tmp_path / name for name in ("whole", "current", "past"))
    kiledger("dossier", run, "-o", whole, *desk.flags)
    kiledger("dossier", run, "-o", current, "--evidence", "--witnessed", *desk.flags)
    kiledger("dossier", run, "-o", past, "--evidence", "--witnessed", "--at", 4, *desk.flags)

    def verify(file, *flags, code=0):
        return kiledger("verify", file, "--log-key", desk.log_key, *flags, code=code)

    for file in (whole, current, saved(tmp_path, receipt, "receipt"), saved(tmp_path, sealed, "certificate")):
        verify(file, "--max-age", "9d")
        assert verify(file, "--max-age", "7d", "--json", code=1).json["error"]["code"] == "STALE"
    assert "bears no time" in verify(checkpoint, "--max-age", "9d", code=1).err
    recent = ("--max-age", "1h", "--witnesses", policy_file(tmp_path, witness))
    verify(current, *recent), verify(checkpoint, *recent)
    assert "[STALE]" in verify(past, *recent, code=1).err
    found, said = verify(whole, "--json").json, " ".join(verify(whole).out.split())
    assert found["recordedAt"] == recorded_at < found["issuedAt"]
    assert f"proved up to {recorded_at}" in said
    assert f"log's word nothing more happened to it until {found['issuedAt']}" in said
    assert "such as 12h" in verify(whole, "--max-age", "soon", code=2).err


def test_a_certificate_warns_of_what_has_changed_since_its_seal(sqlite_desk, tmp_path):
    desk, run = sqlite_desk, sqlite_desk.run()
    sealing.seal(desk.node)
    desk.attest(run)
    command = ("certificate", run, "-o", tmp_path / "c.json", *desk.flags, "--json")
    assert "warnings" not in kiledger(*command).json
    desk.run(500), desk.run(600)
    fetched = kiledger(*command)
    assert fetched.json["rank"] == 1 and fetched.json["warnings"][0] in fetched.err
    assert "3 events ago (rank: was 1, now 3; cohort size: was 1, now 3)" in fetched.err
    desk.retract(run)
    assert "retracted: was no, now yes" in kiledger(*command).err


def test_a_mirror_follows_a_new_key_only_when_it_is_given(sqlite_desk, stack, tmp_path, monkeypatch):
    desk, copy = sqlite_desk, tmp_path / "copy"
    desk.upgrade()
    url = node(stack, desk).url
    held = mirror(copy, url)["size"]
    desk.rekey()
    monkeypatch.setenv("KILEDGER_STATE", str(tmp_path / "fresh"))
    for command in (("mirror", copy), ("mirror", copy), ("monitor", "--mirror", copy)):
        assert kiledger(*command, "--url", url, "--once", "--json", code=1).json["error"]["code"] == "LOG_KEY_CHANGED"
    assert mirror(copy, url, "--log-key", desk.log_key)["appended"] == desk.size - held
    assert mirror(copy, url)["size"] == desk.size


def test_a_mirror_with_a_damaged_copy_does_not_accuse_the_log(sqlite_desk, stack, tmp_path):
    desk, copy, run = sqlite_desk, tmp_path / "copy", sqlite_desk.run()
    sealing.seal(desk.node)
    url = node(stack, desk, "--seal-every", "9999").url
    root, whole = mirror(copy, url)["resultsRoot"], (copy / "results-root").read_bytes()
    for content in (whole[:-9], whole[:32], whole[:-65], b"%c" % (whole[0] ^ 1) + whole[1:]):
        (copy / "results-root").write_bytes(content)
        assert mirror(copy, url)["resultsRoot"] == root

    def damaged(name, statement):
        with closing(sqlite3.connect(shutil.copytree(copy, tmp_path / name) / "ledger.db")) as database, database:
            database.execute("DROP TRIGGER head_only_grows")
            assert database.execute(statement).rowcount
        return tmp_path / name

    assert mirror(damaged("seal", "UPDATE seals SET note = 'x' || note"), url)["ok"]
    desk.retract(desk.run(2000))
    sealing.seal(desk.node)
    for name, statement, advice in (
        ("head", "UPDATE head SET frontier = zeroblob(32)", "new folder"),
        ("rule", "UPDATE keys SET role = 'runner'", "kiledger rebuild"),
        ("value", f"UPDATE runs SET value = 7 WHERE digest = '{run}'", "kiledger rebuild"),
    ):
        error = mirror(folder := damaged(name, statement), url, code=2)["error"]
        assert error["code"] == "COPY_DAMAGED" and advice in error["detail"]
        assert not (folder / "evidence").exists()
    kiledger("rebuild", "--data", folder)
    assert mirror(folder, url)["seals"] == [desk.size]


def test_a_new_address_may_lag_but_no_address_may_go_back(sqlite_desk, stack, tmp_path, monkeypatch):
    desk, copy, run = sqlite_desk, tmp_path / "copy", sqlite_desk.run()
    older = node(stack, stack.enter_context(fork_of(desk, tmp_path / "older"))).url
    desk.attest(run)
    old = node(stack, stack.enter_context(fork_of(desk, tmp_path / "old"))).url
    desk.attest(run)
    primary, replica = stack.enter_context(Front(node(stack, desk).url)), stack.enter_context(Front(old))
    mirror(copy, primary.url)
    done = mirror(copy, replica.url)
    assert (done["size"], done["laggingAt"]) == (desk.size, desk.size - 1) and "lagging" in done["warnings"][0]
    with pytest.warns(UserWarning, match="lagging"):
        kiledger("monitor", "--once", "--url", replica.url, "--mirror", copy)
    kiledger("monitor", "--once", "--url", replica.url)
    assert not (copy / "evidence").exists()
    for front in (primary, replica):
        monkeypatch.setenv("KILEDGER_STATE", str(tmp_path / str(front.server_port)))  # the copy alone must know
        front.upstream = older
        assert mirror(copy, front.url, code=1)["error"]["code"] == "ROLLBACK"


@pytest.mark.parametrize("command", ["mirror", "monitor"])
def test_a_follower_outlasts_a_slow_witness(sqlite_desk, stack, tmp_path, witness, monkeypatch, command):
    desk, slow, pauses = sqlite_desk, stack.enter_context(Witness("w2", "unused")), []
    cosigned(desk, witness)

    def pause(seconds):
        if pauses:
            raise SystemExit(0)
        pauses.append(seconds)
        cosigned(desk, witness, slow)

    monkeypatch.setattr(mirror_command, "time", SimpleNamespace(sleep=pause))
    flags = ("--url", node(stack, desk).url, "--witnesses", policy_file(tmp_path, witness, slow))
    said = kiledger(command, *[tmp_path / "copy"] * (command == "mirror"), *flags).err
    assert said.index("waiting for the witnesses") < said.index(f"Witnessed at size {desk.size} by w1, w2")
