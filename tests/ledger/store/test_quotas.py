"""Limits on rates and sizes, which only the server applies."""

from datetime import timedelta
from unittest.mock import patch

from keys.dsse import Envelope
from keys.ed25519 import PrivateKey
from ledger.events import predicates as p
from ledger.store.quotas import RateLimits
from ledger.times import format_time
from tests.support import manifests as m
from tests.support.commands import kiledger
from tests.support.desk import Desk, granting

NOTE = p.AttestationFiled(kind="reproduced", body="b")


def test_rate_limits_count_new_community_events_and_reset(tmp_path, database_url):
    with Desk(tmp_path / "data", database_url, rates=RateLimits(per_key_per_day=2, per_address_per_minute=3)) as desk:
        run, one, other = desk.run(), PrivateKey.generate(), PrivateKey.generate()
        first = desk.sign(NOTE, run, one)

        def outcomes(address, *signers):
            sent = desk.append(
                *(key if isinstance(key, Envelope) else desk.sign(NOTE, run, key) for key in signers), address=address
            )
            return [getattr(each, "where", "ok") for each in sent]

        assert outcomes("a", first, one, one, first, other, other, desk.admin) == [
            "ok",
            "ok",
            "predicate.publicKey",
            "ok",
            "ok",
            "client address",
            "ok",
        ]
        assert outcomes("b", one, other) == ["predicate.publicKey", "ok"]
        desk.skew = timedelta(seconds=61)
        assert outcomes("a", one, PrivateKey.generate()) == ["predicate.publicKey", "ok"]
        desk.skew = timedelta(days=1, seconds=1)
        assert outcomes("a", one) == ["ok"]


def approval(desk, name="an act"):
    return p.ActApproved(expires_at=format_time(desk.now() + timedelta(hours=1))), m.fake_digest(name)


def padded(desk, predicate, subject):
    envelope = desk.sign(predicate, subject)
    return Envelope.sign(envelope.payload_type, envelope.payload + b" " * 4096, desk.admin)


def codes(desk, *envelopes):
    return [getattr(each, "code", "ok") for each in desk.append(*envelopes, address="a")]


def test_nothing_that_every_dossier_holds_may_be_padded_yet_an_older_log_with_such_events_replays(sqlite_desk):
    desk = sqlite_desk
    desk.upgrade()
    acts = [
        approval(desk),
        granting("ingester", PrivateKey.generate()),
        (p.KeyRevoked(reason="retired"), desk.grant("ingester").id),
        (p.QuorumSet(admins=1), desk.admin.id),
        (p.LedgerUpgraded(policy="v3"), desk.admin.id),
    ]
    for act in acts:
        with desk.refuses("PAYLOAD_TOO_LARGE"):
            desk.submit(padded(desk, *act))
    with patch("ledger.store.sequencer.require_small_if_permanent"):
        assert codes(desk, *(padded(desk, *act) for act in acts)) == ["ok"] * 5
    kiledger("rebuild", "--check", *desk.flags)


def test_an_admins_events_for_every_dossier_are_rationed_without_holding_up_the_other_admins(tmp_path, database_url):
    with Desk(tmp_path / "data", database_url, rates=RateLimits()) as desk:
        desk.upgrade()
        (second, thief), ingester = desk.set_quorum(2), PrivateKey.generate()
        flood = [desk.sign(*approval(desk, str(number)), thief) for number in range(99)]
        assert codes(desk, desk.sign(*granting("ingester", ingester), thief), *flood) == ["ok"] * 100
        before = desk.dump()
        more = [approval(desk), granting("ingester", PrivateKey.generate())]
        assert codes(desk, *(desk.sign(*each, thief) for each in more)) == ["RATE_LIMITED"] * 2
        assert desk.dump() == before
        assert codes(desk, desk.sign(p.KeyRevoked(reason="retired"), ingester.id, thief)) == ["ok"]
        assert codes(desk, desk.sign(*approval(desk), second)) == ["ok"]
        desk.skew = timedelta(days=1, seconds=1)
        assert codes(desk, desk.sign(*approval(desk), thief)) == ["ok"]


def test_one_key_cannot_swell_the_dossiers_of_a_run_or_of_a_shared_manifest(tmp_path):
    with Desk(tmp_path / "data", rates=RateLimits()) as desk:
        desk.upgrade()
        run, other, labels = desk.run(), desk.run(2000), {f"label_{number}": "x" * 200 for number in range(700)}
        check = p.SourceChecked(snapshot_digest=run, outcome="differs", differences=["x" * 2000] * 70)
        correction = p.ManifestCorrected(metadata={"name": "n", "labels": labels}, reason="r")
        for act in ((check, run), (correction, m.PROTOCOL.digest)):
            assert codes(desk, *(desk.sign(*act) for _ in range(3))) == ["ok", "ok", "RATE_LIMITED"]
        retraction = desk.sign(p.RunRetracted(reason="r"), run, desk.grant("maintainer"))
        assert codes(desk, desk.sign(check, other), retraction) == ["ok", "ok"]
