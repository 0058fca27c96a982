"""The newest checkpoint that met the witnesses' quorum."""

import msgspec
import sqlalchemy as sa

from keys.note import VerifierKey, key_named_in
from ledger.errors import NotFound
from ledger.store.schema import witnessed
from ledger.store.sql import Session

_w = witnessed.c


class WitnessedHead(msgspec.Struct, frozen=True):
    size: int
    # POSIX seconds.
    cosigned_at: int
    # With the cosignatures.
    checkpoint: str


def witnessed_head(session: Session) -> WitnessedHead | None:
    rows = session.select(sa.select(_w.size, _w.cosigned_at, _w.checkpoint).where(_w.id == 1))
    return WitnessedHead(*rows[0]) if rows else None


def head_covering(session: Session, size: int, log_key: VerifierKey) -> WitnessedHead:
    head = witnessed_head(session)
    if head is None or not key_named_in(head.checkpoint, [log_key]):
        raise NotFound(
            "NOT_WITNESSED", "this log", "has no checkpoint under its present key that a quorum of witnesses cosigned"
        )
    if head.size < size:
        raise NotFound("NOT_WITNESSED", "this log", f"is witnessed up to size {head.size}, not {size}; try again soon")
    return head


def keep_witnessed(session: Session, head: WitnessedHead) -> None:
    """Unless another node has kept a larger one."""
    values = msgspec.structs.asdict(head)
    insert = session.insert_into(witnessed).values(id=1, **values)
    session.execute(insert.on_conflict_do_update(index_elements=["id"], set_=values, where=_w.size <= head.size))
