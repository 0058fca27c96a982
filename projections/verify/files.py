"""Reads a dossier, a certificate, a receipt or a checkpoint from a file. It verifies nothing.

Each kind has its own size limit, which is checked before the file is parsed.
"""

from typing import Any

import msgspec

from ledger.errors import Tampering, TooLarge, Unreadable, errors_within
from ledger.files.source import InputFile
from ledger.limits import (
    CERTIFICATE_BYTES,
    DOSSIER_BYTES,
    DOSSIER_BYTES_PER_VALUE,
    NOTE_BYTES,
    RECEIPT_BYTES,
    describe_bytes,
)
from ledger.strict_json import parse_json
from ledger.tlog.export import header_checkpoint
from ledger.tlog.receipt import Receipt, parse_proof
from projections.verify.certificate import Certificate, parse_certificate
from projections.verify.dossier_format import Dossier, parse_dossier


class BareProof(msgspec.Struct, frozen=True):
    """A C2SP tlog-proof alone. It lacks the leaf that its hashes start from, so only its checkpoint can be checked."""

    checkpoint: str


def read_proof(file: InputFile) -> Dossier | Certificate | Receipt | str:
    """A dossier, a certificate, a receipt (bare, or as the `--json` output that holds one), or a checkpoint's text."""
    proof = read_proof_as_given(file)
    return proof.checkpoint if isinstance(proof, BareProof) else proof


def read_proof_as_given(file: InputFile) -> Dossier | Certificate | Receipt | BareProof | str:
    """As `read_proof`, but a bare proof is not reduced to its checkpoint."""
    start = file.start()
    if not start.startswith(b"{"):
        text = file.text(NOTE_BYTES).strip() + "\n"
        if "\n\n— " not in text:
            raise Unreadable("WRONG_FORMAT", file.name, "is not a dossier, a certificate, a receipt or a checkpoint")
        return BareProof(parse_proof(text)[2]) if text.startswith("c2sp.org/tlog-proof") else text
    with errors_within(file.name):
        if is_export(file):
            return header_checkpoint(start.partition(b"\n")[0])
        document = parse_proof_json(file.read(DOSSIER_BYTES), "")
        if str(document.get("format")).startswith("kiledger-certificate/"):
            return parse_certificate(document)
        return parse_dossier(document) if "format" in document else _receipt(document.get("receipt", document))


def parse_proof_json(data: bytes, where: str) -> Any:
    """Parse a dossier, a certificate or a receipt, unless it is larger than one of its kind can be."""
    if len(data) > CERTIFICATE_BYTES:
        kind, limit = _kind_and_limit(data)
        if len(data) > limit:
            raise TooLarge("FILE_TOO_LARGE", where, f"holds more than {describe_bytes(limit)}, which no {kind} does")
        if kind == "dossier" and sum(map(data.count, b",[{")) * DOSSIER_BYTES_PER_VALUE > len(data):
            raise TooLarge("FILE_TOO_LARGE", where, "holds more JSON values than a dossier of its size does")
    return parse_json(data, where)


class _Labelled(msgspec.Struct):
    format: str | None = None


def _kind_and_limit(data: bytes) -> tuple[str, int]:
    """Only `format` is decoded, so the other members take no memory."""
    try:
        stated = msgspec.json.decode(data, type=_Labelled).format
    except (msgspec.DecodeError, ValueError, RecursionError):
        return "dossier", DOSSIER_BYTES  # perhaps one that was cut off, and the parser will say where
    if stated is None:
        return "receipt", RECEIPT_BYTES
    return (
        ("certificate", CERTIFICATE_BYTES) if stated.startswith("kiledger-certificate/") else ("dossier", DOSSIER_BYTES)
    )


def is_export(file: InputFile) -> bool:
    return b"kiledger-export/" in file.start().partition(b"\n")[0]


def _receipt(document: Any) -> Receipt:
    if not isinstance(document, dict) or not document.keys() & {"leaf", "proof"}:
        raise Unreadable("WRONG_FORMAT", "", "is neither a dossier nor a receipt")
    try:
        return msgspec.convert(document, Receipt)
    except msgspec.ValidationError as cause:
        raise Tampering("BAD_RECEIPT", "receipt", str(cause)) from None
