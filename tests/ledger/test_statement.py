"""Signing an event. The checks on one that arrives are frozen with policy v1."""

import pytest

from keys.ed25519 import PrivateKey
from ledger.errors import Invalid
from ledger.events.predicates import AttestationFiled
from ledger.events.statement import open_envelope, sign_event
from ledger.times import now
from tests.support.desk import ORIGIN, encoded


def test_text_that_is_not_unicode_cannot_be_signed():
    key = PrivateKey.generate()

    def sign(body):
        note = AttestationFiled(kind="reproduced", body=body)
        return sign_event(note, subject=key.id, origin=ORIGIN, key=key, issued_at=now())

    assert open_envelope(encoded(sign("é")), ORIGIN).signer == key.id
    with pytest.raises(Invalid) as caught:
        sign("\ud800")
    assert (caught.value.code, caught.value.where) == ("INVALID_FIELD", "predicate")
