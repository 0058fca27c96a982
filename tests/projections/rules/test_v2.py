"""Policy v2: the upgrade, corrections, vouching, bans and the quorum, on both databases."""

from collections import Counter
from datetime import timedelta
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keys.ed25519 import PrivateKey
from keys.note import VerifierKey
from ledger.errors import Refusal
from ledger.events import predicates as p
from ledger.times import format_time
from projections.node import rebuild
from projections.queries import histories, lookups, search
from tests.support import manifests as m
from tests.support.desk import ORIGIN, Desk, event_id, granting


def new_log_key(origin=ORIGIN):
    return p.LedgerRekeyed(log_key=str(VerifierKey(origin, PrivateKey.generate().public)), reason="retired")


def found(desk, words, at=None):
    return [run.digest for run in desk.read(search.run_page, search.RunFilter(q=words), 10, None, at=at).items]


def test_the_new_types_wait_for_the_upgrade_which_happens_once(desk):
    run, own, maintainer = desk.run(), desk.admin.id, desk.grant("maintainer")
    for predicate, subject in (
        (p.ManifestCorrected(metadata={"name": "n"}, reason="r"), run),
        (p.KeyVouched(name="n"), run),
        (p.QuorumSet(admins=1), own),
        (p.ActApproved(expires_at=format_time(desk.now())), run),
        (new_log_key(), own),
    ):
        with pytest.raises(Refusal, match=r"must upgrade the ledger first.*TYPE_NOT_IN_FORCE"):
            desk.send(predicate, subject)
    with desk.refuses("NOT_ALLOWED"):
        desk.send(p.KeyRevoked(reason="abuse"), run, maintainer)
    with desk.refuses("NOT_ALLOWED"):
        desk.send(p.LedgerUpgraded(policy="v2"), maintainer.id, maintainer)

    class WithMore(p.LedgerUpgraded):
        more: int = 0

    with desk.refuses("UNKNOWN_FIELD"):
        desk.send(WithMore(policy="v2", more=1), own)
    before = desk.view(run)
    index = desk.upgrade().index
    assert [desk.read(lookups.ledger, at=size).policy for size in (index, index + 1)] == ["v1", "v2"]
    assert desk.view(run, before.at) == before
    for name in ("v1", "v2"):
        with desk.refuses("ALREADY_UPGRADED"):
            desk.send(p.LedgerUpgraded(policy=name), own)


def test_a_correction_changes_what_is_shown_and_found_from_then_on_and_nothing_else(desk):
    desk.upgrade(), desk.ingest(m.IMPLEMENTATION)
    run, rival = desk.run(title="By Wrongname"), desk.run(900)
    desk.rerun(run, desk.runner())
    before, ingester = desk.view(run), desk.grant("ingester")
    with desk.refuses("NOT_ALLOWED"):
        desk.correct(run, ingester, title="Mine")
    with desk.refuses("UNKNOWN_MANIFEST"):
        desk.correct(m.fake_digest("absent"))
    with desk.refuses("UNKNOWN_FIELD"):
        desk.correct(run, colour="red")
    desk.correct(run, title="By Rightname"), desk.correct(m.IMPLEMENTATION.digest, authors=[{"name": "Ada"}])

    after = desk.view(run)
    assert (after.identity.title, after.evidence, after.rank) == ("By Rightname", before.evidence, before.rank)
    assert desk.view(run, before.at) == before
    assert [desk.read(lookups.manifest, run, at=at).metadata.title for at in (before.at, None)] == [
        "By Wrongname",
        "By Rightname",
    ]
    assert (found(desk, "rightname"), found(desk, "wrongname"), found(desk, "ada")) == ([run], [], [run, rival])
    assert [found(desk, word, before.at) for word in ("rightname", "wrongname", "ada")] == [[], [run], []]
    assert found(desk, f"{run[7:20]} B200") == [run], "what no correction changes still finds it"
    details = desk.history(run)[-1].details
    assert (details["previous"]["title"], details["metadata"]["title"]) == ("By Wrongname", "By Rightname")
    assert rebuild.check(desk.node.database, desk.log_key).differences == []


def test_a_vouch_gives_a_name_and_no_right_and_a_maintainer_can_only_ban(desk):
    desk.upgrade()
    run, key, maintainer, ingester = desk.run(), PrivateKey.generate(), desk.grant("maintainer"), desk.grant("ingester")
    desk.attest(run, key, author="Self-named")

    def note():
        return desk.read(histories.attestation_page, run, 10, None).items[0]

    for name in ("First", "Second"):
        desk.send(p.KeyVouched(name=name), key.id, maintainer)
    assert (note().author, note().vouched.name, note().banned) == ("Self-named", "Second", False)
    with desk.refuses("NOT_ALLOWED"):
        desk.ingest(m.run(), key)
    with desk.refuses("ALREADY_GRANTED"):
        desk.send(p.KeyVouched(name="n"), ingester.id, maintainer)
    for revocation, subject, signer in (
        (p.KeyRevoked(reason="retired"), key, maintainer),
        (p.KeyRevoked(reason="abuse", distrust_from=0), key, maintainer),
        (p.KeyRevoked(reason="abuse"), ingester, maintainer),
        (p.KeyRevoked(reason="abuse"), key, ingester),
    ):
        with desk.refuses("NOT_ALLOWED"):
            desk.send(revocation, subject.id, signer)
    desk.send(p.KeyRevoked(reason="abuse"), key.id, maintainer)
    assert (note().vouched, note().banned) == (None, True)
    with desk.refuses("ALREADY_REVOKED"):
        desk.send(p.KeyVouched(name="n"), key.id, maintainer)
    later = PrivateKey.generate()
    desk.send(p.KeyVouched(name="n"), later.id), desk.grant("ingester", key=later)


def test_each_guarded_act_needs_the_quorum_and_no_other_does(desk):
    desk.upgrade()
    runner, own = desk.runner(), desk.admin.id
    with desk.refuses("TOO_FEW_ADMINS"):
        desk.send(p.QuorumSet(admins=2), own)
    second, third = desk.set_quorum(2)
    for act in (
        granting("admin", PrivateKey.generate()),
        granting("runner", PrivateKey.generate(), operator="o", host="h"),
        (p.KeyRevoked(reason="compromised"), third.id),
        (p.KeyRevoked(reason="compromised", distrust_from=0), runner.id),
        (p.QuorumSet(admins=1), own),
        (new_log_key(), own),
        (p.LedgerUpgraded(policy="v3"), own),
    ):
        with desk.refuses("QUORUM_NOT_MET"):
            desk.send(*act)
    desk.revoke(desk.grant("maintainer")), desk.revoke(runner)
    receipt = desk.approved(*granting("runner", PrivateKey.generate(), operator="o", host="h"), second)
    assert desk.read(lookups.events_at, [receipt.index])[0].approved_by == [second.id]
    with desk.refuses("ALREADY_IN_LOG"):
        desk.send(p.ActApproved(expires_at=format_time(desk.now())), receipt.event, third)


def test_only_another_unrevoked_admins_unexpired_approval_of_this_very_act_counts(desk):
    desk.upgrade()
    maintainer, (second, third, fourth) = desk.grant("maintainer"), (desk.grant("admin"), *desk.set_quorum(2))
    grant = granting("admin", PrivateKey.generate())
    act = desk.sign(*grant)
    with desk.refuses("NOT_ALLOWED"):
        desk.approve(act, maintainer)
    with desk.refuses("EXPIRES_TOO_LATE"):
        desk.approve(act, second, timedelta(days=7, minutes=1))
    (
        desk.approve(act, desk.admin),
        desk.approve(desk.sign(*grant), second),
        desk.approve(act, second, timedelta(minutes=5)),
    )
    desk.approve(act, third), desk.revoke(third, by=third)
    desk.skew += timedelta(minutes=6)
    with desk.refuses("QUORUM_NOT_MET"):
        desk.submit(act)
    desk.approve(act, fourth)
    assert desk.submit(act).event == event_id(act)


def test_a_spare_admin_is_kept_but_a_theft_never_locks_the_ledger(desk):
    desk.upgrade()
    second, third = desk.set_quorum(2)
    with desk.refuses("NO_SPARE_ADMIN"):
        desk.send(p.KeyRevoked(reason="retired"), third.id, third)
    desk.approved(p.KeyRevoked(reason="compromised"), third.id, second)
    desk.revoke(second, by=second)
    desk.grant("admin")  # one admin is left, so one is enough
    with desk.refuses("QUORUM_NOT_MET"):
        desk.grant("admin")


def test_a_new_log_key_is_of_this_origin_never_used_and_never_taken_by_an_append(desk):
    desk.upgrade()
    first, _ = desk.rekey()
    for code, act in (
        ("WRONG_ORIGIN", new_log_key("other.example.org")),
        ("INVALID_KEY", p.LedgerRekeyed(log_key="nonsense", reason="retired")),
        ("INVALID_KEY", p.LedgerRekeyed(log_key=str(VerifierKey(ORIGIN, bytes(32))), reason="retired")),
        ("LOG_KEY_REUSED", p.LedgerRekeyed(log_key=str(first), reason="retired")),
        ("LOG_KEY_REUSED", p.LedgerRekeyed(log_key=str(desk.log_key), reason="retired")),
        ("NOT_OVER_HTTP", new_log_key()),
    ):
        with desk.refuses(code):
            desk.send(act, desk.admin.id)


@pytest.mark.slow
@settings(max_examples=8)
@given(st.randoms(use_true_random=True))
def test_under_a_quorum_one_admin_and_the_keys_that_it_grants_raise_no_level(tmp_path_factory, chance):
    with Desk(tmp_path_factory.mktemp("thief") / "data") as desk:
        desk.upgrade()
        run, honest = desk.run(), [desk.runner(), *desk.set_quorum(2)]
        held, requests, admitted = [desk.admin], [m.fake_digest("none")], Counter()
        for _ in range(120):
            key, signer, expires_at = (
                PrivateKey.generate(),
                chance.choice([desk.admin, *held]),
                format_time(desk.now() + timedelta(hours=1)),
            )
            role, target = chance.choice(get_args(p.Role)), chance.choice(honest + held[1:])
            acts = [
                granting(role, key, **({"operator": "o", "host": "h"} if role == "runner" else {})),
                (p.KeyRevoked(reason=chance.choice(get_args(p.RevocationReason))), target.id),
                (p.QuorumSet(admins=1), signer.id),
                (p.KeyVouched(name="a runner"), key.id),
                (p.RerunRequested(runner=target.id, tolerance=0.05, expires_at=expires_at), run),
                (desk.result(run, chance.choice(requests)), run),
            ]
            predicate, subject = chance.choice(acts)
            act = desk.sign(predicate, subject, signer)
            approvals = [
                desk.sign(p.ActApproved(expires_at=expires_at), event_id(act), each) for each in held[-2:] + held[:1]
            ]
            if not isinstance(desk.append(*approvals, act)[-1], Refusal):
                admitted[predicate.TYPE] += 1
                held += [key] * (subject == key.id)
                requests += [event_id(act)] * (subject == run)
        assert admitted and not admitted["rerun.completed"] and desk.level(run) == "reported"
