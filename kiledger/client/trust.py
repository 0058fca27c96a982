"""What a client remembers between runs: each address's log key, and the newest checkpoint seen there."""

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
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


@contextmanager
def warn_if_unsaved() -> Iterator[None]:
    try:
        yield
    except OSError as cause:
        warnings.warn(f"cannot remember this ledger for next time ({cause}); set KILEDGER_STATE", stacklevel=1)


class Trust:
    """The files in a state folder, as seen from one address."""

    def __init__(self, folder: Path, url: str) -> None:
        self.pin_file: Final = folder / "pins" / file_name(url)
        self._folder, self._url = folder, url

    def pinned(self) -> VerifierKey | None:
        try:
            return VerifierKey.parse(self.pin_file.read_text(encoding="utf-8", errors="replace").partition("\n")[0])
        except (FileNotFoundError, NotADirectoryError):
            return None
        except FormatError as cause:
            raise Unreadable("BAD_PIN", str(self.pin_file), f"{cause}; give the key as --log-key to pin it") from None

    def pin(self, key: VerifierKey) -> None:
        self.pin_file.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(self.pin_file, f"{key}\n{self._url}\n".encode())

    def keys_before(self, key: VerifierKey) -> list[VerifierKey]:
        """The keys that this one replaced, according to a server."""
        with suppress(FileNotFoundError, NotADirectoryError, FormatError):
            return list(map(VerifierKey.parse, self._previous_keys_file(key).read_text(encoding="utf-8").split()))
        return []

    def keep_keys_before(self, key: VerifierKey, earlier: Sequence[VerifierKey]) -> None:
        self._previous_keys_file(key).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(self._previous_keys_file(key), "".join(f"{each}\n" for each in earlier).encode())

    def all_under(self, key: VerifierKey) -> dict[Path, Checkpoint]:
        """The newest checkpoint from every address, by its file."""
        files = self._checkpoint_file(key).parent.glob("*.checkpoint")
        return {file: checkpoint for file in files if (checkpoint := _read(file, key))}

    def newest(self, key: VerifierKey) -> Checkpoint | None:
        """The newest checkpoint from this address."""
        return _read(self._checkpoint_file(key), key)

    def elsewhere(self, key: VerifierKey) -> dict[str, Checkpoint]:
        """The newest checkpoint from each other address of the same log, by the name of that address's files."""
        own = self._checkpoint_file(key)
        return {file.stem: checkpoint for file, checkpoint in self.all_under(key).items() if file != own}

    def address(self, name: str) -> str | None:
        """The URL behind a name that `elsewhere` gave. It is the second line of its pin."""
        try:
            url = self.pin_file.with_name(name).read_text(encoding="utf-8", errors="replace").partition("\n")[2].strip()
        except OSError:
            return None
        return url if file_name(url) == name else None

    def replace(self, key: VerifierKey, *, proved: Checkpoint | None, by: Checkpoint) -> bool:
        """Write `by` only if the file still holds the checkpoint that it was `proved` to extend."""
        file = self._checkpoint_file(key)
        file.parent.mkdir(parents=True, exist_ok=True)
        with locked(file.parent):
            if unchanged := _read(file, key) == proved:
                write_atomically(file, by.text.encode())
        return unchanged

    def _previous_keys_file(self, key: VerifierKey) -> Path:
        return self._checkpoint_file(key).with_name("previous-keys")

    def _checkpoint_file(self, key: VerifierKey) -> Path:
        return self._folder / "logs" / file_name(str(key)) / f"{file_name(self._url)}.checkpoint"


def _read(file: Path, key: VerifierKey) -> Checkpoint | None:
    try:
        return open_checkpoint(file.read_bytes().decode(errors="replace"), key, str(file))
    except (FileNotFoundError, NotADirectoryError):
        return None
