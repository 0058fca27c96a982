"""Each format takes its one honest form, and refuses what is close to it."""

import sys

import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from keys import ed25519
from keys.cosignature import WitnessKey
from keys.dsse import Envelope
from keys.ed25519 import PrivateKey
from keys.encoding import from_base64, from_either_base64, to_base64
from keys.errors import FormatError, PassphraseError, SignatureError, UnknownKeyError
from keys.files import parse_any_public_key, parse_private_key, write_private_key
from keys.note import MAX_SIGNATURES, VerifierKey, key_hint, key_named_in, open_note, sign_note, signature_line

KEY, OTHER = PrivateKey(bytes(32)), PrivateKey(b"x" * 32)
VERIFIER = VerifierKey("log", KEY.public)
NOTE = sign_note("first\n\nsecond\n", name="log", key=KEY)
ENVELOPE = Envelope.sign("text/plain", b"hello", KEY)


def key_text(material):
    return f"log+{key_hint('log', material).hex()}+{to_base64(material)}"


def test_base64_has_one_spelling():
    for data in (b"", b"\xff", b"\xff\xfe", b"\xfb\xff\xfe", b"\xfb\xff\xfe\xff", b"abcde"):
        assert from_base64(to_base64(data)) == data
        assert from_either_base64(to_base64(data).replace("+", "-").replace("/", "_").rstrip("=")) == data
    for text in ("QR==", "QUJ=", "QUJDQR==", "QQ", "QQ==\n", "QU JDQUJD", "é"):
        with pytest.raises(FormatError):
            from_base64(text)


def test_bytes_cannot_move_between_a_signature_and_its_message():
    signature = KEY.sign(b"ab")
    ed25519.verify(b"ab", signature=signature, public=KEY.public)
    for message, given, public in (
        (b"b", signature + b"a", KEY.public),
        (b"ab", signature, KEY.public + b"\0"),
        (b"ab", signature, OTHER.public),
    ):
        with pytest.raises(SignatureError):
            ed25519.verify(message, signature=given, public=public)


@pytest.mark.parametrize(
    "change",
    [
        {"payloadType": 1},
        {"payload": None},
        {"payload": "?"},
        {"signatures": {"sig": ""}},
        {"signatures": []},
        {"signatures": ["sig"]},
        {"signatures": [{"sig": ""}] * 2},
    ],
)
def test_a_malformed_envelope_is_refused(change):
    assert Envelope.from_json(ENVELOPE.to_json()) == ENVELOPE
    for document in (ENVELOPE.to_json() | change, [change]):
        with pytest.raises(FormatError):
            Envelope.from_json(document)


def test_an_envelopes_signature_covers_its_type_and_payload():
    ENVELOPE.verify(KEY.public)
    for kind, payload in (("text/html", b"hello"), ("text/plain", b"hullo")):
        with pytest.raises(SignatureError):
            Envelope(kind, payload, ENVELOPE.signature).verify(KEY.public)


def test_a_key_in_text_must_have_the_right_name_hash_type_and_length():
    with_plus = VerifierKey("log", b"\xfb" * 32)
    assert "+" in str(with_plus).split("+", 2)[2] and VerifierKey.parse(str(with_plus)) == with_plus
    wrong = "log", str(VERIFIER).replace("log", "gol"), key_text(b"\2" + KEY.public), key_text(b"\1" + KEY.public[1:])
    for parse in (VerifierKey.parse, WitnessKey.parse):
        for text in wrong:
            with pytest.raises(FormatError):
                parse(text)
    with pytest.raises(FormatError):
        VerifierKey("two words", KEY.public)
    with pytest.raises(FormatError):
        ed25519.parse_public_key(to_base64(KEY.public[1:]))


def test_a_note_opens_only_if_every_line_of_its_key_verifies():
    strangers = signature_line("other\n", name="other", key=OTHER)
    assert open_note(NOTE + strangers * (MAX_SIGNATURES - 1), VERIFIER) == "first\n\nsecond\n"
    with pytest.raises(SignatureError):
        open_note(NOTE + signature_line("other\n", name="log", key=KEY), VERIFIER)
    with pytest.raises(UnknownKeyError):
        open_note(NOTE, VerifierKey("log", OTHER.public))
    assert key_named_in(NOTE, [VerifierKey("log", OTHER.public), VERIFIER]) == VERIFIER
    for malformed, complaint in (
        (NOTE + strangers * MAX_SIGNATURES, "more than 100"),
        (sign_note("a\tb\n", name="log", key=KEY), "control character"),
        (NOTE[:-1] + "x", "no signature lines"),
        (strangers, "no signature lines"),
        (NOTE + "junk\n", "line 2"),
    ):
        with pytest.raises(FormatError, match=complaint):
            open_note(malformed, VERIFIER)
        assert key_named_in(malformed, [VERIFIER]) is None


def test_a_key_file_is_private_and_is_never_replaced(tmp_path):
    file = tmp_path / "log.key"
    write_private_key(file, KEY)
    with pytest.raises(FileExistsError):
        write_private_key(file, OTHER)
    assert file.stat().st_mode & 0o777 == 0o600
    assert parse_private_key(file.read_text()).seed == KEY.seed
    assert parse_any_public_key(file.read_text()) == parse_any_public_key(to_base64(KEY.public) + "\n") == KEY.public


@pytest.mark.parametrize(
    ("parse", "label", "complaint"),
    [
        (parse_private_key, "CERTIFICATE", "not a PEM or OpenSSH private key"),
        (parse_private_key, "RSA PRIVATE KEY", "an RSA key"),
        (parse_private_key, "PUBLIC KEY", "is a public key"),
        (parse_private_key, "PRIVATE KEY", "is damaged"),
        (parse_any_public_key, "PUBLIC KEY", "not a readable public key"),
    ],
)
def test_a_pem_block_that_holds_no_usable_key(parse, label, complaint):
    with pytest.raises(FormatError, match=complaint) as caught:
        parse(f"-----BEGIN {label}-----\nAAAA\n-----END {label}-----\n")
    assert not isinstance(caught.value, PassphraseError)


def test_a_public_key_in_pem_or_openssh_form_must_be_ed25519():
    ours, other = Ed25519PublicKey.from_public_bytes(KEY.public), ec.generate_private_key(ec.SECP256R1()).public_key()
    for form in ((Encoding.OpenSSH, PublicFormat.OpenSSH), (Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)):
        assert parse_any_public_key(ours.public_bytes(*form).decode()) == KEY.public
        with pytest.raises(FormatError, match="make an Ed25519 key"):
            parse_any_public_key(other.public_bytes(*form).decode())


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS flushes with fcntl")
def test_a_key_file_is_whole_when_it_is_flushed_to_disk(tmp_path, monkeypatch):
    flushed = []
    monkeypatch.setattr("os.fsync", lambda _: flushed.append((tmp_path / "log.key").read_text()))
    write_private_key(tmp_path / "log.key", KEY)
    assert [parse_private_key(text).seed for text in flushed] == [KEY.seed]
