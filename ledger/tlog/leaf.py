"""The entry that the Merkle tree holds for an event. It remains when the event's payload is erased."""

import re
from datetime import datetime

import msgspec

from ledger.errors import Tampering

_RECORDED_AT = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", re.ASCII)


class Leaf(msgspec.Struct, rename="camel", frozen=True, gc=False):
    """The fields are in RFC 8785 order and hold only ASCII, so plain encoding is canonical."""

    event: str
    index: int
    recorded_at: str
    signature: bytes
    signer: str
    subject: str
    type: str


leaf_bytes = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Leaf).decode


def decode_leaf(data: bytes, where: str = "leaf") -> Leaf:
    try:
        leaf = _decode(data)
        datetime.fromisoformat(leaf.recorded_at)
    except (ValueError, RecursionError, msgspec.DecodeError) as cause:
        raise Tampering("MALFORMED_LEAF", where, f"the leaf cannot be read: {cause}") from None
    if leaf_bytes(leaf) != data or not _RECORDED_AT.fullmatch(leaf.recorded_at):
        raise Tampering("MALFORMED_LEAF", where, "the leaf is not in canonical form")
    return leaf
