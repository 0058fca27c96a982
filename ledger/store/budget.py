"""The time that one read may take. The database stops a statement in the middle once that time is spent."""

import time
from math import inf
from typing import Final

from ledger.errors import Unavailable


class Budget:
    def __init__(self, limit_s: float) -> None:
        self.limit_s: Final = limit_s
        self._deadline, self._is_cancelled = inf, False

    def start(self) -> None:
        self._deadline = time.monotonic() + self.limit_s

    def cancel(self) -> None:
        """Nobody waits for the answer any more. Any thread may call this."""
        self._is_cancelled = True

    def is_spent(self) -> bool:
        return self._is_cancelled or time.monotonic() > self._deadline

    def exceeded(self) -> Unavailable:
        why = f"needs more than the {self.limit_s:g} s that a read may take; narrow it, or ask for a smaller page"
        return Unavailable("READ_TOO_SLOW", "request", why)
