"""Seals and certificates: what an honest one says, and each way to cheat with the real log key."""

import base64
import json
import subprocess
import sys
from hashlib import sha256

import pytest
import rfc8785
from msgspec.structs import replace

from ledger.errors import NotFound, Tampering
from projections.node import rebuild, sealing
from projections.node.node import Node
from projections.queries import seals
from projections.verify.certificate import verify_certificate
from testbed.ledgers import Workshop
from tests.support.commands import kiledger
from tests.support.desk import Desk
from tests.support.histories import fill
from tests.support.seals import Signer, certificate, false_certificate, saved


def plain_line(view):
    """From the run's view, as an outside program would build it."""
    cohort = view.cohort
    return {
        "run": view.digest,
        "status": view.identity.status,
        "metric": cohort and cohort.metric,
        "value": view.primary.value if cohort and view.primary else None,
        "level": view.evidence.level,
        "contested": view.evidence.contested,
        "retracted": view.standing.retracted,
        "supersededBy": view.standing.superseded_by,
        "cohort": cohort and cohort.id,
        "rank": view.rank,
        "cohortSize": cohort and cohort.size,
    }


def plain_root(lines):
    if len(lines) < 2:
        return sha256(b"\0" + lines[0] if lines else b"").digest()
    half = 1 << ((len(lines) - 1).bit_length() - 1)
    return sha256(b"\1" + plain_root(lines[:half]) + plain_root(lines[half:])).digest()


def test_a_seal_at_any_size_is_the_root_over_the_views_at_that_size(desk):
    runs, _, _ = fill(desk)
    for size in (1, 3, 4, desk.size // 2, desk.size - 2, desk.size):
        views = [desk.view(run, size) for run in runs if desk.view(run).index < size]
        lines = [rfc8785.dumps(plain_line(view)) for view in views]
        text = sealing.seal(desk.node, size).seal.partition("\n\n")[0].split("\n")
        last = json.loads(desk.entries()[size - 1].leaf)
        log_root = plain_root([entry.leaf for entry in desk.entries()[:size]])
        encoded = [base64.b64encode(root).decode() for root in (log_root, plain_root(lines))]
        assert text == [
            "kiledger-seal/v1",
            desk.log_key.name,
            str(size),
            encoded[0],
            last["recordedAt"],
            str(len(lines)),
            encoded[1],
        ]
        for place, view in enumerate(views):
            made = certificate(desk, view.digest, size)
            assert (made.index, made.line) == (place, lines[place])
            assert verify_certificate(made, desk.log_key).size == size
    assert rebuild.check(desk.node.database, desk.log_key).results_root == plain_root(lines)


def test_proofs_cross_the_groups_of_a_large_seal(tmp_path):
    workshop = Workshop(tmp_path, None)
    runs = workshop.add_runs(70, per_cohort=40) + workshop.add_runs(31, per_cohort=3)
    with Node(workshop.home) as node:
        sealing.seal(node)
        with node.reading() as reader:
            made = [seals.certificate(reader, run, None) for run in runs]
    assert [each.index for each in made] == list(range(101))
    verified = [verify_certificate(each, workshop.log_key) for each in made]
    assert [each.run for each in verified] == runs
    assert {each.rank for each in verified[:40]} == set(range(1, 41))


def test_a_node_seals_only_when_a_result_may_have_changed_and_not_too_often(desk):
    assert sealing.seal_if_due(desk.node, 0) is None
    run = desk.run()
    assert sealing.seal_if_due(desk.node, 60).size == desk.size
    desk.redact(run, desk.attest(run).event), desk.report(run), desk.request(run, desk.runner())
    assert sealing.seal_if_due(desk.node, 0) is None
    late = desk.run()
    assert sealing.seal_if_due(desk.node, 60) is None
    with pytest.raises(NotFound, match="NOT_SEALED"):
        desk.read(seals.certificate, late, None)
    for change in (lambda: None, lambda: desk.retract(run), lambda: desk.rerun(late, desk.runner("b", "b"))):
        change()
        assert sealing.seal_if_due(desk.node, 0).size == desk.size


def test_a_repair_drops_the_seals_made_from_damaged_rows(sqlite_desk):
    desk, run = sqlite_desk, sqlite_desk.run()
    desk.sql("UPDATE history SET level = 'replicated'")
    assert verify_certificate(certificate(desk, run), desk.log_key).level == "replicated"
    rebuild.rebuild(desk.node.database, desk.log_key)
    assert verify_certificate(certificate(desk, run), desk.log_key).level == "reported"
    desk.sql("UPDATE history SET contested = true")
    with pytest.raises(Tampering, match="PROJECTION_DAMAGED"):
        certificate(desk, run)


@pytest.fixture(scope="module")
def ledger(tmp_path_factory):
    with Desk(tmp_path_factory.mktemp("sealed") / "data") as desk:
        desk.runs, desk.best, _ = fill(desk)
        yield desk


def verify(ledger, tmp_path, proof, *flags, code=0):
    return kiledger("verify", saved(tmp_path, proof), "--log-key", ledger.log_key, "--json", *flags, code=code).json


def test_verify_gives_the_line_and_says_whose_word_it_is(ledger, tmp_path):
    made, auditor = certificate(ledger, ledger.best), Signer()
    reply = verify(ledger, tmp_path, auditor.signed(made), "--auditor", auditor.verifier)
    assert reply.items() >= (plain_line(ledger.view(ledger.best)) | {"size": ledger.size}).items()
    assert (reply["auditors"], reply["recordedAt"]) == (
        [str(auditor.verifier)],
        ledger.history(ledger.runs[3])[-1].recorded_at,
    )
    told = kiledger("verify", tmp_path / "proof.json", "--log-key", ledger.log_key).out
    assert "the log's word alone" in told and reply["recordedAt"] in told


def test_verifying_a_certificate_loads_no_policy_code(ledger, tmp_path):
    script = (
        "import sys; from cli.main import kiledger; kiledger(sys.argv[1:], standalone_mode=False); "
        "print([name for name in sys.modules if name.startswith(('projections.rules', 'ledger.events', 'httpx'))])"
    )
    file = saved(tmp_path, certificate(ledger, ledger.best))
    told = subprocess.check_output(
        [sys.executable, "-c", script, "verify", file, "--log-key", str(ledger.log_key)], text=True
    )
    assert told.startswith("Verified") and told.endswith("[]\n")


@pytest.mark.parametrize(
    "edit",
    [
        lambda lines: lines[next(iter(lines))].update(level="replicated"),
        lambda lines: list(lines.values())[2].update(rank=1),
        lambda lines: lines.popitem(),
    ],
    ids=["a raised level", "a better rank", "a dropped run"],
)
def test_a_false_seal_is_caught_by_an_audit_and_gets_no_quorum(ledger, tmp_path, edit):
    export, false = (
        saved(tmp_path, ledger.export(), "log.jsonl"),
        false_certificate(ledger, ledger.runs, ledger.best, edit),
    )

    def audit(proof, code):
        against = saved(tmp_path, proof)
        return kiledger("audit", export, "--log-key", ledger.log_key, "--against", against, "--json", code=code).json

    honest = false_certificate(ledger, ledger.runs, ledger.best, lambda lines: None)
    assert audit(honest, 0)["resultsRoot"] == honest.seal.split("\n")[6]
    assert audit(certificate(ledger, ledger.best, 20), 0)["ok"]
    assert audit(false, 1)["error"]["code"] == "FALSE_SEAL"
    auditor = Signer()
    assert verify(ledger, tmp_path, false, "--auditor", auditor.verifier, code=1)["error"]["code"] == "TOO_FEW_AUDITORS"
    borrowed = replace(false, seal=false.seal + auditor.line(honest.seal))
    assert verify(ledger, tmp_path, borrowed, "--auditor", auditor.verifier, code=1)["error"]["code"] == "BAD_SEAL"


def test_a_true_seal_does_not_cover_an_edited_certificate(ledger, tmp_path):
    made = certificate(ledger, ledger.runs[2])
    assert verify(ledger, tmp_path, made)["contested"]
    for edited, code in (
        (replace(made, line=made.line.replace(b'"contested":true', b'"contested":false')), "BAD_PROOF"),
        (replace(made, index=made.index + 1), "BAD_PROOF"),
        (replace(made, index=-1), "BAD_PROOF"),
        (replace(made, proof=made.proof[:-1]), "BAD_PROOF"),
        (replace(made, seal=made.seal.replace("\n8\n", "\n9\n")), "BAD_SEAL"),
        (replace(made, seal=ledger.read(lambda reader: reader.head.checkpoint)), "BAD_SEAL"),
        (replace(made, index="0"), "BAD_CERTIFICATE"),
    ):
        assert verify(ledger, tmp_path, edited, code=1)["error"]["code"] == code
    later = replace(made, format="kiledger-certificate/v2")
    assert verify(ledger, tmp_path, later, code=2)["error"]["code"] == "UPGRADE_REQUIRED"


def test_the_quorum_counts_distinct_keys_and_never_the_logs(ledger, tmp_path):
    one, other, absent = Signer("one"), Signer("other"), Signer("absent")
    twin, operator = Signer("twin", one.key), Signer("independent", ledger.node.signing_key)
    made = certificate(ledger, ledger.best)
    for signer in (one, other, twin, operator):
        made = signer.signed(made)

    def passes(*signers, quorum=None):
        flags = [word for each in signers for word in ("--auditor", each.verifier)] + ["--quorum", quorum] * bool(
            quorum
        )
        try:
            return verify(ledger, tmp_path, made, *flags)["ok"]
        except AssertionError:
            assert verify(ledger, tmp_path, made, *flags, code=1)["error"]["code"] == "TOO_FEW_AUDITORS"
            return False

    assert passes(one, other) and passes(one, one) and passes(one, other, absent, quorum=2)
    assert not passes(one, other, absent) and not passes(one, quorum=2)
    assert not passes(one, twin) and not passes(one, twin, quorum=2)
    assert not passes(operator) and not passes(one, operator, quorum=2)


def test_only_a_certificate_takes_auditors_and_it_takes_no_witnesses(ledger, tmp_path):
    checkpoint = ledger.read(lambda reader: reader.head.checkpoint).encode()
    assert verify(ledger, tmp_path, checkpoint)["ok"]
    refused = verify(ledger, tmp_path, checkpoint, "--auditor", Signer().verifier, code=1)
    assert refused["error"]["code"] == "TOO_FEW_AUDITORS"
    policy = saved(tmp_path, b"quorum none\n", "policy")
    refused = verify(ledger, tmp_path, certificate(ledger, ledger.best), "--witnesses", policy, code=1)
    assert refused["error"]["code"] == "TOO_FEW_WITNESSES"
