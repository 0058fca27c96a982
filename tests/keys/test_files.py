"""Private keys as people save them."""

import pytest
from cryptography.hazmat.primitives import serialization as s
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from keys.encoding import to_base64
from tests.support import manifests as m
from tests.support.saved_files import each_way, private_text, signed

KEY = ed25519.Ed25519PrivateKey.generate()
PUBLIC = to_base64(KEY.public_key().public_bytes_raw())
SSH_PUBLIC = KEY.public_key().public_bytes(s.Encoding.OpenSSH, s.PublicFormat.OpenSSH).decode()
NOTE = ("--kind", "environment_note", "--body", "A note.")


@each_way
@pytest.mark.parametrize("form", [s.PrivateFormat.PKCS8, s.PrivateFormat.OpenSSH], ids=["pem", "openssh"])
def test_a_key_however_it_is_saved(tmp_path, form, save):
    assert signed(tmp_path, [m.run()], *NOTE, key="-", stdin=save(private_text(KEY, form)))["publicKey"] == PUBLIC


def test_a_key_as_secret_stores_mangle_it(tmp_path):
    text = private_text(KEY, s.PrivateFormat.OpenSSH)
    for mangled in (text.replace("\n", " "), text.replace("\n", "\\n"), f"{SSH_PUBLIC}\n{text}"):
        assert signed(tmp_path, [m.run()], *NOTE, key=mangled)["publicKey"] == PUBLIC


@pytest.mark.parametrize("form", [s.PrivateFormat.PKCS8, s.PrivateFormat.OpenSSH], ids=["pem", "openssh"])
def test_a_key_with_a_passphrase(tmp_path, form):
    def attempt(passphrase, code):
        return signed(tmp_path, [m.run()], *NOTE, key=text, env={"KILEDGER_KEY_PASSPHRASE": passphrase}, code=code)

    text = private_text(KEY, form, "sésame".encode())
    assert attempt("sésame", 0)["publicKey"] == PUBLIC
    assert "needs its passphrase; set KILEDGER_KEY_PASSPHRASE" in attempt(None, 2)
    assert "does not open with this passphrase" in attempt("wrong", 2)


def test_a_key_of_the_wrong_kind_is_named_and_never_echoed(tmp_path):
    other, forms = rsa.generate_private_key(65537, 2048), s.PrivateFormat
    curve = "-----BEGIN EC PARAMETERS-----\nBggqhkjOPQMBBw==\n-----END EC PARAMETERS-----\n"
    for text, message in (
        *(
            (private_text(other, form), "is an RSA key")
            for form in (forms.PKCS8, forms.OpenSSH, forms.TraditionalOpenSSL)
        ),
        (curve + private_text(ec.generate_private_key(ec.SECP256R1()), forms.TraditionalOpenSSL), "is an EC key"),
        (SSH_PUBLIC, "is a public key"),
        (
            KEY.public_key().public_bytes(s.Encoding.PEM, s.PublicFormat.SubjectPublicKeyInfo).decode(),
            "is a public key",
        ),
        (private_text(KEY)[:70], "is not a PEM or OpenSSH private key"),
    ):
        error = signed(tmp_path, [m.run()], *NOTE, key=text, code=2)
        assert message in error and text[40:60] not in error
