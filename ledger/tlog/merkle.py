"""The RFC 6962 Merkle tree, as plain functions over stored hashes.

A *node* is the root of a complete subtree: `(level, position)` covers the 2^level leaves from
`position << level`. Nodes never change. Appending a leaf completes its own node and, on average, one more;
those are stored with the leaf, so any proof is one read of O(log n) entries.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from hashlib import sha256
from typing import Final

HASH_BYTES: Final = 32
EMPTY_ROOT: Final = sha256(b"").digest()

Node = tuple[int, int]
Span = tuple[int, int]  # the leaves from start up to, not including, end
NodeReader = Callable[[Collection[Node]], Mapping[Node, bytes]]


class ProofError(ValueError):
    """A proof does not lead to the root it should."""


def leaf_hash(entry: bytes) -> bytes:
    return sha256(b"\x00" + entry).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\x01" + left + right).digest()


def split_hashes(packed: bytes) -> list[bytes]:
    return [packed[start : start + HASH_BYTES] for start in range(0, len(packed), HASH_BYTES)]


def last_leaf(node: Node) -> int:
    """The leaf whose arrival completed this node."""
    level, position = node
    return ((position + 1) << level) - 1


def nodes_covering(start: int, end: int) -> list[Node]:
    """The complete subtrees of a span of the tree, largest first."""
    nodes = []
    while start < end:
        level = (end - start).bit_length() - 1
        nodes.append((level, start >> level))
        start += 1 << level
    return nodes


def fold(hashes: Sequence[bytes]) -> bytes:
    """The root over complete subtrees given largest first."""
    if not hashes:
        return EMPTY_ROOT
    root = hashes[-1]
    for left in hashes[-2::-1]:
        root = node_hash(left, root)
    return root


class Frontier:
    """The right edge of the tree, which is all that appending needs."""

    def __init__(self, size: int = 0, hashes: Iterable[bytes] = ()) -> None:
        self.size = size
        self.hashes = list(hashes)

    def append(self, leaf: bytes) -> list[bytes]:
        """Add a leaf hash. Returns the nodes that it completes, from level 0 up."""
        completed = [leaf]
        position = self.size
        while position & 1:
            completed.append(node_hash(self.hashes.pop(), completed[-1]))
            position >>= 1
        self.hashes.append(completed[-1])
        self.size += 1
        return completed

    def root(self) -> bytes:
        return fold(self.hashes)

    def nodes(self) -> dict[Node, bytes]:
        return dict(zip(nodes_covering(0, self.size), self.hashes, strict=True))


def root_of(hashes: Iterable[bytes]) -> bytes:
    """The root over leaf hashes, or over the roots of subtrees of one size, of which only the last may be smaller."""
    tree = Frontier()
    for node in hashes:
        tree.append(node)
    return tree.root()


class MemoryTree:
    """A whole tree in memory, at 64 bytes a leaf."""

    def __init__(self, hashes: Iterable[bytes] = ()) -> None:
        self._levels: list[bytearray] = []
        frontier = Frontier()
        for node in hashes:
            self.add(frontier.append(node))

    def add(self, completed: Sequence[bytes]) -> None:
        """Keep what `Frontier.append` returned."""
        self._levels += [bytearray() for _ in completed[len(self._levels) :]]
        for level, node in zip(self._levels, completed, strict=False):
            level.extend(node)

    def read(self, nodes: Collection[Node]) -> dict[Node, bytes]:
        return {
            (level, position): bytes(self._levels[level][position * HASH_BYTES : (position + 1) * HASH_BYTES])
            for level, position in nodes
        }


def hash_spans(spans: Iterable[Span], read: NodeReader) -> list[bytes]:
    covers = [nodes_covering(start, end) for start, end in spans]
    stored = read({node for cover in covers for node in cover})
    return [fold([stored[node] for node in cover]) for cover in covers]


def inclusion_spans(index: int, size: int) -> list[Span]:
    """The siblings on the way from a leaf to the root, lowest first (RFC 6962 §2.1.1)."""
    spans = []
    for level in range((size - 1).bit_length()):
        start = ((index >> level) ^ 1) << level
        if start < size:
            end = start + (1 << level)
            spans.append((start, end if end < size else size))
    return spans


def consistency_spans(old_size: int, size: int) -> list[Span]:
    """RFC 6962 §2.1.2: the old tree's last node, unless it is the old root, then that node's path."""
    if old_size in (0, size):
        return []
    start = old_size & (old_size - 1)
    path = [span for span in inclusion_spans(old_size - 1, size) if not start <= span[0] < old_size]
    return [(start, old_size), *path] if start else path


def prove_inclusion(index: int, size: int, read: NodeReader) -> list[bytes]:
    """`hash_spans` of `inclusion_spans`, for one leaf. It is cheaper, as all siblings but one are stored nodes."""
    siblings = [(level, (index >> level) ^ 1) for level in range((size - 1).bit_length())]
    siblings = [(level, position) for level, position in siblings if position << level < size]
    ragged = next((node for node in siblings if (node[1] + 1) << node[0] > size), None)
    if ragged is None:
        stored = read(siblings)
        return [stored[node] for node in siblings]
    edge = nodes_covering(ragged[1] << ragged[0], size)
    stored = read([node for node in siblings if node is not ragged] + edge)
    return [fold([stored[part] for part in edge]) if node is ragged else stored[node] for node in siblings]


def prove_inclusions(indexes: Iterable[int], size: int, read: NodeReader) -> list[list[bytes]]:
    """Proofs for many leaves, with one read and each shared hash computed once."""
    paths = [inclusion_spans(index, size) for index in indexes]
    spans = list({span for path in paths for span in path})
    hashes = dict(zip(spans, hash_spans(spans, read), strict=True))
    return [[hashes[span] for span in path] for path in paths]


def prove_consistency(old_size: int, size: int, read: NodeReader) -> list[bytes]:
    return hash_spans(consistency_spans(old_size, size), read)


def verify_inclusion(leaf: bytes, proof: Sequence[bytes], *, index: int, size: int, root: bytes) -> None:
    if not 0 <= index < size:
        raise ProofError(f"index {index} is outside a tree of {size} leaves")
    spans = inclusion_spans(index, size)
    _check_lengths([leaf, *proof], len(spans) + 1)
    for (start, _), sibling in zip(spans, proof, strict=True):
        leaf = node_hash(sibling, leaf) if start < index else node_hash(leaf, sibling)
    if leaf != root:
        raise ProofError("the inclusion proof does not lead to the signed root")


def verify_consistency(proof: Sequence[bytes], *, old_size: int, old_root: bytes, size: int, root: bytes) -> None:
    if not 0 < old_size <= size:
        raise ProofError(f"no proof leads from {old_size} leaves to {size}")
    spans = consistency_spans(old_size, size)
    _check_lengths(proof, len(spans))
    steps = list(zip(spans, proof, strict=True))
    old = new = steps.pop(0)[1] if steps and old_size & (old_size - 1) else old_root
    for (start, _), sibling in steps:
        if start < old_size:
            old, new = node_hash(sibling, old), node_hash(sibling, new)
        else:
            new = node_hash(new, sibling)
    if old != old_root or new != root:
        raise ProofError(f"the tree of {size} leaves does not extend the tree of {old_size}")


def _check_lengths(hashes: Sequence[bytes], expected: int) -> None:
    if len(hashes) != expected:
        raise ProofError("the proof has the wrong number of hashes")
    if any(len(node) != HASH_BYTES for node in hashes):
        raise ProofError(f"a hash is not {HASH_BYTES} bytes long")
