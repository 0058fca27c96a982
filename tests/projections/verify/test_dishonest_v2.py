"""Forgeries of policy v2, signed with the real log key. Each is caught by name."""

import base64
import json
from collections import Counter
from datetime import timedelta

import pytest

from keys.ed25519 import PrivateKey
from ledger.events import predicates as p
from ledger.tlog.checkpoint import sign_checkpoint
from tests.support.commands import kiledger
from tests.support.desk import ORIGIN, Desk, fork_of, granting
from tests.support.forgery import Forgery
from tests.support.histories import fill, fill_v2
from tests.support.seals import certificate, saved


@pytest.fixture
def desk(sqlite_desk):
    return sqlite_desk


def audit(desk, export, *flags, key=None, code=1):
    found = kiledger("audit", "-", "--log-key", key or desk.log_key, "--json", *flags, stdin=export, code=code).json
    return (found["error"]["code"], found["error"]["where"].removeprefix("standard input: ")) if code else found


def dossier(desk, run, *flags):
    return json.loads(kiledger("dossier", run, "-o", "-", *flags, *desk.flags).out)


def test_a_v2_event_before_the_upgrade_and_a_correction_by_an_ingester(desk):
    run, ingester = desk.run(), desk.grant("ingester")
    correction = p.ManifestCorrected(metadata={"name": "mine"}, reason="r")
    for key, code in ((desk.admin, "TYPE_NOT_IN_FORCE"), (ingester, "NOT_ALLOWED")):
        index = (forgery := Forgery(desk)).append(correction, run, key)
        assert audit(desk, forgery.export()) == (code, f"event {index}")
        if key is desk.admin:
            desk.upgrade()


@pytest.mark.parametrize("whose", ["none", "own", "expired", "revoked", "sound"])
def test_a_guarded_act_without_an_approval_that_counts(desk, tmp_path, whose):
    desk.upgrade()
    run, (second, _) = desk.run(), desk.set_quorum(2)
    act = desk.sign(*granting("runner", PrivateKey.generate(), operator="o", host="h"))
    if whose != "none":
        desk.approve(act, desk.admin if whose == "own" else second)
    if whose == "revoked":
        desk.revoke(second, by=second)
    desk.skew += timedelta(hours=2 * (whose == "expired"))
    index = (forgery := Forgery(desk)).append_signed(act)
    forged = saved(tmp_path, forgery.dossier(run, list(range(index + 1))))
    if whose == "sound":
        assert audit(desk, forgery.export(), "--against", forged, code=0)["size"] == index + 1
    else:
        assert audit(desk, forgery.export()) == ("QUORUM_NOT_MET", f"event {index}")
        assert "QUORUM_NOT_MET" in kiledger("verify", forged, "--log-key", desk.log_key, code=1).err


def test_a_checkpoint_by_a_replaced_key(desk, tmp_path):
    run = desk.run()
    desk.upgrade()
    old, stolen = desk.rekey(reason="compromised")
    forgery, rekeyed_at = Forgery(desk), desk.size - 1
    forgery.log_key = stolen
    assert audit(desk, forgery.export()) == ("WRONG_LOG_KEY", "checkpoint")
    assert audit(desk, forgery.export(), key=old) == ("WRONG_LOG_KEY", f"event {rekeyed_at}")
    forged = saved(tmp_path, forgery.dossier(run, list(range(desk.size))))
    assert "was replaced" in kiledger("verify", forged, "--log-key", old, code=1).err
    assert audit(desk, desk.export(), "--against", forged)[0] == "OLD_KEY_DIFFERS"


def test_a_strangers_log_that_rekeys_to_our_public_key(desk, tmp_path):
    ours = saved(tmp_path, desk.read(lambda reader: reader.head.checkpoint).encode(), "ours.checkpoint")
    with Desk(tmp_path / "stranger") as stranger:
        stranger.upgrade()
        forgery = Forgery(stranger)
        forgery.append(p.LedgerRekeyed(log_key=str(desk.log_key), reason="retired"), stranger.admin.id)
        assert audit(desk, forgery.export()) == ("WRONG_LOG_KEY", "checkpoint")
        forgery.log_key = desk.node.signing_key
        assert audit(desk, forgery.export(), "--against", ours)[0] == "FORK"
        forgery.events.pop()
        assert audit(desk, forgery.export()) == ("WRONG_LOG_KEY", "event 0")


def test_old_files_open_under_the_earlier_keys_and_a_thiefs_are_no_fork(desk, tmp_path):
    run = desk.run()
    desk.upgrade()
    kept = [
        saved(tmp_path, proof, f"{n}.json")
        for n, proof in enumerate((desk.attest(run), certificate(desk, run), dossier(desk, run), desk.export()))
    ]
    with fork_of(desk, tmp_path / "thief") as thief:
        stolen = saved(tmp_path, thief.attest(run), "stolen.json")
    desk.attest(run)
    old, _ = desk.rekey(reason="compromised")
    desk.rekey()
    assert json.loads(desk.export().splitlines()[0])["format"] == "kiledger-export/v2"
    assert audit(desk, desk.export(), *(word for file in kept for word in ("--against", file)), code=0)["ok"]
    assert audit(desk, desk.export(), "--against", stolen)[0] == "OLD_KEY_DIFFERS"
    unknown = sign_checkpoint(1, bytes(32), origin=ORIGIN, key=PrivateKey.generate()).text.encode()
    assert audit(desk, desk.export(), "--against", saved(tmp_path, unknown))[0] == "WRONG_LOG_KEY"
    kiledger("verify", kept[2], "--log-key", old), kiledger("verify", kept[2], "--log-key", desk.log_key, code=1)
    for flags, scope in (((), "all"), (("--evidence", "--at", 4), "evidence")):
        file = saved(tmp_path, document := dossier(desk, run, *flags))
        assert document["format"] == "kiledger-dossier/v2"
        assert kiledger("verify", file, "--log-key", desk.log_key, "--json").json["scope"] == scope
        assert audit(desk, desk.export(), "--against", file, code=0)["ok"]


def test_a_dossier_must_hold_the_upgrade_the_quorum_each_approval_and_the_corrections(desk, tmp_path):
    _, run, _ = fill(desk)
    first_v2 = desk.size
    fill_v2(desk, run)
    whole = saved(tmp_path, document := dossier(desk, run, "--evidence"))
    assert kiledger("verify", whole, "--log-key", desk.log_key, "--json").json["title"] == "A corrected run"
    leaves = [json.loads(base64.b64decode(event["leaf"])) for event in document["events"]]
    indexes, new = [leaf["index"] for leaf in leaves], [leaf for leaf in leaves if leaf["index"] >= first_v2]
    assert Counter(leaf["type"] for leaf in new) == {
        "ledger.upgraded": 1,
        "manifest.corrected": 2,
        "key.granted": 3,
        "quorum.set": 1,
        "act.approved": 1,
    }
    scoped = {"at": desk.size, "as_of": leaves[-1]["recordedAt"], "scope": "evidence"}
    for leaf in new:
        short = Forgery(desk).dossier(run, [index for index in indexes if index != leaf["index"]], **scoped)
        assert audit(desk, desk.export(), "--against", saved(tmp_path, short)) == (
            "INCOMPLETE_DOSSIER",
            f"event {leaf['index']}",
        )
