"""C2SP tlog-tiles: the tree and its entries as immutable files of up to 256 items."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache, lru_cache
from typing import Final, Self

import msgspec

from ledger.errors import Tampering
from ledger.tlog import merkle

HEIGHT: Final = 8
WIDTH: Final = 1 << HEIGHT
_PATH = re.compile(r"tile/(entries|[0-9]{1,2})/((?:x[0-9]{3}/){0,5}[0-9]{3})(?:\.p/([0-9]{1,3}))?")


class Tile(msgspec.Struct, frozen=True):
    """A tile of hashes, or with `level` None a bundle of entries."""

    level: int | None
    number: int
    width: int = WIDTH

    @classmethod
    def from_path(cls, path: str) -> Self | None:
        parts = _PATH.fullmatch(path)
        if parts is None:
            return None
        level = None if parts[1] == "entries" else int(parts[1])
        tile = cls(level, int(re.sub("[x/]", "", parts[2])), int(parts[3] or WIDTH))
        return tile if tile.path == path and 0 < tile.width <= WIDTH and (level or 0) < 64 else None

    @property
    def path(self) -> str:
        *upper, last = (group.zfill(3) for group in f"{self.number:,}".split(","))
        number = "".join(f"x{group}/" for group in upper) + last
        partial = f".p/{self.width}" if self.width < WIDTH else ""
        return f"tile/{'entries' if self.level is None else self.level}/{number}{partial}"

    @property
    def positions(self) -> range:
        return range(self.number * WIDTH, self.number * WIDTH + self.width)

    @property
    def nodes(self) -> list[merkle.Node]:
        return [(HEIGHT * (self.level or 0), position) for position in self.positions]

    def exists_at(self, size: int) -> bool:
        return self.positions.stop <= size >> (HEIGHT * (self.level or 0))


def tiles_of(size: int, since: int = 0) -> Iterator[Tile]:
    """The tiles and bundles that the tree gained as it grew from `since` leaves to `size`."""
    for level in (None, *range((size.bit_length() + HEIGHT - 1) // HEIGHT)):
        shift = HEIGHT * (level or 0)
        count, before = size >> shift, since >> shift
        if count > before:
            for number in range(before // WIDTH, (count + WIDTH - 1) // WIDTH):
                yield Tile(level, number, min(WIDTH, count - number * WIDTH))


def hash_tile(tile: Tile, read: merkle.NodeReader) -> bytes:
    nodes = tile.nodes
    stored = read(nodes)
    return b"".join(stored[node] for node in nodes)


def pack_bundle(entries: Iterable[bytes]) -> bytes:
    return b"".join(len(entry).to_bytes(2) + entry for entry in entries)


def unpack_bundle(bundle: bytes) -> list[bytes]:
    entries, offset = [], 0
    while offset < len(bundle):
        end = offset + 2 + int.from_bytes(bundle[offset : offset + 2])
        entries.append(bundle[offset + 2 : end])
        offset = end
    return entries


def tile_reader(size: int, fetch: Callable[[Tile], bytes]) -> merkle.NodeReader:
    """Read nodes out of the tiles of a tree. Nothing is verified: a proof built from them does that."""
    fetched: dict[Tile, list[bytes]] = {}

    def node(level: int, position: int) -> bytes:
        tile_level, rise = divmod(level, HEIGHT)
        number, offset = divmod(position << rise, WIDTH)
        tile = Tile(tile_level, number, min(WIDTH, (size >> (HEIGHT * tile_level)) - number * WIDTH))
        if tile not in fetched:
            data = fetch(tile)
            if len(data) != tile.width * merkle.HASH_BYTES:
                raise Tampering("BAD_TILE", tile.path, f"has {len(data)} bytes, not {tile.width} hashes")
            fetched[tile] = merkle.split_hashes(data)
        return merkle.root_of(fetched[tile][offset : offset + (1 << rise)])

    def read(nodes: Collection[merkle.Node]) -> dict[merkle.Node, bytes]:
        return {wanted: node(*wanted) for wanted in nodes}

    return read


def verified_tiles(size: int, root: bytes, fetch: Callable[[Tile], bytes]) -> Callable[[Tile], bytes]:
    """Wrap `fetch` so that each tile of this tree is checked, through the tiles above it, against the root."""
    # The partial tiles are the right edge of the tree, and together give its root. They are never fetched again,
    # since a second copy could differ from the one checked.
    edge = cache(fetch)
    if merkle.hash_spans([(0, size)], tile_reader(size, edge)) != [root]:
        raise Tampering("BAD_TILE", "the partial tiles", f"do not give the root signed at size {size}")

    @lru_cache(maxsize=32)
    def checked(tile: Tile) -> bytes:
        if tile.level is not None and tile.width < WIDTH:
            return edge(tile)
        data = fetch(tile)
        if tile.level is None:
            entries = unpack_bundle(data)
            hashes = b"".join(map(merkle.leaf_hash, entries))
            fits = pack_bundle(entries) == data and hashes == checked(Tile(0, tile.number, tile.width))
        else:
            node = (HEIGHT * (tile.level + 1), tile.number)
            above = tile_reader(size, checked)([node])[node]
            fits = len(data) == WIDTH * merkle.HASH_BYTES and merkle.root_of(merkle.split_hashes(data)) == above
        if not fits:
            raise Tampering("BAD_TILE", tile.path, f"does not fit the root signed at size {size}")
        return data

    return checked
