"""A key made with an empty passphrase opens without one."""

import pytest
from cryptography.hazmat.primitives import serialization as s
from cryptography.hazmat.primitives.asymmetric import ed25519

from keys.encoding import to_base64
from kiledger import load_key
from tests.support import manifests as m
from tests.support.saved_files import private_text, signed

KEY = ed25519.Ed25519PrivateKey.from_private_bytes(bytes(range(32)))
NOTE = ("--kind", "environment_note", "--body", "A note.")
# KEY as `openssl pkcs8 -topk8 -passout pass:` wrote it, and with `-scrypt` too.
ENCRYPTED = {
    "pbkdf2": (
        "MIGbMFcGCSqGSIb3DQEFDTBKMCkGCSqGSIb3DQEFDDAcBAgMgrE46hGKPgICCAAwDAYIKoZIhvcNAgkFADAdBglghkgBZQMEASoE"
        "EPbatA6OFa+8O5/QLxyG9LQEQPupQCqb66j/PnDfPruv5kL8m8OFX/jBYjBUP8qVK6PquFJXoFLm5sF2x2lsxAx4jvtTUCPhfxkS"
        "v4h1cIZN/4A="
    ),
    "scrypt": (
        "MIGTME8GCSqGSIb3DQEFDTBCMCEGCSsGAQQB2kcECzAUBAil49/PmF7obgICQAACAQgCAQEwHQYJYIZIAWUDBAEqBBAeqXGskDmk"
        "idZL11g2B4siBEBH/EvhcLDrOC39+OoVRROpbYPQOTikQybwcS/7WBXgrloNbzNb7wRpemPVagJ/B6S6FpfcNM/xc2YDZSk7TB9s"
    ),
}
TEXTS = {
    name: f"-----BEGIN ENCRYPTED PRIVATE KEY-----\n{body}\n-----END ENCRYPTED PRIVATE KEY-----\n"
    for name, body in ENCRYPTED.items()
} | {"openssh": private_text(KEY, s.PrivateFormat.OpenSSH)}  # `ssh-keygen -N ""` does not encrypt


@pytest.mark.parametrize("variable", [None, "", "meant for another key"])
@pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)
def test_it_signs_whatever_the_variable_holds(tmp_path, text, variable):
    said = signed(tmp_path, [m.run()], *NOTE, key=text, env={"KILEDGER_KEY_PASSPHRASE": variable})
    assert said["publicKey"] == to_base64(KEY.public_key().public_bytes_raw())
    assert load_key(text, variable).seed == KEY.private_bytes_raw()


@pytest.mark.parametrize("form", [s.PrivateFormat.PKCS8, s.PrivateFormat.OpenSSH], ids=["pem", "openssh"])
def test_an_empty_variable_opens_no_key_that_has_a_passphrase(tmp_path, form):
    text = private_text(KEY, form, b"secret")
    error = signed(tmp_path, [m.run()], *NOTE, key=text, env={"KILEDGER_KEY_PASSPHRASE": ""}, code=2)
    assert "needs its passphrase" in error
