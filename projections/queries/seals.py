"""The seals that a node keeps, their auditors' signatures, and certificates under them."""

from collections import defaultdict
from collections.abc import Sequence

import sqlalchemy as sa

from keys.note import VerifierKey
from ledger.errors import NotFound
from ledger.store.sql import Query, Session, among
from projections import views
from projections.queries.reader import LedgerReader, cursor_numbers, paged
from projections.queries.results import Outline, prove_result
from projections.store import tables as t
from projections.verify.certificate import CERTIFICATE_FORMAT, Certificate

_s, _a = t.seals.c, t.seal_signatures.c
_UNDER_KEY = _s.log_key == sa.bindparam("log_key")
_NEWEST = Query(sa.select(sa.func.max(_s.size)).where(_UNDER_KEY, _s.size <= t.SIZE))
_NOTES = Query(
    sa.select(_s.size, _s.note, _a.auditor, _a.line)
    .outerjoin_from(t.seals, t.seal_signatures, _a.size == _s.size)
    .where(_UNDER_KEY, among(_s.size, "sizes"))
)


def seal_page(reader: LedgerReader, limit: int, cursor: str | None) -> views.Page[views.SealView]:
    """Newest first. The cursor is a log size."""
    newest = cursor_numbers(cursor, 1)[0] if cursor else reader.size
    query = (
        sa.select(_s.size)
        .where(_in_force(reader), _s.size <= min(newest, reader.size))
        .order_by(_s.size.desc())
        .limit(limit + 1)
    )
    return paged([size for (size,) in reader.select(query)], limit, lambda sizes: seals_at(reader, sizes))


def latest_seals(reader: LedgerReader) -> list[views.SealView]:
    """The newest seal, and the newest that each auditor has signed."""
    signed = reader.select(sa.select(sa.func.max(_a.size)).where(_is_served(reader)).group_by(_a.auditor))
    sizes = {newest_size(reader), *(size for (size,) in signed)}
    return seals_at(reader, sorted(filter(None, sizes), reverse=True))


def newest_size(reader: LedgerReader) -> int | None:
    size: int | None = reader.session.rows(_NEWEST, log_key=str(reader.log_key), size=reader.size)[0][0]
    return size


def newest_audited_size(reader: LedgerReader) -> int | None:
    size: int | None = reader.select(sa.select(sa.func.max(_a.size)).where(_is_served(reader)))[0][0]
    return size


def last_made_at(reader: LedgerReader) -> float | None:
    """When the newest seal was made, in POSIX seconds."""
    return next(
        (
            time
            for (time,) in reader.select(
                sa.select(_s.made_at).where(_in_force(reader)).order_by(_s.size.desc()).limit(1)
            )
        ),
        None,
    )


def seals_at(reader: LedgerReader, sizes: Sequence[int]) -> list[views.SealView]:
    """Those of the sizes that have one."""
    notes, lines = {}, defaultdict[int, dict[str, str]](dict)
    for size, note, auditor, line in reader.session.rows(_NOTES, log_key=str(reader.log_key), sizes=list(sizes)):
        notes[size] = note
        if auditor:
            lines[size][auditor] = line
    return [
        views.SealView(
            size, notes[size] + "".join(line for _, line in sorted(lines[size].items())), sorted(lines[size])
        )
        for size in sizes
        if size in notes
    ]


def certificate(reader: LedgerReader, name: str, size: int | None) -> Certificate:
    """Under the seal of that size, or else the newest."""
    run = reader.run(name)
    found = seals_at(reader, [min(size or newest_size(reader) or 0, reader.size + 1)])
    if not found:
        which = f"a seal of size {size}" if size else "any seal yet"
        raise NotFound("NOT_SEALED", name, f"is not under {which}; the operator can make one with `kiledger seal`")
    if found[0].size <= run.log_index:
        why = f"was ingested after the seal of size {found[0].size}; wait for a later one, and for its auditors"
        raise NotFound("NOT_SEALED", name, why)
    (seal,) = found

    def outline() -> Outline:
        return Outline(reader.session.select(sa.select(_s.groups).where(_in_force(reader), _s.size == seal.size))[0][0])

    known = reader.rank_cache.recall(("outline", seal.size, reader.head.rebuilds), outline)
    return Certificate(CERTIFICATE_FORMAT, seal.seal, *prove_result(reader.at(seal.size), run, known))


def keep_seal(session: Session, log_key: VerifierKey, size: int, note: str, groups: bytes, made_at: float) -> None:
    values = {"log_key": str(log_key), "size": size, "note": note, "groups": groups, "made_at": made_at}
    session.execute(session.insert_into(t.seals).values(values).on_conflict_do_nothing())


def keep_signature(session: Session, size: int, auditor: str, line: str) -> None:
    values = {"size": size, "auditor": auditor, "line": line}
    session.execute(session.insert_into(t.seal_signatures).values(values).on_conflict_do_nothing())


def _in_force(reader: LedgerReader) -> sa.ColumnElement[bool]:
    return _s.log_key == str(reader.log_key)


def _is_served(reader: LedgerReader) -> sa.ColumnElement[bool]:
    """Of an auditor's signature. It covers only the text, so it holds again once a new key has sealed that size."""
    return sa.exists().where(_in_force(reader), _s.size == _a.size)
