"""Holding a log to one history: across calls, across processes that share a state folder, and across addresses.

A checkpoint replaces the remembered one only with a proof that it extends it. One address may never go back.
Another address may lag, but may never differ.

A connection to one log: its pinned key, and the one history that all its checkpoints must share.
"""

import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Final, Self

import httpx
from cachetools import TTLCache

from keys.errors import FormatError
from keys.note import VerifierKey
from kiledger.arguments import PathLike, load_log_key
from kiledger.client.connection import Connection
from kiledger.client.trust import Trust, warn_if_unsaved
from ledger.errors import LedgerError, NotFound, Tampering, Unavailable, Unreadable
from ledger.tlog import merkle, tiles
from ledger.tlog.checkpoint import Checkpoint, open_checkpoint, require_extends, rollback
from projections import views

# How long an address that gave no proof is left alone.
_SILENCE_S: Final = 60
_HASH_TILE_BYTES: Final = tiles.WIDTH * merkle.HASH_BYTES


def fetch_tile(http: Connection, tile: tiles.Tile) -> bytes:
    """A tile that a signed checkpoint implies, so its absence is the log's fault."""
    try:
        return http.request("GET", f"/{tile.path}").content
    except NotFound:
        raise Tampering("BAD_TILE", tile.path, "is under a signed checkpoint, but is not served") from None


class SeenHistory:
    def __init__(
        self, http: Connection, log_key: VerifierKey, trust: Trust | None, previous_keys: Sequence[VerifierKey] = ()
    ) -> None:
        self._http, self._log_key, self._trust = http, log_key, trust
        self.newest = self._stored()
        self._under_old_keys = [each for key in previous_keys if trust for each in trust.all_under(key).items()]
        # By address, a checkpoint that `newest` is proved to hold. So will everything that extends `newest`.
        self._held: dict[str, Checkpoint] = {}
        self._silent: TTLCache[str, bool] = TTLCache(maxsize=1000, ttl=_SILENCE_S)

    def fetch(self, *, uncached: bool = False) -> Checkpoint:
        """Signed by the log, but not yet tied to earlier ones."""
        return open_checkpoint(self._http.request("GET", "/checkpoint", uncached=uncached).text, self._log_key)

    def current(self) -> Checkpoint:
        """The server's checkpoint, proved and remembered."""
        # What is known is read before the server is asked, or another process could remember a later one in between.
        current = self._fetch_since(_longest(self.newest, self._stored()))
        self.merge(current)
        return current

    def merge(self, checkpoint: Checkpoint, tree: merkle.NodeReader | None = None) -> None:
        """Prove that the checkpoint and all that is known are one history, and remember the longest.

        Proofs are fetched outside the lock, so that a slow server holds up no other process. If the file has changed
        by the time the lock is held, the proof is made again. That ends, since the file only grows.
        """
        while True:
            known = [self.newest, stored := self._stored()]
            head, read = checkpoint, tree
            if (longest := _longest(*known)) and longest.size > checkpoint.size:
                # Replies can overtake each other. The log's present state must hold both.
                head, read = self._fetch_since(longest), None
            read = read or tiles.tile_reader(head.size, partial(fetch_tile, self._http))
            for earlier in filter(None, (*known, checkpoint)):
                require_extends(earlier, head, read)
            self._require_old_keys_agree(head, read)
            compared = self._compare_elsewhere(head, read, self._held)
            if self._replace(stored, head) or (stored and stored.size >= checkpoint.size):
                break
        self.newest = _longest(self.newest, head)
        # Once more after the write, so that of two processes at two addresses at least one sees the other's.
        compared = self._compare_elsewhere(head, read, compared)
        self._held = {name: other for name, other in compared.items() if other.size <= head.size}

    def _stored(self) -> Checkpoint | None:
        return self._trust.newest(self._log_key) if self._trust else None

    def _replace(self, stored: Checkpoint | None, head: Checkpoint) -> bool:
        """False if another process came first."""
        if self._trust and (stored is None or stored.size < head.size):
            with warn_if_unsaved():
                return self._trust.replace(self._log_key, proved=stored, by=head)
        return True

    def _fetch_since(self, seen: Checkpoint | None) -> Checkpoint:
        reply = self._http.request("GET", "/checkpoint")
        current = open_checkpoint(reply.text, self._log_key)
        if seen and current.size < seen.size and "Age" in reply.headers:
            time.sleep(1)  # `Age` counts whole seconds, so only now does 0 mean "fetched after `seen`"
            current = self.fetch(uncached=True)
        if seen and current.size < seen.size:
            raise rollback(seen, current)
        return current

    def _require_old_keys_agree(self, head: Checkpoint, read: merkle.NodeReader) -> None:
        """What any address showed under a key that has since been replaced still binds."""
        for file, earlier in self._under_old_keys:
            try:
                if earlier.size > head.size:
                    raise rollback(earlier, head)
                require_extends(earlier, head, read)
            except Tampering as fault:
                if fault.code in ("FORK", "ROLLBACK"):
                    fault.why += f". A thief of the replaced key could have signed {file}; if so, move that file away"
                raise
        self._under_old_keys = []

    def _compare_elsewhere(
        self, head: Checkpoint, read: merkle.NodeReader, compared: dict[str, Checkpoint]
    ) -> dict[str, Checkpoint]:
        """Hold `head` to what each other address showed, except to those `compared` already."""
        others = self._trust.elsewhere(self._log_key) if self._trust else {}
        for name, other in others.items():
            if compared.get(name) == other:
                continue
            if other.size <= head.size:
                require_extends(other, head, read)
            elif name not in self._silent:
                self._require_lagging(head, other, name)
        return others

    def _require_lagging(self, head: Checkpoint, longer: Checkpoint, name: str) -> None:
        """Only the address with the longer log has the proof. A fork is evidence whoever serves it; silence is none."""
        url = self._trust.address(name) if self._trust else None

        def fetch(tile: tiles.Tile) -> bytes:
            return self._http.get_elsewhere(f"{url}/{tile.path}", _HASH_TILE_BYTES) if url else b""

        try:
            require_extends(head, longer, tiles.tile_reader(longer.size, fetch))
        except LedgerError as failure:
            if isinstance(failure, Tampering) and failure.code == "FORK":
                raise
            self._silent[name] = True
            why = f"{url or 'another address'} showed {longer.size:,} events of this log, and gives no proof now"
            warnings.warn(f"{self._http.url} is behind, and not yet compared: {why}", stacklevel=1)


def _longest(*checkpoints: Checkpoint | None) -> Checkpoint | None:
    return max(filter(None, checkpoints), key=lambda each: each.size, default=None)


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
