"""The ranks and records of large cohorts, and seals' outlines, kept between reads. The least used go first."""

import threading
from collections.abc import Callable, Hashable, Sized
from typing import Any, Final, TypeVar

from cachetools import LRUCache, cached

T = TypeVar("T", bound=Sized)

_KEPT_ITEMS: Final = 250_000  # about 40 MB of ranks
_OVERHEAD_ITEMS: Final = 10  # an entry and its key


class RankCache:
    """Nothing is ever invalidated, so a key must name all that its answer depends on."""

    def __init__(self) -> None:
        answers = LRUCache[Hashable, Any](_KEPT_ITEMS, lambda answer: min(len(answer) + _OVERHEAD_ITEMS, _KEPT_ITEMS))
        self._recall = cached(answers, lambda key, _: key, threading.Lock())(lambda _, compute: compute())

    def recall(self, key: Hashable, compute: Callable[[], T]) -> T:
        answer: T = self._recall(key, compute)
        return answer
