"""A connection to one log: its pinned key, and the one history that all its checkpoints must share."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Final, Self

import httpx

from keys.errors import FormatError
from keys.note import VerifierKey
from kiledger.arguments import PathLike, load_log_key
from kiledger.client.connection import Connection
from kiledger.client.consistency import SeenHistory, fetch_tile
from kiledger.client.trust import Trust, warn_if_unsaved
from ledger.errors import Tampering, Unavailable, Unreadable
from ledger.tlog import merkle, tiles
from ledger.tlog.checkpoint import Checkpoint
from projections import views


class PinnedClient:
    def __init__(
        self,
        url: str,
        *,
        log_key: VerifierKey | PathLike | None = None,
        state: PathLike | None = None,
        patience_s: float = 30,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        """`state` is the folder in which the pin and the newest checkpoint outlive this object."""
        self.http: Final = Connection(url, patience_s=patience_s, transport=transport)
        self._trust = Trust(Path(state).expanduser(), self.http.url) if state else None
        self._given_key = None if log_key is None else load_log_key(log_key)
        self._previous_keys: list[VerifierKey] = []
        self._last_verified: Checkpoint | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.http.close()

    @cached_property
    def log_key(self) -> VerifierKey:
        """The key given, else the key pinned for this address, else the one that the server states, now pinned."""
        try:
            pinned = self._trust.pinned() if self._trust else None
        except Unreadable:
            if not self._given_key:
                raise
            pinned = None
        stated = self.http.get("/v1/ledger", views.LedgerView)
        if expected := self._given_key or pinned:
            self._require_stated(expected, stated)
        try:
            *self._previous_keys, key = map(VerifierKey.parse, (*stated.previous_keys, stated.log_key))
        except FormatError as cause:
            raise Tampering("WRONG_LOG_KEY", self.http.url, f"states a log key that {cause}") from None
        if self._trust:
            self._keep_lineage(self._trust, key)
        if self._trust and key != pinned:
            if pinned and pinned.name == key.name and pinned not in self._previous_keys:
                why = f"does not list the pinned {pinned} as an earlier key, so it is taken for another ledger"
                warnings.warn(f"{self.http.url} {why}", stacklevel=1)
            with warn_if_unsaved():
                self._trust.pin(key)
        return key

    @property
    def previous_keys(self) -> list[VerifierKey]:
        """Those that the server says were replaced, oldest first. They only open what was kept; they sign nothing."""
        _ = self.log_key
        return self._previous_keys

    def file_named_by_key(self, name_file: Callable[[VerifierKey], Path]) -> Path:
        """For what outlives a change of key: the file that exists under any of the log's keys, or else a new one."""
        files = [name_file(key) for key in (*self.previous_keys, self.log_key)]
        return next((file for file in files if file.exists()), files[-1])

    def _keep_lineage(self, trust: Trust, key: VerifierKey) -> None:
        """A server cannot take back an earlier key, to be rid of what was seen under it."""
        kept = trust.keys_before(key)
        self._previous_keys = list(dict.fromkeys([*kept, *self._previous_keys]))
        if self._previous_keys != kept:
            with warn_if_unsaved():
                trust.keep_keys_before(key, self._previous_keys)

    def _require_stated(self, expected: VerifierKey, stated: views.LedgerView) -> None:
        if str(expected) in stated.previous_keys and stated.log_key != str(expected):
            why = (
                f"says that its log key {expected} was replaced by {stated.log_key}. A thief of the old key could "
                "say so too, so confirm the new one elsewhere, and then give it as --log-key"
            )
            raise Tampering("LOG_KEY_CHANGED", self.http.url, why)
        if stated.log_key != str(expected):
            why = f"states the log key {stated.log_key}, not {expected}"
            if self._given_key:
                why += ", which was given (on the command line, as --log-key or KILEDGER_LOG_KEY)"
            else:
                why += ", which was pinned on first use. If you know why it changed, pass the new one as --log-key"
            raise Tampering("WRONG_LOG_KEY", self.http.url, why)

    @contextmanager
    def noticing_a_new_key(self) -> Iterator[None]:
        """The key may be replaced while this client lives. That is then said, in place of `WRONG_LOG_KEY`."""
        key = self.log_key
        try:
            yield
        except Tampering as fault:
            if fault.code == "WRONG_LOG_KEY":
                with suppress(Unavailable):
                    self._require_stated(key, self.http.get("/v1/ledger", views.LedgerView))
            raise

    @property
    def newest(self) -> Checkpoint | None:
        """The newest checkpoint seen at this address, now or in an earlier run."""
        return self._seen.newest

    @newest.setter
    def newest(self, checkpoint: Checkpoint | None) -> None:
        self._seen.newest = checkpoint

    def checkpoint(self) -> Checkpoint:
        """The server's checkpoint, proved to extend everything seen before."""
        with self.noticing_a_new_key():
            return self._seen.current()

    def unproved_checkpoint(self) -> Checkpoint:
        """Signed by the log, but not yet tied to earlier ones."""
        with self.noticing_a_new_key():
            return self._seen.fetch()

    def remember(self, checkpoint: Checkpoint, tree: merkle.NodeReader | None = None) -> None:
        """Prove it consistent with everything seen, and keep it. `tree` has its hashes, in place of the server."""
        with self.noticing_a_new_key():
            self._seen.merge(checkpoint, tree)

    def tile(self, tile: tiles.Tile) -> bytes:
        """A tile that a signed checkpoint implies, so its absence is the log's fault."""
        return fetch_tile(self._checked, tile)

    @property
    def _checked(self) -> Connection:
        """The connection, once the server has stated the log key that was given or pinned."""
        if self._given_key or self._trust:
            _ = self.log_key
        return self.http

    @cached_property
    def _seen(self) -> SeenHistory:
        return SeenHistory(self.http, self.log_key, self._trust, self.previous_keys)

    def require_consistent(self, checkpoint: Checkpoint) -> None:
        """Tie a checkpoint that came with a receipt, dossier or export to those seen before."""
        if checkpoint is not self._last_verified:
            self.remember(checkpoint)
            self._last_verified = checkpoint

    witness = require_consistent  # its name in release 1.0
