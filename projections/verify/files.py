"""Reading dossiers, receipts and checkpoints from files, for the checks that take them parsed."""

from typing import Any

import msgspec

from keys.note import VerifierKey
from ledger.errors import Tampering, Unreadable, errors_within
from ledger.files.source import InputFile
from ledger.limits import DOSSIER_BYTES
from ledger.strict_json import parse_json
from ledger.tlog.checkpoint import open_checkpoint
from ledger.tlog.export import EXPORT_FORMAT, header_checkpoint
from ledger.tlog.leaf import decode_leaf
from ledger.tlog.receipt import Receipt, parse_proof, require_included, verify_receipt
from projections.verify.dossier import Dossier, open_cover, parse_dossier
from projections.verify.earlier import EarlierProof


class BareProof(msgspec.Struct, frozen=True):
    """A C2SP tlog-proof alone. It lacks the leaf that its hashes start from, so only its checkpoint can be checked."""

    checkpoint: str


def read_proof(file: InputFile) -> Dossier | Receipt | str:
    """A dossier, a receipt (bare, or as the `--json` output that holds one), or a checkpoint's text."""
    proof = read_proof_as_given(file)
    return proof.checkpoint if isinstance(proof, BareProof) else proof


def read_proof_as_given(file: InputFile) -> Dossier | Receipt | BareProof | str:
    """As `read_proof`, but a bare proof is not reduced to its checkpoint."""
    start = file.start()
    if not start.startswith(b"{"):
        text = file.text().strip() + "\n"
        if "\n\n— " not in text:
            raise Unreadable("WRONG_FORMAT", file.name, "is not a dossier, a receipt or a checkpoint")
        return BareProof(parse_proof(text)[2]) if text.startswith("c2sp.org/tlog-proof") else text
    with errors_within(file.name):
        if EXPORT_FORMAT.encode() in (header := start.partition(b"\n")[0]):
            return header_checkpoint(header)
        document = parse_json(file.read(DOSSIER_BYTES), "")
        return parse_dossier(document) if "format" in document else _receipt(document.get("receipt", document))


def read_earlier(file: InputFile, log_key: VerifierKey) -> EarlierProof:
    proof = read_proof(file)
    try:
        if isinstance(proof, str):
            return EarlierProof(file.name, open_checkpoint(proof, log_key))
        if isinstance(proof, Receipt):
            return EarlierProof(file.name, verify_receipt(proof, log_key)[1], {proof.index: proof.leaf})
        cover, checkpoint = open_cover(proof, log_key)
        leaves = {}
        for entry in proof.events:
            index = decode_leaf(entry.leaf).index
            require_included(entry.leaf, index, entry.proof, checkpoint)
            leaves[index] = entry.leaf
        return EarlierProof(file.name, checkpoint, leaves, cover)
    except Tampering as fault:
        raise fault.within(file.name) from None


def _receipt(document: Any) -> Receipt:
    if not isinstance(document, dict) or not document.keys() & {"leaf", "proof"}:
        raise Unreadable("WRONG_FORMAT", "", "is neither a dossier nor a receipt")
    try:
        return msgspec.convert(document, Receipt)
    except msgspec.ValidationError as cause:
        raise Tampering("BAD_RECEIPT", "receipt", str(cause)) from None
