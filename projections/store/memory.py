"""A few costly answers, kept between reads."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Final, TypeVar

T = TypeVar("T")

_KEPT: Final = 8


class Memory:
    """Nothing is ever invalidated, so a key must name all that its answer depends on."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._answers: OrderedDict[Hashable, Any] = OrderedDict()

    def recall(self, key: Hashable, compute: Callable[[], T]) -> T:
        with self._lock:
            answer: T | None = self._answers.get(key)
        if answer is None:
            answer = compute()
        with self._lock:
            self._answers[key] = answer
            self._answers.move_to_end(key)
            if len(self._answers) > _KEPT:
                self._answers.popitem(last=False)
        return answer
