"""Every event's leaf fields by id, in about 110 bytes each. A dict of objects would need four times that."""

import secrets
import struct
from collections import defaultdict
from typing import Final

from ledger.events.predicates import PREDICATES
from projections.state import EventRef

_RECORD: Final = struct.Struct("<32sQB32s32s")  # id, index, type, subject, signer
_TYPES: Final = list(PREDICATES)
_TYPE_CODES: Final = {name: code for code, name in enumerate(_TYPES)}
_BUCKETS: Final = 1 << 16


class PackedEventIndex:
    def __init__(self) -> None:
        self._buckets: defaultdict[int, bytearray] = defaultdict(bytearray)
        self._salt = secrets.token_hex(8)  # so that nobody can grind ids into one bucket

    def __getitem__(self, event_id: str) -> EventRef | None:
        bucket, wanted = self._bucket(event_id), _raw(event_id)
        offset = bucket.find(wanted)
        while offset > 0 and offset % _RECORD.size:  # the same bytes as some event's subject or signer
            offset = bucket.find(wanted, offset + 1)
        if offset < 0:
            return None
        _, index, code, subject, signer = _RECORD.unpack_from(bucket, offset)
        return EventRef(index, _TYPES[code], "sha256:" + subject.hex(), "sha256:" + signer.hex())

    def __setitem__(self, event_id: str, ref: EventRef) -> None:
        record = _RECORD.pack(_raw(event_id), ref.index, _TYPE_CODES[ref.type], _raw(ref.subject), _raw(ref.signer))
        self._bucket(event_id).extend(record)

    def _bucket(self, event_id: str) -> bytearray:
        return self._buckets[hash(self._salt + event_id) % _BUCKETS]


def _raw(digest: str) -> bytes:
    return bytes.fromhex(digest[len("sha256:") :])
