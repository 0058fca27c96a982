"""Receipts: offline proof that an event is in the log, in the C2SP tlog-proof format."""

import re
from collections.abc import Sequence
from functools import lru_cache

import msgspec

from keys.encoding import from_base64, to_base64
from keys.errors import FormatError
from keys.note import VerifierKey
from ledger.errors import Tampering, at_event
from ledger.limits import PROOF_HASHES
from ledger.tlog import merkle
from ledger.tlog.checkpoint import DECIMAL, Checkpoint, open_checkpoint
from ledger.tlog.leaf import Leaf, decode_leaf

_HEADER = "c2sp.org/tlog-proof@v1"
_PROOF = re.compile(
    rf"{re.escape(_HEADER)}\n(?:extra [^\n]*\n)?index {DECIMAL}\n((?:[^\n]+\n){{0,{PROOF_HASHES}}})\n(.*)", re.DOTALL
)
# Receipts of one batch share most of their lines.
_decode_hash = lru_cache(maxsize=256)(from_base64)


class Receipt(msgspec.Struct, frozen=True, gc=False):
    event: str
    index: int
    leaf: bytes
    proof: str


def format_proof(index: int, hashes: Sequence[bytes], checkpoint: str) -> str:
    lines = "".join([to_base64(node) + "\n" for node in hashes])
    return f"{_HEADER}\nindex {index}\n{lines}\n{checkpoint}"


def format_proofs(indexes: range, size: int, read: merkle.NodeReader, checkpoint: str) -> list[str]:
    paths = merkle.prove_inclusions(indexes, size, read)
    return [format_proof(index, path, checkpoint) for index, path in zip(indexes, paths, strict=True)]


def parse_proof(text: str) -> tuple[int, list[bytes], str]:
    """The index, the inclusion hashes and the checkpoint, none of them checked yet."""
    parts = _PROOF.fullmatch(text)
    try:
        if parts is None:
            raise FormatError(f"is not in the format {_HEADER}")
        return int(parts[1]), list(map(_decode_hash, parts[2].split("\n")[:-1])), parts[3]
    except FormatError as cause:
        raise Tampering("BAD_PROOF", "proof", str(cause)) from None


def require_included(leaf: bytes, index: int, proof: Sequence[bytes], checkpoint: Checkpoint) -> None:
    try:
        merkle.verify_inclusion(merkle.leaf_hash(leaf), proof, index=index, size=checkpoint.size, root=checkpoint.root)
    except merkle.ProofError as cause:
        raise Tampering("BAD_PROOF", at_event(index), str(cause)) from None


def verify_receipt(receipt: Receipt, log_key: VerifierKey, known: Checkpoint | None = None) -> tuple[Leaf, Checkpoint]:
    """Check a receipt. `known` spares a second signature check where receipts share a checkpoint."""
    index, hashes, text = parse_proof(receipt.proof)
    checkpoint = known if known and known.text == text else open_checkpoint(text, log_key)
    require_included(receipt.leaf, index, hashes, checkpoint)
    leaf = decode_leaf(receipt.leaf, at_event(index))
    if (receipt.event, receipt.index, index) != (leaf.event, leaf.index, leaf.index):
        raise Tampering("BAD_RECEIPT", at_event(index), "the receipt names another event or index than its leaf")
    return leaf, checkpoint
