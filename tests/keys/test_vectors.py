"""Published test vectors for signed notes and DSSE."""

import base64

import pytest

from keys import dsse
from keys.ed25519 import PrivateKey
from keys.errors import FormatError, SignatureError
from keys.note import VerifierKey, open_note, sign_note
from tests.support.shared import needs_data
from tests.support.vectors import load

pytestmark = needs_data


def test_signed_notes():
    cases = load("signed-note/notes.json")
    assert any("published_test_skey" in case for case in cases)
    for case in cases:
        key = VerifierKey.parse(case["vkey"])
        assert str(key) == case["vkey"]
        text = open_note(case["note"], key)
        assert text == case["note"].rpartition("\n\n")[0] + "\n"
        with pytest.raises(SignatureError):
            open_note("x" + case["note"], key)
        with pytest.raises(FormatError):
            open_note(case["note"].replace("\n", "\r\n"), key)
        if secret := case.get("published_test_skey"):
            signer = PrivateKey(base64.b64decode(secret.split("+", 4)[4])[1:])
            assert sign_note(text, name=key.name, key=signer) == case["note"]


def test_dsse():
    vector = load("dsse/hello-world.json")
    envelope = dsse.Envelope.from_json(vector["envelope"])
    assert envelope.payload == vector["body"].encode()
    assert dsse.pre_authentication_encoding(envelope.payload_type, envelope.payload) == vector["pae"].encode()
