"""The seals that a node keeps, their auditors' signatures, and certificates under them."""

from collections import defaultdict
from collections.abc import Sequence

import sqlalchemy as sa

from ledger.errors import NotFound
from ledger.store.sql import Query, Session, among
from projections import views
from projections.queries.reader import LedgerReader, cursor_numbers, paged
from projections.queries.results import Outline, prove_result
from projections.store import tables as t
from projections.verify.certificate import CERTIFICATE_FORMAT, Certificate

_s, _a = t.seals.c, t.seal_signatures.c
_NEWEST = Query(sa.select(sa.func.max(_s.size)).where(_s.size <= t.SIZE))
_NOTES = Query(
    sa.select(_s.size, _s.note, _a.auditor, _a.line)
    .outerjoin_from(t.seals, t.seal_signatures, _a.size == _s.size)
    .where(among(_s.size, "sizes"))
)


def seal_page(reader: LedgerReader, limit: int, cursor: str | None) -> views.Page[views.SealView]:
    """Newest first. The cursor is a log size."""
    newest = cursor_numbers(cursor, 1)[0] if cursor else reader.size
    query = sa.select(_s.size).where(_s.size <= min(newest, reader.size)).order_by(_s.size.desc()).limit(limit + 1)
    return paged([size for (size,) in reader.select(query)], limit, lambda sizes: seals_at(reader.session, sizes))


def latest_seals(reader: LedgerReader) -> list[views.SealView]:
    """The newest seal, and the newest that each auditor has signed."""
    signed = reader.select(sa.select(sa.func.max(_a.size)).group_by(_a.auditor))
    sizes = {newest_size(reader), *(size for (size,) in signed)}
    return seals_at(reader.session, sorted(filter(None, sizes), reverse=True))


def newest_size(reader: LedgerReader) -> int | None:
    size: int | None = reader.session.rows(_NEWEST, size=reader.size)[0][0]
    return size


def newest_audited_size(reader: LedgerReader) -> int | None:
    size: int | None = reader.select(sa.select(sa.func.max(_a.size)))[0][0]
    return size


def last_made_at(session: Session) -> float | None:
    """When the newest seal was made, in POSIX seconds."""
    return next((time for (time,) in session.select(sa.select(_s.made_at).order_by(_s.size.desc()).limit(1))), None)


def seals_at(session: Session, sizes: Sequence[int]) -> list[views.SealView]:
    """Those of the sizes that have one."""
    notes, lines = {}, defaultdict[int, dict[str, str]](dict)
    for size, note, auditor, line in session.rows(_NOTES, sizes=list(sizes)):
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
    found = seals_at(reader.session, [min(size or newest_size(reader) or 0, reader.size + 1)])
    if not found or found[0].size <= run.log_index:
        which = f"a seal of size {size}" if size else "any seal yet"
        raise NotFound(
            "NOT_SEALED", name, f"is not under {which}; a node seals within a minute, `kiledger seal` at once"
        )
    (seal,) = found

    def outline() -> Outline:
        return Outline(reader.session.select(sa.select(_s.groups).where(_s.size == seal.size))[0][0])

    known = reader.rank_cache.recall(("outline", seal.size, reader.head.rebuilds), outline)
    return Certificate(CERTIFICATE_FORMAT, seal.seal, *prove_result(reader.at(seal.size), run, known))


def keep_seal(session: Session, size: int, note: str, groups: bytes, made_at: float) -> None:
    values = {"size": size, "note": note, "groups": groups, "made_at": made_at}
    session.execute(session.insert_into(t.seals).values(values).on_conflict_do_nothing())


def keep_signature(session: Session, size: int, auditor: str, line: str) -> None:
    values = {"size": size, "auditor": auditor, "line": line}
    session.execute(session.insert_into(t.seal_signatures).values(values).on_conflict_do_nothing())
