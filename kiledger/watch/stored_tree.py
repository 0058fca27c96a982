"""Holds every tree hash and every tile that a server gives out to the reference copy's."""

from collections.abc import Iterator

from kiledger.client.client import LedgerClient
from kiledger.watch.mismatches import Mismatch
from kiledger.watch.reference import ReferenceCopy
from ledger.errors import Tampering, at_event
from ledger.limits import PAGE_ITEMS
from ledger.tlog import merkle, tiles


def hash_mismatches(client: LedgerClient, copy: ReferenceCopy) -> Iterator[Mismatch]:
    served = client.http.items("/v1/hashes", bytes)
    for start in range(0, copy.size, PAGE_ITEMS):
        with copy.reading() as reader:
            expected = reader.log.stored_hashes(start, min(start + PAGE_ITEMS, copy.size))
        for index, hashes in enumerate(expected, start):
            if next(served, None) != hashes:
                why = "the server holds a tree hash that the leaves do not give"
                yield Mismatch("STORED_HASH_WRONG", at_event(index), why)


def tile_mismatches(client: LedgerClient, copy: ReferenceCopy) -> Iterator[Mismatch]:
    for tile in tiles.tiles_of(copy.size):
        try:
            served = client.tile(tile)
        except Tampering as fault:
            yield Mismatch(fault.code, fault.where, fault.why)
            continue
        with copy.reading() as reader:
            expected = reader.log.tile(tile, copy.size)
        if served != expected:
            split = tiles.unpack_bundle if tile.level is None else merkle.split_hashes
            pairs = zip(tile.nodes, split(served), split(expected), strict=False)
            node = next((node for node, theirs, ours in pairs if theirs != ours), tile.nodes[-1])
            yield Mismatch("BAD_TILE", tile.path, f"differs from the log at event {merkle.last_leaf(node)}")
