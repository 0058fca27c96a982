"""Keeps a long replay's rows in temporary files, so that its memory grows by only 16 bytes for each."""

import secrets
import struct
import weakref
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from tempfile import TemporaryFile
from typing import Any, Final, Generic, TypeVar

import msgspec
from msgspec.structs import astuple

from projections import rows as r
from projections.state import EventRef, Lookup, Rows, State

R = TypeVar("R", bound=msgspec.Struct)
V = TypeVar("V")

# A table of up to so many rows never touches the disk.
_HELD: Final = 25_000
_BUCKETS: Final = 1 << 14
# Four bytes of a key's hash, and its row's place in the order of first arrival.
_SLOT: Final = struct.Struct("4sI")


def spilling_state(log_key: str) -> State:
    state = State(log_key, Spilling(EventRef))
    state.manifests, state.runs = Spilling(r.ManifestRow), Spilling(r.RunRow)
    state.latest, state.cohorts = Spilling(r.HistoryRow), Spilling(r.CohortRow)
    state.awaiting = _Spilling(frozenset(), tuple, lambda *cohorts: frozenset(cohorts))
    return state


class _Spilling(Lookup[str, V]):
    """As a dict it holds only the values that were set last. Use `[key]`, which sees them all."""

    def __init__(self, default: V, take_apart: Callable[[Any], tuple[Any, ...]], build: Callable[..., V]) -> None:
        super().__init__(default)
        self._take_apart, self._build = take_apart, build
        self._file: _RowFile[V] | None = None

    def __missing__(self, key: str) -> V:
        return (self._file and self._file.find(key)[1]) or self.default

    def __setitem__(self, key: str, row: V) -> None:
        super().__setitem__(key, row)
        if len(self) > _HELD:
            self._spill()

    def _spill(self) -> "_RowFile[V]":
        self._file = self._file or _RowFile(self._build)
        self._file.add({key: self._take_apart(row) for key, row in self.items() if row})
        self.clear()
        return self._file


class Spilling(_Spilling[R | None]):
    """A table with one row for each key. `in_order` gives them all."""

    def __init__(self, shape: type[R]) -> None:
        super().__init__(None, astuple, shape)

    def in_order(self) -> Rows[Any]:
        return self._spill() if self._file else super().in_order()


class _RowFile(Generic[V]):
    """One line of JSON for each row, with its key. A newer row for a key takes the older one's place in the order."""

    def __init__(self, build: Callable[..., V]) -> None:
        self._build = build
        self._file = TemporaryFile(buffering=1024)  # noqa: SIM115 (closed with this object)
        weakref.finalize(self, self._file.close)
        self._offsets, self._end = array("Q"), 0
        self._buckets: defaultdict[int, bytearray] = defaultdict(bytearray)
        self._salt = secrets.token_hex(8)  # so that nobody can choose keys that all fall into one bucket

    def __len__(self) -> int:
        return len(self._offsets)

    def __getitem__(self, place: int) -> V:
        return self._read(place)[1]

    def __iter__(self) -> Iterator[V]:
        return map(self.__getitem__, range(len(self)))

    def find(self, key: str) -> tuple[int, V | None]:
        """A key's place and row. A key that is not here would get the next place."""
        bucket, mark = self._bucket_and_mark(key)
        start = -1
        while (start := bucket.find(mark, start + 1)) >= 0:
            if start % _SLOT.size == 0:
                place = _SLOT.unpack_from(bucket, start)[1]
                stored_key, row = self._read(place)
                if stored_key == key:  # marks are short, so two keys may share one
                    return place, row
        return len(self), None

    def add(self, rows: Mapping[str, tuple[Any, ...]]) -> None:
        known = [self.find(key) for key in rows]  # all reading comes first, so that writing is one long append
        self._file.seek(self._end)
        for (key, fields), (place, older) in zip(rows.items(), known, strict=True):
            if older:
                self._offsets[place] = self._end
            else:
                bucket, mark = self._bucket_and_mark(key)
                bucket += _SLOT.pack(mark, len(self))
                self._offsets.append(self._end)
            self._end += self._file.write(msgspec.json.encode((key, fields)) + b"\n")

    def _read(self, place: int) -> tuple[str, V]:
        self._file.seek(self._offsets[place])
        key, fields = msgspec.json.decode(self._file.readline())
        return key, self._build(*fields)

    def _bucket_and_mark(self, key: str) -> tuple[bytearray, bytes]:
        hashed = hash(self._salt + key)
        return self._buckets[hashed % _BUCKETS], hashed.to_bytes(8, "big", signed=True)[:4]
