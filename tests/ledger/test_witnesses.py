"""Policy files, cosignatures and quorums, offline."""

import base64
import json
import time
from contextlib import ExitStack

import pytest

from keys.ed25519 import PrivateKey
from keys.note import VerifierKey, key_hint
from kiledger.arguments import load_witnesses
from ledger.errors import Tampering, Unreadable
from ledger.times import now
from ledger.tlog.checkpoint import open_checkpoint, sign_checkpoint
from ledger.tlog.receipt import require_included
from ledger.witnesses.policy import Cosignature, format_policy, parse_policy, require_witnessed
from ledger.witnesses.protocol import Failure, HoldsSize, Objection, read_answer, request_body
from testbed.witness import Witness, policy_of
from tests.support.shared import DATA, needs_data

LOG = PrivateKey.generate()
LOG_KEY = VerifierKey("log.example.org", LOG.public)
CHECKPOINT = sign_checkpoint(7, bytes(32), origin=LOG_KEY.name, key=LOG)
TEXT = CHECKPOINT.text.partition("\n\n")[0] + "\n"


@pytest.fixture(scope="module")
def witnesses():
    with ExitStack() as stack:
        yield [stack.enter_context(Witness(name, str(LOG_KEY), ml_dsa=name == "c")) for name in "abc"]


def witnessed(policy, *lines):
    return require_witnessed(
        open_checkpoint(CHECKPOINT.text + "".join(lines), LOG_KEY), parse_policy(policy, "policy"), now()
    )


@needs_data
def test_a_real_checkpoint_of_the_public_witness_network():
    real = json.loads((DATA / "vectors" / "witnessed" / "rekor-v2.json").read_text())
    checkpoint = open_checkpoint(real["checkpoint"], VerifierKey.parse(real["log_vkey"]))
    proof = list(map(base64.b64decode, real["proof"]))
    require_included(base64.b64decode(real["entry_base64"]), int(real["index"]), proof, checkpoint)
    lines = [f"log {real['log_vkey']}", *(f"witness w{n} {key}" for n, key in enumerate(real["witness_vkeys"]))]
    policy = parse_policy("\n".join([*lines, "group three all w0 w1 w2", "quorum three"]), "policy")
    assert require_witnessed(checkpoint, policy, now()).cosigned_at == "2026-05-13T19:23:34.000Z"
    fewer = open_checkpoint(real["checkpoint"].rpartition("— ")[0], VerifierKey.parse(real["log_vkey"]))
    with pytest.raises(Tampering, match="TOO_FEW_WITNESSES"):
        require_witnessed(fewer, policy, now())


def test_a_quorum_counts_each_witness_once_and_is_as_old_as_its_oldest(witnesses):
    policy, (a, b, c) = policy_of(witnesses, 2), witnesses
    found = witnessed(policy, a.cosign(TEXT, 60), b.cosign(TEXT, 180), c.cosign(TEXT, 120))
    assert (found.witnesses, found.cosigned_at) == (["a", "b", "c"], "1970-01-01T00:02:00.000Z")
    with pytest.raises(Tampering, match="TOO_FEW_WITNESSES"):
        witnessed(policy, a.cosign(TEXT, 60), a.cosign(TEXT, 61))
    assert witnessed("quorum none").witnesses == []


@pytest.mark.parametrize("place", [0, 2], ids=["Ed25519", "ML-DSA-44"])
def test_a_cosignature_holds_for_one_tree_and_one_time(witnesses, place):
    witness, policy = witnesses[place], policy_of(witnesses, 1)
    assert witnessed(policy, witness.cosign(TEXT)).witnesses == [witness.name]
    lead, signature = witness.cosign(TEXT).rsplit(" ", 1)
    restamped = bytearray(base64.b64decode(signature))
    restamped[11] ^= 1
    for line in (
        witness.cosign(TEXT.replace("\n7\n", "\n8\n")),
        witness.cosign(TEXT, 0),
        f"{lead} {base64.b64encode(restamped).decode()}\n",
    ):
        with pytest.raises(Tampering, match="BAD_COSIGNATURE"):
            witnessed(policy, line)


def test_groups_nest_and_a_file_may_be_saved_in_any_usual_way(witnesses, tmp_path):
    named = "".join(f"  witness\t{each.name} {each.verifier_key}\n" for each in witnesses)
    text = f"# two operators\n\n{named}group first any a b\ngroup both all first c\nquorum both"
    policy = parse_policy(text, "policy")
    assert [policy.is_met_by(list(names)) for names in ("ac", "bc", "ab", "c")] == [True, True, False, False]
    assert parse_policy(format_policy(policy), "copy") == policy
    for encoding in ("utf-8-sig", "utf-16"):
        (tmp_path / "policy").write_text(text, encoding, newline="\r\n")
        assert load_witnesses(tmp_path / "policy") == policy


@pytest.mark.parametrize(
    ("lines", "complaint"),
    [
        ("", "has no quorum line"),
        ("quorum b", "line 2: names b, which no earlier line defines"),
        ("quorum a\nquorum a", "line 3: is a second quorum line"),
        ("group g 2 a", "a number from 1 to 1"),
        ("group g 0 a", "a number from 1 to 1"),
        ("group g any a a", "a member a second time"),
        ("group g any a\ngroup h any a", "line 3: makes a a member a second time"),
        ("group g any none", "names none"),
        ("group a any a", "a name that is taken"),
        ("group g any", "must be one of"),
        ("log {log} url extra", "must be one of"),
        ("witness b {twin} url extra", "must be one of"),
        ("group none any a", "a name that is taken"),
        ("group g any a\ngroup g any g", "a name that is taken"),
        ("witness twin {twin}", "repeats the public key of the witness a"),
        ("witness log {log}", "is not a witness's key"),
        ("log {log}\nlog {log}", "line 3: repeats the public key"),
        ("quorum\x0ba", "control character"),
    ],
)
def test_a_bad_policy_is_refused_by_its_line(witnesses, lines, complaint):
    material = witnesses[0].verifier_key.split("+", 2)[2]
    twin = f"twin+{key_hint('twin', base64.b64decode(material)).hex()}+{material}"
    with pytest.raises(Unreadable, match=complaint):
        parse_policy(f"witness a {witnesses[0].verifier_key}\n{lines.format(twin=twin, log=LOG_KEY)}\n", "policy")


def test_the_time_of_a_quorum_is_the_latest_that_enough_witnesses_reach(witnesses):
    a, b, c = witnesses
    lines = a.cosign(TEXT, 1), a.cosign(TEXT, 240), a.cosign(TEXT, 2), b.cosign(TEXT, 120), c.cosign(TEXT, 180)
    times = [witnessed(policy_of(witnesses, needed), *lines).cosigned_at for needed in (1, 2, 3)]
    assert times == [f"1970-01-01T00:0{minute}:00.000Z" for minute in (4, 3, 2)]
    with pytest.raises(Tampering, match="BAD_COSIGNATURE"):
        witnessed(policy_of(witnesses, 1), a.cosign(TEXT, 2**63))


def test_a_cosignature_dated_over_ten_minutes_ahead_counts_for_nothing(witnesses):
    (a, b, _), policy, present = witnesses, policy_of(witnesses, 1), int(time.time())
    assert witnessed(policy, a.cosign(TEXT, present + 540)).witnesses == ["a"]
    for ahead in (present + 660, 2**63 - 1):
        with pytest.raises(Tampering, match=r"dated ahead.*TOO_FEW_WITNESSES"):
            witnessed(policy, a.cosign(TEXT, ahead))
        found = witnessed(policy, a.cosign(TEXT, ahead), b.cosign(TEXT, ahead), b.cosign(TEXT, 60))
        assert (found.witnesses, found.cosigned_at) == (["b"], "1970-01-01T00:01:00.000Z")


def test_a_request_holds_the_old_size_the_proof_and_the_checkpoint():
    assert request_body(3, [bytes(32)], CHECKPOINT).decode() == f"old 3\n{'A' * 43}=\n\n{CHECKPOINT.text}"


def test_what_each_answer_of_a_witness_means(witnesses):
    a, b, _ = witnesses
    witness = parse_policy(policy_of(witnesses, 1), "policy").witnesses["a"]

    def meaning(status, body="", old_size=3):
        return read_answer(
            status, body.encode(), witness=witness, old_size=old_size, checkpoint=CHECKPOINT, moment=now()
        )

    assert meaning(200, a.cosign(TEXT, 60)) == Cosignature(60, a.cosign(TEXT, 60))
    assert meaning(409, "5\n") == meaning(409, "5\n", old_size=7) == HoldsSize(5)
    assert {type(each) for each in (meaning(422), meaning(409, "7\n", 7), meaning(409, "", 7))} == {Objection}
    false = a.cosign(TEXT.replace("\n7\n", "\n8\n"))
    for answer in ((200, b.cosign(TEXT)), (200, false), (200, "junk"), (409, "3\n"), (409, "x"), (500, "5\n", 7)):
        assert isinstance(meaning(*answer), Failure), answer
    assert "ahead" in meaning(200, a.cosign(TEXT, int(time.time()) + 660)).why
    assert "403" in meaning(403).why and "key" in meaning(403).why
