"""The C2SP tlog-witness protocol: what to send a witness, and what its answer means."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import Final

import msgspec

from keys.encoding import to_base64
from keys.errors import FormatError, SignatureError
from ledger.tlog.checkpoint import DECIMAL, Checkpoint
from ledger.witnesses.policy import Cosignature, Witness, all_cosignatures, cosignature_of

_MEANINGS: Final = {
    400: "calls the request malformed",
    403: "does not trust this log's key",
    404: "does not know this log's origin",
}


class HoldsSize(msgspec.Struct, frozen=True):
    """The witness last cosigned this size, and not the old size in the request."""

    size: int


class Objection(msgspec.Struct, frozen=True):
    """The witness holds a history that ours does not extend. It is unsigned, so it may be a lie."""

    why: str


class Failure(msgspec.Struct, frozen=True):
    """The witness gave no usable answer. That is no evidence against the log."""

    why: str


def request_body(old_size: int, proof: Sequence[bytes], checkpoint: Checkpoint) -> bytes:
    hashes = "".join(f"{to_base64(node)}\n" for node in proof)
    return f"old {old_size}\n{hashes}\n{checkpoint.text}".encode()


def read_answer(
    status: int, body: bytes, *, witness: Witness, old_size: int, checkpoint: Checkpoint, moment: datetime
) -> Cosignature | HoldsSize | Objection | Failure:
    text = body.decode(errors="replace")
    if status == 200:
        try:
            if not all_cosignatures(witness, note := checkpoint.text + text):
                return Failure("cosigned with another key")
            return cosignature_of(witness, note, moment) or Failure("dated its cosignature ahead of this node's clock")
        except (FormatError, SignatureError) as cause:
            return Failure(f"gave a cosignature that {cause}")
    if status == 409 and re.fullmatch(rf"{DECIMAL}\n", text) and int(text) != old_size:
        return HoldsSize(int(text))
    # Version 1.0.0 of the protocol answered 409 where equal sizes have different roots.
    if status == 422 or (status == 409 and old_size == checkpoint.size):
        return Objection(f"holds another history than this one at size {old_size}")
    return Failure(f"answered {status}" + (f": it {_MEANINGS[status]}" if status in _MEANINGS else ""))
