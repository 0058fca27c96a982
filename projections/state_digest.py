"""`stateDigest`: one hash of the projected state, the same from any database and from an offline replay."""

import hashlib
from collections.abc import Iterable

from msgspec.structs import astuple

from ledger.canonical import canonical_json, digest_of
from projections.rows import STATE_ROWS, Row


class StateHasher:
    """Each table hashes its rows in log order, one canonical JSON array a line."""

    def __init__(self) -> None:
        self._tables = {shape: hashlib.sha256() for shape in STATE_ROWS}

    def add(self, rows: Iterable[Row]) -> None:
        for row in rows:
            if table := self._tables.get(type(row)):
                table.update(canonical_json(astuple(row)) + b"\n")

    def digest(self, size: int) -> str:
        tables = {shape.TABLE: table.hexdigest() for shape, table in self._tables.items()}
        return digest_of({"size": size, "tables": tables})
