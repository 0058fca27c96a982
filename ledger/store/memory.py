"""The checkpoint files of a data folder, which all processes of one node share.

`checkpoint` is only ever replaced by one that is proved to extend it. That proof needs the database, and saving must
not. So a process that lacks it saves beside the file, as `checkpoint.SIZE-ROOT`, until one that extends both is saved.
"""

from collections.abc import Callable, Container, Mapping
from pathlib import Path

from ledger.files.atomic import write_atomically
from ledger.tlog.checkpoint import Checkpoint


def saved_checkpoints(file: Path, open_checkpoint: Callable[[str, str], Checkpoint]) -> dict[Path, Checkpoint]:
    found = {}
    for path in (file, *file.parent.glob(f"{file.name}.[0-9]*-*")):
        try:
            found[path] = open_checkpoint(path.read_bytes().decode(errors="replace"), str(path))
        except FileNotFoundError:
            continue
    return found


def save_checkpoint(file: Path, newest: Checkpoint, saved: Mapping[Path, Checkpoint], extended: Container[str]) -> None:
    """Under the folder's lock. `extended` has the texts of those checkpoints that `newest` is proved to extend."""
    may_replace = file not in saved or saved[file].text in extended
    target = file if may_replace else file.with_name(f"{file.name}.{newest.size}-{newest.root.hex()[:16]}")
    write_atomically(target, newest.text.encode())
    for path, checkpoint in saved.items():
        if path not in (file, target) and checkpoint.text in extended:
            path.unlink(missing_ok=True)
