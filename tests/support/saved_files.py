"""The ways in which people save a text, and signing offline with files so saved."""

import base64
import gzip
import json

import pytest
import zstandard
from cryptography.hazmat.primitives import serialization as s

from tests.support.commands import kiledger

SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-be"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "zstd": lambda text: zstandard.compress(text.encode("utf-8-sig")),
    "from a chat": lambda text: f"Here it is:\n\n```\n{text}\n```\n\nThanks!".encode(),
    "trailing spaces": lambda text: text.replace("\n", " \n").encode(),
}
each_way = pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)


def signed(tmp_path, run, *flags, key, **options):
    """The predicate of an attestation that is signed offline."""
    (tmp_path / "run").write_text(json.dumps([each.document for each in run]))
    done = kiledger("attest", tmp_path / "run", *flags, "--key", key, "--sign-only", "--origin", "a.example", **options)
    return done.err if done.code else json.loads(base64.b64decode(done.json["payload"]))["predicate"]


def private_text(key, form=s.PrivateFormat.PKCS8, passphrase=None):
    encryption = s.BestAvailableEncryption(passphrase) if passphrase else s.NoEncryption()
    return key.private_bytes(s.Encoding.PEM, form, encryption).decode()
