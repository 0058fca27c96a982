"""Published test vectors for the standards that the log speaks."""

import base64
import json
import struct

import pytest

from keys import dsse
from keys.ed25519 import PrivateKey
from keys.errors import FormatError, SignatureError
from keys.note import VerifierKey, open_note, sign_note
from ledger.canonical import canonical_json
from ledger.tlog import merkle
from ledger.tlog.checkpoint import open_checkpoint
from tests.support.shared import DATA, needs_data

pytestmark = needs_data
VECTORS = DATA / "vectors"


def load(name):
    return json.loads((VECTORS / name).read_bytes())


@pytest.mark.parametrize("name", ["arrays", "french", "structures", "unicode", "values", "weird"])
def test_canonical_json(name):
    assert canonical_json(load(f"jcs/input/{name}.json")) == (VECTORS / f"jcs/output/{name}.json").read_bytes()


def test_canonical_numbers_survive_a_second_pass():
    lines = (VECTORS / "jcs/es6-numbers-10k.txt").read_text().split()
    assert len(lines) == 10_000
    for bits, text in (line.split(",") for line in lines):
        assert canonical_json(struct.unpack(">d", bytes.fromhex(bits.zfill(16)))[0]).decode() == text
        assert canonical_json(json.loads(text)).decode() == text


def test_tree_nodes():
    vector, frontier, tree = load("rfc6962/tree.json"), merkle.Frontier(), merkle.MemoryTree()
    for leaf in vector["leaves"]:
        tree.add(frontier.append(merkle.leaf_hash(bytes.fromhex(leaf))))
    levels = enumerate(vector["node_hashes_by_level"])
    expected = {
        (level, position): bytes.fromhex(node) for level, nodes in levels for position, node in enumerate(nodes)
    }
    assert tree.read(expected) == expected
    assert frontier.root() == expected[3, 0]


def accepts(verify, *arguments, **options):
    try:
        verify(*arguments, **options)
    except merkle.ProofError:
        return False
    return True


def test_proofs():
    vectors, raw = load("rfc6962/proofs.json"), lambda text: base64.b64decode(text or "")
    assert len(vectors["inclusion"]) == len(vectors["consistency"]) == 98
    for case in vectors["inclusion"]:
        proof, tree = list(map(raw, case["proof"] or [])), {"size": case["treeSize"], "root": raw(case["root"])}
        assert (
            accepts(merkle.verify_inclusion, raw(case["leafHash"]), proof, index=case["leafIdx"], **tree)
            != case["wantErr"]
        ), case["file"]
    for case in vectors["consistency"]:
        old, new = (
            {"old_size": case["size1"], "old_root": raw(case["root1"])},
            {"size": case["size2"], "root": raw(case["root2"])},
        )
        assert (
            accepts(merkle.verify_consistency, list(map(raw, case["proof"] or [])), **old, **new) != case["wantErr"]
        ), case["file"]


def test_signed_notes():
    for case in load("signed-note/notes.json"):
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


def test_a_checkpoint_cosigned_by_witnesses_opens():
    vector = load("witnessed/rekor-v2.json")
    text = next(value for value in vector.values() if isinstance(value, str) and "\n\n— " in value)
    assert text.count("\n— ") == 4
    assert open_checkpoint(text, VerifierKey.parse(vector["log_vkey"])).size > 4_026_478


def test_dsse():
    vector = load("dsse/hello-world.json")
    envelope = dsse.Envelope.from_json(vector["envelope"])
    assert envelope.payload == vector["body"].encode()
    assert dsse.pre_authentication_encoding(envelope.payload_type, envelope.payload) == vector["pae"].encode()
