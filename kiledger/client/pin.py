"""What a client holds a server to: one log key, and one history.

`Pin` decides which key to expect. `SeenHistory` checks every checkpoint against the earlier ones, including those from
other processes that share the state folder and from other addresses of the same log. A checkpoint replaces the stored
one only with a proof that it extends it. An address may lag behind another, but it may never go back or differ.
"""

import time
import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import pairwise
from typing import Final

from cachetools import TTLCache

from keys.errors import FormatError
from keys.note import VerifierKey
from kiledger.client.connection import Connection
from kiledger.client.trust import Trust, warn_if_unsaved
from ledger.errors import LedgerError, NotFound, Tampering, Unreadable
from ledger.events.predicates import LedgerRekeyed
from ledger.events.statement import read_predicate
from ledger.tlog import merkle, tiles
from ledger.tlog.checkpoint import Checkpoint, open_checkpoint, require_extends, rollback
from projections import views

# After another address fails to give a proof, it is not asked again for this long.
_SILENCE_S: Final = 60
_HASH_TILE_BYTES: Final = tiles.WIDTH * merkle.HASH_BYTES


def fetch_tile(http: Connection, tile: tiles.Tile) -> bytes:
    """Fetch a tile that a signed checkpoint covers. If it is missing, the log is at fault."""
    try:
        return http.request("GET", f"/{tile.path}").content
    except NotFound:
        raise Tampering("BAD_TILE", tile.path, "is under a signed checkpoint, but is not served") from None


def key_changed(url: str, old: VerifierKey, new: VerifierKey | str) -> Tampering:
    why = (
        f"says that its log key {old} was replaced by {new}. A thief of the old key could "
        "say so too, so confirm the new one elsewhere, and then give it as --log-key"
    )
    return Tampering("LOG_KEY_CHANGED", url, why)


class Pin:
    """The log key to expect from one address. The server is first asked for its key when `log_key` is first used."""

    def __init__(self, http: Connection, given_key: VerifierKey | None, trust: Trust | None) -> None:
        self._http, self.given_key, self._trust = http, given_key, trust
        self._previous_keys: list[VerifierKey] = []

    @cached_property
    def log_key(self) -> VerifierKey:
        try:
            pinned = self._trust.pinned() if self._trust else None
        except Unreadable:
            if not self.given_key:
                raise
            pinned = None
        stated = self._http.get("/v1/ledger", views.LedgerView)
        if expected := self.given_key or pinned:
            self.require_stated(expected, stated)
        try:
            *self._previous_keys, key = map(VerifierKey.parse, (*stated.previous_keys, stated.log_key))
        except FormatError as cause:
            raise Tampering("WRONG_LOG_KEY", self._http.url, f"states a log key that {cause}") from None
        if self._trust:
            self._save(self._trust, key, pinned)
        return key

    @property
    def previous_keys(self) -> list[VerifierKey]:
        _ = self.log_key
        return self._previous_keys

    @cached_property
    def history(self) -> "SeenHistory":
        return SeenHistory(self._http, self.log_key, self._trust, self.previous_keys)

    def checked_connection(self) -> Connection:
        """The connection, once the server has stated the log key that was given or pinned."""
        if self.given_key or self._trust:
            _ = self.log_key
        return self._http

    def require_stated(self, expected: VerifierKey, stated: views.LedgerView) -> None:
        if str(expected) in stated.previous_keys and stated.log_key != str(expected):
            raise key_changed(self._http.url, expected, stated.log_key)
        if stated.log_key != str(expected):
            why = f"states the log key {stated.log_key}, not {expected}"
            if self.given_key:
                why += ", which was given (on the command line, as --log-key or KILEDGER_LOG_KEY)"
            else:
                why += ", which was pinned on first use. If you know why it changed, pass the new one as --log-key"
            raise Tampering("WRONG_LOG_KEY", self._http.url, why)

    def _save(self, trust: Trust, key: VerifierKey, pinned: VerifierKey | None) -> None:
        # Earlier keys stay on file, or a server could escape what it signed under one by no longer listing it.
        stored = trust.keys_before(key)
        self._previous_keys = list(dict.fromkeys([*stored, *self._previous_keys]))
        if self._previous_keys != stored:
            with warn_if_unsaved():
                trust.keep_keys_before(key, self._previous_keys)
        if key != pinned:
            if pinned and pinned.name == key.name and pinned not in self._previous_keys:
                why = f"does not list the pinned {pinned} as an earlier key, so it is taken for another ledger"
                warnings.warn(f"{self._http.url} {why}", stacklevel=1)
            with warn_if_unsaved():
                trust.pin(key)


class SeenHistory:
    def __init__(
        self, http: Connection, log_key: VerifierKey, trust: Trust | None, previous_keys: Sequence[VerifierKey] = ()
    ) -> None:
        self._http, self._log_key, self._trust = http, log_key, trust
        self.newest = self._stored()
        # Each checkpoint seen under a replaced key, with its file and the key that came next.
        self._under_old_keys = [
            (file, earlier, successor)
            for key, successor in pairwise([*previous_keys, log_key])
            for file, earlier in (trust.all_under(key) if trust else {}).items()
        ]
        # For each other address, a checkpoint that `newest` is proved to extend, and that needs no second proof.
        self._held: dict[str, Checkpoint] = {}
        self._silent: TTLCache[str, bool] = TTLCache(maxsize=1000, ttl=_SILENCE_S)

    def fetch(self, *, uncached: bool = False) -> Checkpoint:
        """The server's checkpoint. Its signature is checked, but it is not compared with earlier ones."""
        return open_checkpoint(self._http.request("GET", "/checkpoint", uncached=uncached).text, self._log_key)

    def current(self) -> Checkpoint:
        """The server's checkpoint, proved and remembered."""
        # Read the stored checkpoint first. A newer one that another process stores meanwhile is no rollback.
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
                # Replies can arrive out of order, so check that the server's current checkpoint extends both.
                head, read = self._fetch_since(longest), None
            read = read or tiles.tile_reader(head.size, partial(fetch_tile, self._http))
            for earlier in filter(None, (*known, checkpoint)):
                require_extends(earlier, head, read)
            self._require_old_keys_agree(head, read)
            compared = self._compare_elsewhere(head, read, self._held)
            if self._replace(stored, head) or (stored and stored.size >= checkpoint.size):
                break
        self.newest = _longest(self.newest, head)
        # Compare again after the write, so that of two processes at two addresses at least one sees the other's.
        compared = self._compare_elsewhere(head, read, compared)
        self._held = {name: other for name, other in compared.items() if other.size <= head.size}

    def _stored(self) -> Checkpoint | None:
        return self._trust.newest(self._log_key) if self._trust else None

    def _replace(self, stored: Checkpoint | None, head: Checkpoint) -> bool:
        """Store `head`. Returns False if another process changed the file first."""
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
        """The log must also extend every checkpoint that was seen under a key that has since been replaced."""
        for file, earlier, successor in self._under_old_keys:
            try:
                if earlier.size > head.size:
                    raise rollback(earlier, head)
                require_extends(earlier, head, read)
            except Tampering as fault:
                if fault.code in ("FORK", "ROLLBACK") and self._follows_a_theft(successor):
                    fault.why += f". A thief of the replaced key could have signed {file}; if so, move that file away"
                raise
        self._under_old_keys = []

    def _follows_a_theft(self, key: VerifierKey) -> bool:
        """Whether the log says that this key replaced a compromised one. Only the wording of an error rests on it."""
        with suppress(LedgerError):
            for event in self._http.items("/v1/events", views.EventView, type=LedgerRekeyed.TYPE):
                act = read_predicate(event.payload or b"")
                if isinstance(act, LedgerRekeyed) and act.log_key == str(key):
                    return act.reason == "compromised"
        return False

    def _compare_elsewhere(
        self, head: Checkpoint, read: merkle.NodeReader, compared: dict[str, Checkpoint]
    ) -> dict[str, Checkpoint]:
        """Compare `head` with the checkpoint from each other address, except those already `compared`."""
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
        """Ask the address with the longer log for a proof. A fork is an error, and no answer is only a warning."""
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
