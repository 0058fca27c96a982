"""`stateDigest`: one hash of the projected state, the same from any database and from an offline replay."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import astuple

from ledger.canonical import canonical_json, digest_of
from projections.rows import Row
from projections.rules.definition import Policy


class StateHasher:
    """Each table hashes its rows in log order, one canonical JSON array a line."""

    def __init__(self) -> None:
        self._tables = defaultdict[type[Row], "hashlib._Hash"](hashlib.sha256)

    def add(self, rows: Iterable[Row]) -> None:
        for row in rows:
            self._tables[type(row)].update(canonical_json(astuple(row)) + b"\n")

    def digest(self, size: int, policy: Policy) -> str:
        tables = {shape.TABLE: self._tables[shape].hexdigest() for shape in policy.state_rows}
        return digest_of({"size": size, "tables": tables})
