"""The tree as static files, for any web server or bucket."""

from collections.abc import Callable, Sequence
from pathlib import Path

from keys.note import VerifierKey
from ledger.files.atomic import locked, write_atomically
from ledger.tlog import tiles
from ledger.tlog.checkpoint import Checkpoint, open_under_any, require_extends


def publish(
    folder: Path,
    checkpoint: Checkpoint,
    log_key: VerifierKey,
    fetch: Callable[[tiles.Tile], bytes],
    progress: Callable[[int, int], None] = lambda done, total: None,
    previous_keys: Sequence[VerifierKey] = (),
) -> int:
    """Add the tiles that `folder` lacks, each checked first, and only then the checkpoint. Returns their number."""
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / "checkpoint"
    checked = tiles.verified_tiles(checkpoint.size, checkpoint.root, fetch)
    with locked(folder):
        published = 0
        if file.exists():
            before = open_under_any(file.read_bytes().decode(errors="replace"), [*previous_keys, log_key], str(file))
            require_extends(before, checkpoint, tiles.tile_reader(checkpoint.size, checked))
            published = before.size
        new = set(tiles.tiles_of(checkpoint.size, since=published))
        wanted = [tile for tile in tiles.tiles_of(checkpoint.size) if tile in new or not (folder / tile.path).exists()]
        for done, tile in enumerate(wanted, 1):
            (folder / tile.path).parent.mkdir(parents=True, exist_ok=True)
            write_atomically(folder / tile.path, checked(tile))
            progress(done, len(wanted))
        write_atomically(file, checkpoint.text.encode())
    return len(wanted)
