"""Requests that the runner left open, and when to look at each again."""

from collections.abc import Collection
from typing import Final, Literal

import msgspec

# A request that is left open again and again waits twice as many passes each time, up to this many.
_LONGEST_WAIT: Final = 63


class LeftOpen(msgspec.Struct, frozen=True):
    """`NO_FIT` means that no result from this machine could count, so it is no fault of the machine's."""

    request: str
    run: str
    code: Literal["NOT_MEASURED", "CHECK_FAILED", "NO_FIT"]
    reason: str


class Backlog:
    def __init__(self) -> None:
        self.left: dict[str, LeftOpen] = {}
        self._waits: dict[str, tuple[int, int]] = {}  # the passes that it waits, and how many are to go

    def keep_only(self, requests: Collection[str]) -> None:
        self.left = {request: left for request, left in self.left.items() if request in requests}
        self._waits = {request: wait for request, wait in self._waits.items() if request in requests}

    def is_due(self, request: str) -> bool:
        """Counts one pass."""
        length, to_go = self._waits.get(request, (0, 0))
        if to_go:
            self._waits[request] = length, to_go - 1
        return not to_go

    def leave(self, left: LeftOpen, *, wait: bool) -> bool:
        """Returns whether the reason is new."""
        before, self.left[left.request] = self.left.get(left.request), left
        if wait:
            length = min(2 * self._waits[left.request][0] + 1, _LONGEST_WAIT) if left.request in self._waits else 0
            self._waits[left.request] = length, length
        return before != left
