"""The trace that `init` or `restore` keeps in the data folder until it has finished.

A database commit and a key file cannot be made in one step. So keys wait in a hidden folder, where no node looks, and
move to their places once the database holds their log. The folder's name says which log that is.
"""

import shutil
from pathlib import Path
from typing import Final, Literal

from keys.ed25519 import PrivateKey
from keys.files import write_private_key
from keys.note import VerifierKey
from ledger.errors import Conflict
from ledger.files.atomic import sync
from projections.node.folder import DataFolder

_PREFIX: Final = ".unfinished-"


def any_unfinished(home: DataFolder) -> bool:
    return home.folder is not None and any(home.folder.glob(f"{_PREFIX}*"))


class Unfinished:
    def __init__(self, home: DataFolder, command: Literal["init", "restore"], log_key: VerifierKey) -> None:
        self._home, self._data = home, home.log_key_file.parent
        self._folder = self._data / f"{_PREFIX}{command}-{log_key.public.hex()}"

    def exists(self) -> bool:
        return self._folder.exists()

    def begin(self) -> None:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        sync(self._data)

    def hold(self, place: Path, key: PrivateKey) -> None:
        """Keep a key that `finish` will move to `place`."""
        held = self._folder / place.name
        held.unlink(missing_ok=True)  # an earlier attempt may have written half of it
        write_private_key(held, key)
        sync(self._folder)

    def finish(self) -> None:
        """Call with the data folder locked, and only when the database holds this log."""
        for place in (self._home.admin_key_file, self._home.log_key_file):
            held = self._folder / place.name
            if held.exists():
                if place.exists():
                    raise Conflict("ALREADY_INITIALISED", str(place), f"is in the way of {held}; move it elsewhere")
                held.rename(place)
        sync(self._data)
        # Any other is from an attempt that told nobody its key, and whose log nothing was ever appended to.
        for other in set(self._data.glob(f"{_PREFIX}*")) - {self._folder}:
            shutil.rmtree(other)
        self.discard()

    def discard(self) -> None:
        if self.exists():
            shutil.rmtree(self._folder)
