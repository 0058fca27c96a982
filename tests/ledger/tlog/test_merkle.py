import pytest

from ledger.tlog import merkle
from ledger.tlog.receipt import format_proof, format_proofs

LEAVES = [merkle.leaf_hash(bytes([number])) for number in range(40)]


def reference_root(leaves):
    """RFC 6962's recursive definition."""
    if len(leaves) == 1:
        return leaves[0]
    split = 1 << (len(leaves) - 1).bit_length() - 1
    return merkle.node_hash(reference_root(leaves[:split]), reference_root(leaves[split:]))


def damaged(proof):
    yield [*proof, LEAVES[0]]
    for place, node in enumerate(proof):
        yield [*proof[:place], bytes([node[0] ^ 1]) + node[1:], *proof[place + 1 :]]
        yield [*proof[:place], *proof[place + 1 :]]


def test_every_proof_in_every_small_tree_holds_and_no_damaged_one_does():
    frontier, tree, roots = merkle.Frontier(), merkle.MemoryTree(), {}
    for size, leaf in enumerate(LEAVES, 1):
        tree.add(frontier.append(leaf))
        root = roots[size] = frontier.root()
        assert root == reference_root(LEAVES[:size])
        for index, proof in enumerate(merkle.prove_inclusions(range(size), size, tree.read)):
            assert proof == merkle.prove_inclusion(index, size, tree.read)
            merkle.verify_inclusion(LEAVES[index], proof, index=index, size=size, root=root)
            for wrong in damaged(proof):
                with pytest.raises(merkle.ProofError):
                    merkle.verify_inclusion(LEAVES[index], wrong, index=index, size=size, root=root)
        for old_size, old_root in roots.items():
            proof = merkle.prove_consistency(old_size, size, tree.read)
            merkle.verify_consistency(proof, old_size=old_size, old_root=old_root, size=size, root=root)
            for wrong in damaged(proof):
                with pytest.raises(merkle.ProofError):
                    merkle.verify_consistency(wrong, old_size=old_size, old_root=old_root, size=size, root=root)


def test_proofs_made_together_equal_proofs_made_one_by_one():
    frontier, tree = merkle.Frontier(), merkle.MemoryTree()
    for size, leaf in enumerate(LEAVES, 1):
        tree.add(frontier.append(leaf))
        plain = [
            format_proof(index, proof, "note")
            for index, proof in enumerate(merkle.prove_inclusions(range(size), size, tree.read))
        ]
        for start in range(size + 1):
            assert format_proofs(range(start, size), size, tree.read, "note") == plain[start:]
