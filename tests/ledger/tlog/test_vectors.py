"""Published test vectors for the standards that the log speaks."""

import base64

from keys.note import VerifierKey
from ledger.tlog import merkle
from ledger.tlog.checkpoint import open_checkpoint
from tests.support.shared import needs_data
from tests.support.vectors import load

pytestmark = needs_data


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


def test_a_checkpoint_cosigned_by_witnesses_opens():
    vector = load("witnessed/rekor-v2.json")
    text = next(value for value in vector.values() if isinstance(value, str) and "\n\n— " in value)
    assert text.count("\n— ") == 4
    assert open_checkpoint(text, VerifierKey.parse(vector["log_vkey"])).size > 4_026_478
