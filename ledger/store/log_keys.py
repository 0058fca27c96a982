"""Which key signs which part of a log. Another process may replace the key at any time."""

from collections.abc import Callable
from typing import Final

from keys.ed25519 import PrivateKey
from keys.note import VerifierKey, key_named_in
from ledger.errors import Tampering, Unavailable
from ledger.tlog.checkpoint import Checkpoint, open_under_any


class LogKeys:
    def __init__(
        self,
        read_sizes: Callable[[], dict[VerifierKey, int]],
        read_private: Callable[[VerifierKey], PrivateKey | None] | None,
    ) -> None:
        """`read_sizes` gives each key, oldest first, with the first size that it signs. A read-only node signs none."""
        self.may_sign: Final = read_private is not None
        self._read_sizes, self._read_private = read_sizes, read_private
        self._sizes = read_sizes()
        self._private: PrivateKey | None = None

    @property
    def newest(self) -> VerifierKey:
        """As of the newest checkpoint that was opened here."""
        return next(reversed(self._sizes))

    def at(self, size: int) -> VerifierKey:
        return next(key for key, first in reversed(self._sizes.items()) if first <= max(size, 1))

    def reload(self) -> None:
        if len(sizes := self._read_sizes()) > len(self._sizes):  # a stale database must not bring an old key back
            self._sizes = sizes

    def open(self, text: str, where: str) -> Checkpoint:
        if key_named_in(text, self._sizes) is None:
            self.reload()
        checkpoint = open_under_any(text, list(self._sizes), where)
        if key_named_in(text, reversed(self._sizes)) != self.at(checkpoint.size):
            raise Tampering("WRONG_LOG_KEY", where, f"is not signed by the key in force at size {checkpoint.size}")
        return checkpoint

    def private(self) -> PrivateKey:
        """The newest key's private half."""
        key, private = self.newest, self._private
        if private is None or private.public != key.public:
            private = self._private = self._read_private(key) if self._read_private else None
        if private is None:
            why = f"lacks the log key in force, {key}, and signs nothing; copy the new log.key into its data folder"
            raise Unavailable("LOG_KEY_CHANGED", "this node", why)
        return private
