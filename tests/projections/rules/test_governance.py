"""The rules of policy v2, and those of reruns that the frozen cases leave out, with no database."""

from datetime import timedelta

import pytest

from keys.ed25519 import PrivateKey
from keys.note import VerifierKey
from ledger.errors import NeedsUpgrade
from ledger.events import predicates as p
from projections.rows import CharterRow
from projections.rules.governance import approvers
from projections.rules.reruns import rerun_state
from tests.support import manifests as m
from tests.support.desk import ORIGIN, event_id, granting
from tests.support.memory_desk import MemoryDesk


@pytest.fixture
def log():
    made = MemoryDesk()
    made.upgrade()
    return made


def new_admin(log):
    return log.sign(*granting("admin", PrivateKey.generate()))


def test_one_admin_who_approves_twice_counts_once(log):
    second, third, _ = log.set_quorum(3)
    act = new_admin(log)
    log.approve(act, second), log.approve(act, second), log.approve(act, log.admin)
    with log.refuses("QUORUM_NOT_MET"):
        log.submit(act)
    log.approve(act, third), log.submit(act)
    with log.refuses("ALREADY_IN_LOG"):
        log.approve(act, second)


def test_an_approval_lasts_at_most_a_week_and_ends_with_its_key(log):
    second, third = log.set_quorum(2)
    act, week = new_admin(log), timedelta(days=7)
    with log.refuses("EXPIRES_TOO_LATE"):
        log.approve(act, second, week + timedelta(milliseconds=1))
    log.approve(act, second, week)
    log.skew = week
    log.approve(act, third)
    revoked = log.revoke(third, by=third).index
    with log.refuses("QUORUM_NOT_MET"):
        log.submit(act)
    found = approvers(log.state, event_id(act), signer=log.admin.id, index=revoked, recorded_at=log.now())
    assert found == [third.id], "an approval still counts for an act at the index that revokes its key"


def test_which_acts_need_the_quorum(log):
    second, _ = log.set_quorum(2)
    maintainer, own = log.grant("maintainer"), log.admin.id
    for predicate, subject in (
        granting("runner", PrivateKey.generate(), operator="north", host="n1"),
        (p.KeyRevoked(reason="compromised"), second.id),
        (p.KeyRevoked(reason="compromised", distrust_from=0), maintainer.id),
        (p.QuorumSet(admins=1), own),
        (p.LedgerUpgraded(policy="v3"), own),
        (p.LedgerRekeyed(log_key=str(VerifierKey(ORIGIN, second.public)), reason="retired"), own),
    ):
        with log.refuses("QUORUM_NOT_MET"):
            log.send(predicate, subject)
    log.revoke(maintainer), log.revoke(PrivateKey.generate()), log.revoke(second, by=second)
    assert len(log.state.holders["admin"]) == 2


def test_a_quorum_keeps_one_admin_spare(log):
    log.send(p.QuorumSet(admins=1), log.admin.id)
    second, retired = log.grant("admin"), p.KeyRevoked(reason="retired")
    with log.refuses("TOO_FEW_ADMINS"):
        log.send(p.QuorumSet(admins=2), log.admin.id)
    with log.refuses("WRONG_SUBJECT"):
        log.send(p.QuorumSet(admins=1), second.id)
    log.send(retired, second.id)
    third, (fourth, _) = log.grant("admin"), log.set_quorum(2)
    log.send(retired, third.id, third), log.send(retired, log.grant("maintainer").id)
    with log.refuses("NO_SPARE_ADMIN"):
        log.send(retired, fourth.id, fourth)


def test_a_maintainer_revokes_only_itself_or_a_community_key_for_abuse(log):
    maintainer, ingester, stranger = log.grant("maintainer"), log.grant("ingester"), PrivateKey.generate()
    for revoked, key in (
        (p.KeyRevoked(reason="abuse"), ingester),
        (p.KeyRevoked(reason="compromised"), stranger),
        (p.KeyRevoked(reason="abuse", distrust_from=0), stranger),
    ):
        with log.refuses("NOT_ALLOWED"):
            log.send(revoked, key.id, maintainer)
    log.send(p.KeyRevoked(reason="abuse"), stranger.id, maintainer)
    with log.refuses("ALREADY_REVOKED"):
        log.send(p.KeyRevoked(reason="abuse"), stranger.id, maintainer)
    for key, code in ((stranger, "ALREADY_REVOKED"), (ingester, "ALREADY_GRANTED")):
        with log.refuses(code):
            log.send(p.KeyVouched(name="A lab"), key.id)
    assert log.revoke(maintainer, by=maintainer).index == log.state.keys[maintainer.id].revoked_at


def test_a_new_log_key_must_be_sound_unused_and_of_this_origin(log):
    public = PrivateKey.generate().public
    for text, subject, code in (
        ("junk", log.admin.id, "INVALID_KEY"),
        (VerifierKey(ORIGIN, bytes(32)), log.admin.id, "INVALID_KEY"),
        (VerifierKey("other.example.org", public), log.admin.id, "WRONG_ORIGIN"),
        (log.log_key, log.admin.id, "LOG_KEY_REUSED"),
        (VerifierKey(ORIGIN, public), m.fake_digest("other"), "WRONG_SUBJECT"),
    ):
        with log.refuses(code):
            log.send(p.LedgerRekeyed(log_key=str(text), reason="retired"), subject)


def test_a_correction_adds_to_the_history_of_a_run_only(log):
    run = log.run()
    assert [[row.TABLE for row in log.correct(digest).rows] for digest in (run, m.PROTOCOL.digest)] == [
        ["history", "corrections"],
        ["corrections"],
    ]
    with log.refuses("UNKNOWN_MANIFEST"):
        log.correct(m.fake_digest("absent"))


def test_the_policy_only_moves_forward_and_an_unknown_one_admits_nothing(log):
    for name, code in (("v1", "ALREADY_UPGRADED"), ("v2", "ALREADY_UPGRADED"), ("v4", "UNSUPPORTED_POLICY")):
        with log.refuses(code):
            log.send(p.LedgerUpgraded(policy=name), log.admin.id)
    log.state.charters.append(CharterRow(log.size, "v4", str(log.log_key), 1))
    with pytest.raises(NeedsUpgrade):
        log.run()


def test_a_request_is_open_until_it_is_answered_or_expires(log):
    run, runner, hour = log.run(), log.runner(), timedelta(hours=1)
    log.request(run, runner), log.rerun(run, runner)
    states = [rerun_state(row, log.now() + wait) for row in log.reruns(run) for wait in (hour / 2, hour)]
    assert states == ["open", "expired", "completed", "completed"]


def test_samples_are_compared_only_with_a_mean_or_median_of_time(log):
    runner = log.runner()

    def rerun_with_other_samples(**measured):
        run = log.run(None, measurements=m.measured(1, **measured))
        return run, log.result(run, log.request(run, runner), None, samples=[5], measurements=m.measured(1, **measured))

    for measured in ({"statistic": "geomean"}, {"statistic": "mean", "unit": "tokens_s"}):
        run, result = rerun_with_other_samples(**measured)
        assert log.send(result, run, runner).rows[-1].verdict == "confirmed"
    run, result = rerun_with_other_samples(statistic="mean")
    with log.refuses("SAMPLES_DISAGREE"):
        log.send(result, run, runner)


def test_an_operators_last_conclusive_answer_decides_whether_a_run_is_contested(log):
    run, runner = log.run(), log.runner()
    first, second = log.request(run, runner), log.request(run, runner)
    log.send(log.result(run, second), run, runner), log.send(log.result(run, first, 5000), run, runner)
    log.rerun(run, runner, status="incomplete_evidence")
    assert (log.state.latest[run].level, log.state.latest[run].contested) == ("reported", True)
    log.request(run, runner), log.revoke(runner, 0)
    assert not log.state.latest[run].contested
    assert [row.voided_at is not None for row in log.reruns(run)] == [True, True, True, False]
