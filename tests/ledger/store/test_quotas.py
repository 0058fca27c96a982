"""Rate limits, by key and by address."""

from datetime import timedelta

from keys.dsse import Envelope
from keys.ed25519 import PrivateKey
from ledger.events import predicates as p
from ledger.store.quotas import RateLimits
from tests.support.desk import Desk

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
