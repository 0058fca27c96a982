"""C2SP tlog-tiles, as they are published."""

import base64
import json

import pytest

from keys.ed25519 import PrivateKey
from keys.note import VerifierKey
from ledger.errors import Tampering
from ledger.tlog import merkle, publishing, tiles
from ledger.tlog.checkpoint import sign_checkpoint
from ledger.tlog.tiles import Tile
from tests.support.folders import files
from tests.support.shared import DATA, needs_data


class SmallLog:
    def __init__(self, origin="tiles.example", key=None):
        self.key = key or PrivateKey.generate()
        self.log_key = VerifierKey(origin, self.key.public)
        self.entries, self.frontier, self.tree = [], merkle.Frontier(), merkle.MemoryTree()

    def add(self, entries):
        for entry in entries:
            self.entries.append(entry)
            self.tree.add(self.frontier.append(merkle.leaf_hash(entry)))

    def tile(self, tile):
        if tile.level is None:
            return tiles.pack_bundle(self.entries[tile.positions.start : tile.positions.stop])
        return tiles.hash_tile(tile, self.tree.read)

    def publish(self, folder, fetch=None):
        checkpoint = sign_checkpoint(self.frontier.size, self.frontier.root(), origin=self.log_key.name, key=self.key)
        return publishing.publish(folder, checkpoint, self.log_key, fetch or self.tile)


@needs_data
def test_the_published_vector_is_reproduced_byte_for_byte(tmp_path):
    vector = json.loads((DATA / "vectors/tlog-tiles/log.json").read_bytes())
    log = SmallLog(
        vector["vkey"].split("+")[0], PrivateKey(base64.b64decode(vector["published_test_skey"].split("+", 4)[4])[1:])
    )
    for size in range(16):
        log.add(entry.encode() for entry in vector["entries"][max(0, size - 1) : size])
        log.publish(tmp_path)
        (tmp_path / f"checkpoint.{size}").write_bytes((tmp_path / "checkpoint").read_bytes())
    assert files(tmp_path) == files(DATA / "vectors/tlog-tiles/log")


def test_paths():
    for tile, path in (
        (Tile(0, 7), "tile/0/007"),
        (Tile(1, 1000, 1), "tile/1/x001/000.p/1"),
        (Tile(None, 1234067, 255), "tile/entries/x001/x234/067.p/255"),
    ):
        assert (tile.path, Tile.from_path(path)) == (path, tile)
    for wrong in (
        "0/7",
        "00/007",
        "64/000",
        "0/x000/007",
        "0/001/000",
        "0/000.p/0",
        "0/000.p/256",
        "0/000.p/300",
        "0/000.p/01",
        "data/000",
    ):
        assert Tile.from_path(f"tile/{wrong}") is None, wrong
    assert [tile.path for tile in tiles.tiles_of(256)] == ["tile/entries/000", "tile/0/000", "tile/1/000.p/1"]


@pytest.mark.slow
def test_full_tiles_upper_levels_and_x_segments(tmp_path):
    log, size = SmallLog(), 256_300
    log.add(b"%d" % number for number in range(size))
    log.publish(tmp_path)
    written = files(tmp_path)
    assert {
        "tile/0/999",
        "tile/0/x001/000",
        "tile/entries/x001/001.p/44",
        "tile/1/002",
        "tile/1/003.p/233",
        "tile/2/000.p/3",
    } <= set(written)
    assert len(written["tile/0/x001/000"]) == 8192
    read = tiles.tile_reader(size, lambda tile: written[tile.path])
    for index in (0, 65_536, 256_001, size - 1):
        proof = merkle.prove_inclusion(index, size, read)
        merkle.verify_inclusion(
            merkle.leaf_hash(b"%d" % index), proof, index=index, size=size, root=log.frontier.root()
        )
    log.add([b"one more"])
    assert log.publish(tmp_path) == 2


@pytest.mark.parametrize("path", ["tile/entries/001", "tile/0/001", "tile/0/002.p/88", "tile/1/000.p/2"])
def test_a_bad_tile_is_never_published_and_the_old_checkpoint_stays(tmp_path, path):
    log = SmallLog()
    log.add(b"%d" % number for number in range(10))
    log.publish(tmp_path)
    before = (tmp_path / "checkpoint").read_bytes()
    log.add(b"%d" % number for number in range(10, 600))
    with pytest.raises(Tampering, match="BAD_TILE"):
        log.publish(tmp_path, lambda tile: log.tile(tile)[:-1] + b"!" if tile.path == path else log.tile(tile))
    assert (tmp_path / "checkpoint").read_bytes() == before
    assert not (tmp_path / path).exists()
    log.publish(tmp_path)
    assert (tmp_path / path).read_bytes() == log.tile(Tile.from_path(path))


@pytest.mark.parametrize("path", ["tile/0/039.p/16", "tile/1/000.p/39"])
def test_a_tile_that_changes_after_its_check_is_not_published(tmp_path, path):
    log, asked = SmallLog(), set()
    log.add(b"%d" % number for number in range(10_000))

    def honest_once(tile):
        again = tile in asked and tile.path == path
        asked.add(tile)
        return bytes(len(log.tile(tile))) if again else log.tile(tile)

    log.publish(tmp_path, honest_once)
    assert (tmp_path / path).read_bytes() == log.tile(Tile.from_path(path))


def test_a_forked_log_is_not_published_over_the_real_one(tmp_path):
    real = SmallLog()
    forked = SmallLog(key=real.key)
    real.add([b"a", b"b"]), forked.add([b"a", b"c", b"d"])
    real.publish(tmp_path)
    with pytest.raises(Tampering, match="FORK"):
        forked.publish(tmp_path)
    real.add([b"d"])
    assert real.publish(tmp_path)
