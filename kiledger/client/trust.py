"""What a client remembers between runs: each address's log key, and the newest checkpoint seen there."""

import os
from hashlib import sha256
from pathlib import Path
from typing import Final

from keys.errors import FormatError
from keys.note import VerifierKey
from ledger.errors import Unreadable
from ledger.files.atomic import locked, write_atomically
from ledger.tlog.checkpoint import Checkpoint, open_checkpoint


def state_folder() -> Path:
    if chosen := os.environ.get("KILEDGER_STATE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "kiledger"


def file_name(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:24]


class Trust:
    def __init__(self, folder: Path, url: str) -> None:
        self.pin_file: Final = folder / "pins" / file_name(url)
        self._folder, self._url = folder, url

    def pinned(self) -> VerifierKey | None:
        try:
            return VerifierKey.parse(self.pin_file.read_text(encoding="utf-8", errors="replace").partition("\n")[0])
        except (FileNotFoundError, NotADirectoryError):
            return None
        except FormatError as cause:
            raise Unreadable("BAD_PIN", str(self.pin_file), str(cause)) from None

    def pin(self, key: VerifierKey) -> None:
        self.pin_file.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(self.pin_file, f"{key}\n{self._url}\n".encode())

    def newest(self, key: VerifierKey) -> Checkpoint | None:
        """From this address."""
        return _read(self._checkpoint_file(key), key)

    def newest_elsewhere(self, key: VerifierKey, up_to: int) -> Checkpoint | None:
        """From the same log at another address. This one may lag behind that, but never differ from it."""
        own = self._checkpoint_file(key)
        seen = (_read(file, key) for file in own.parent.glob("*.checkpoint") if file != own)
        return max((each for each in seen if each and each.size <= up_to), key=lambda each: each.size, default=None)

    def remember(self, key: VerifierKey, checkpoint: Checkpoint) -> None:
        file = self._checkpoint_file(key)
        file.parent.mkdir(parents=True, exist_ok=True)
        with locked(file.parent):
            known = _read(file, key)
            if known is None or known.size < checkpoint.size:
                write_atomically(file, checkpoint.text.encode())

    def _checkpoint_file(self, key: VerifierKey) -> Path:
        return self._folder / "logs" / file_name(str(key)) / f"{file_name(self._url)}.checkpoint"


def _read(file: Path, key: VerifierKey) -> Checkpoint | None:
    try:
        return open_checkpoint(file.read_bytes().decode(errors="replace"), key, str(file))
    except (FileNotFoundError, NotADirectoryError):
        return None
