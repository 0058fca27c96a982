"""An operator who re-signs the log with the real log key is caught, by name and at the event."""

from types import SimpleNamespace

import msgspec
import pytest

from keys.ed25519 import PrivateKey
from ledger.errors import Tampering
from ledger.events import predicates as p
from projections.verify.audit import check_entries
from tests.support import manifests as m
from tests.support.commands import kiledger
from tests.support.desk import ORIGIN
from tests.support.forgery import Forgery


@pytest.fixture
def log(sqlite_desk, tmp_path):
    desk = sqlite_desk
    run, runner, revoked = desk.run(), desk.runner(), desk.runner("south", "s")
    request, stale = desk.request(run, runner), desk.request(run, revoked)
    desk.revoke(revoked)
    note = desk.attest(run)

    def audit(export, *against, code=1):
        files = [tmp_path / f"kept-{place}" for place in range(len(against))]
        for file, content in zip(files, against, strict=True):
            file.write_bytes(content)
        flags = [part for file in files for part in ("--against", file)]
        return kiledger("audit", "-", "--log-key", desk.log_key, "--json", *flags, stdin=export, code=code).json

    audit(Forgery(desk).export(), code=0)  # so that what fails later is the lie
    return SimpleNamespace(
        desk=desk,
        forgery=Forgery(desk),
        audit=audit,
        run=run,
        runner=runner,
        revoked=revoked,
        request=request,
        stale=stale,
        note=note,
    )


def erase(log, index):
    log.forgery.events[index][1] = None
    return index


def repeat(log):
    log.forgery.events.append(list(log.forgery.events[log.note.index]))
    return len(log.forgery.events) - 1


def swap_payload(log):
    log.forgery.events[log.note.index][1] = log.forgery.events[log.note.index][1].replace(b"Same", b"Fake")
    return log.note.index


def answer(log, request, key):
    return log.forgery.append(log.desk.result(log.run, request), log.run, key)


LIES = {
    "a rerun by a community key": ("NOT_ALLOWED", lambda log: answer(log, log.request, PrivateKey.generate())),
    "a rerun by a revoked runner": ("KEY_REVOKED", lambda log: answer(log, log.stale, log.revoked)),
    "a rerun with no request": ("UNKNOWN_REQUEST", lambda log: answer(log, m.fake_digest("none"), log.runner)),
    "a retraction by a runner": (
        "NOT_ALLOWED",
        lambda log: log.forgery.append(p.RunRetracted(reason="r"), log.run, log.runner),
    ),
    "a leaf with another signer": (
        "LEAF_MISMATCH",
        lambda log: log.forgery.edit_leaf(log.note.index, signer=log.desk.admin.id),
    ),
    "a leaf with another type": (
        "LEAF_MISMATCH",
        lambda log: log.forgery.edit_leaf(log.note.index, type="rerun.completed"),
    ),
    "a changed payload": ("LEAF_MISMATCH", swap_payload),
    "a forged signature": ("BAD_SIGNATURE", lambda log: log.forgery.edit_leaf(log.note.index, signature=bytes(64))),
    "a note erased with no redaction": ("ERASED_WITHOUT_REDACTION", lambda log: erase(log, log.note.index)),
    "an erased manifest": ("ERASED_WITHOUT_REDACTION", lambda log: erase(log, 1)),
    "a repeated event": ("REPEATED_EVENT", repeat),
    "time going backwards": (
        "TIME_REVERSED",
        lambda log: log.forgery.edit_leaf(4, recorded_at="2020-01-01T00:00:00.000Z"),
    ),
    "an upgrade announced by a stranger": (
        "NOT_ALLOWED",
        lambda log: log.forgery.append(p.LedgerUpgraded(policy="v2"), log.runner.id, log.runner),
    ),
}


@pytest.mark.parametrize("lie", LIES)
def test_a_lie_is_named_with_its_event(log, lie):
    code, tell = LIES[lie]
    index = tell(log)
    error = log.audit(log.forgery.export())["error"]
    assert (error["code"], error["where"]) == (code, f"standard input: event {index}")


def test_the_honest_log_passes_and_is_summarised(log):
    assert log.forgery.export() == log.desk.export(), "the forger changes only what it is told to"
    log.desk.send(log.desk.result(log.run, log.request), log.run, log.runner)
    log.desk.redact(log.run, log.note.event)
    summary = log.audit(log.desk.export(), msgspec.json.encode(log.note), log.forgery.export(), code=0)
    assert summary["levels"] == {"reported": 0, "reproducible": 0, "verified": 1, "replicated": 0}
    assert (summary["size"], summary["erased"], summary["unansweredRequests"]) == (log.desk.size, 1, 1)
    assert (summary["events"]["rerun.requested"], sum(summary["events"].values())) == (2, log.desk.size)


def test_an_upgrade_by_the_admin_asks_for_a_newer_verifier(log):
    log.forgery.append(p.LedgerUpgraded(policy="v4"), log.desk.admin.id)
    assert "upgrade kiledger" in log.audit(log.forgery.export(), code=2)["error"]["detail"]


def test_edits_without_the_log_key(log):
    lines = log.desk.export().splitlines(keepends=True)
    log.forgery.edit_leaf(log.note.index, recorded_at="2999-01-01T00:00:00.000Z")
    for code, edited in (
        ("TRUNCATED", lines[:-1]),
        ("WRONG_INDEX", lines[:3] + lines[4:]),
        ("MALFORMED_ENTRY", [*lines[:-1], lines[-1][:-9]]),
        ("ROOT_MISMATCH", [lines[0], *log.forgery.export().splitlines(keepends=True)[1:]]),
    ):
        assert log.audit(b"".join(edited))["error"]["code"] == code


def test_a_dropped_tail_is_proved_by_anything_kept(log):
    checkpoint = log.desk.read(lambda reading: reading.head.checkpoint).encode()
    dossier = log.forgery.dossier(log.run, range(log.desk.size))
    log.forgery.events.pop()
    log.audit(log.forgery.export(), code=0)
    for kept in (checkpoint, msgspec.json.encode(log.note), log.note.proof.encode(), dossier):
        found = log.audit(log.forgery.export(), kept)
        assert (found["error"]["code"], found["evidence"]["earlier"].encode()) == ("ROLLBACK", checkpoint)


def test_a_fork_is_proved_and_a_receipt_places_it(log):
    checkpoint = log.desk.read(lambda reading: reading.head.checkpoint).encode()
    log.forgery.events.pop()
    for body in ("another history", "and more of it"):
        log.forgery.append(p.AttestationFiled(kind="reproduced", body=body), log.run)
        assert log.audit(log.forgery.export(), checkpoint)["error"]["code"] == "FORK"
    error = log.audit(log.forgery.export(), msgspec.json.encode(log.note))["error"]
    assert (error["code"], error["where"]) == ("FORK", f"standard input: event {log.note.index}")


def test_a_dossier_that_omits_a_failed_rerun_is_a_signed_lie(log):
    desk = log.desk
    desk.send(desk.result(log.run, log.request), log.run, log.runner)
    failure = desk.rerun(log.run, log.runner, status="incorrect_numerical")
    flattering = Forgery(desk).dossier(log.run, range(failure.result_index))
    assert kiledger("verify", "-", "--log-key", desk.log_key, "--json", stdin=flattering).json["level"] == "verified"
    error = log.audit(desk.export(), flattering)["error"]
    assert (error["code"], error["where"]) == ("INCOMPLETE_DOSSIER", f"standard input: event {failure.result_index}")
    assert "rerun.completed" in error["detail"]


def test_verify_checks_each_signers_authority(log):
    honest = log.forgery.dossier(log.run, range(log.desk.size))
    kiledger("verify", "-", "--log-key", log.desk.log_key, stdin=honest)
    index = answer(log, log.request, PrivateKey.generate())
    dossier = log.forgery.dossier(log.run, range(index + 1))
    assert f"event {index}" in kiledger("verify", "-", "--log-key", log.desk.log_key, stdin=dossier, code=1).err


def test_checking_on_several_cores_equals_checking_on_one(log):
    log.desk.append(*(log.desk.sign(p.AttestationFiled(kind="reproduced", body="b"), log.run) for _ in range(1200)))
    lines = log.desk.export().splitlines()[1:]
    lines[1100], lines[700] = b"{}", lines[699]

    def outcome(workers):
        checked = []
        with pytest.raises(Tampering) as caught:
            checked.extend(check_entries(lines, ORIGIN, workers=workers))
        return checked, str(caught.value)

    assert outcome(2) == outcome(1)
    assert len(outcome(1)[0]) == 700


def test_an_upgrade_with_a_member_that_we_do_not_know_is_no_tampering(log):
    class Later(p.LedgerUpgraded):
        migration: dict | None = None

    log.forgery.append(Later(policy="v9", migration={"from": None}), log.desk.admin.id)
    assert log.audit(log.forgery.export(), code=2)["error"]["code"] == "UPGRADE_REQUIRED"
