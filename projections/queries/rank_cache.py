"""Costly answers, kept between reads. The least recently used go first."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sized
from typing import Any, Final, TypeVar

T = TypeVar("T", bound=Sized)

_KEPT_ITEMS: Final = 250_000  # about 40 MB of ranks
_OVERHEAD_ITEMS: Final = 10  # an entry and its key


class RankCache:
    """Nothing is ever invalidated, so a key must name all that its answer depends on."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._answers: OrderedDict[Hashable, Any] = OrderedDict()
        self._items = 0

    def recall(self, key: Hashable, compute: Callable[[], T]) -> T:
        with self._lock:
            answer: T | None = self._answers.get(key)
        if answer is None:
            answer = compute()
        with self._lock:
            if key not in self._answers:
                self._answers[key] = answer
                self._items += len(answer) + _OVERHEAD_ITEMS
            self._answers.move_to_end(key)
            while self._items > _KEPT_ITEMS and len(self._answers) > 1:
                self._items -= len(self._answers.popitem(last=False)[1]) + _OVERHEAD_ITEMS
        return answer
