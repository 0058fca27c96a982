"""Runs work in child processes, because threads would all wait for the GIL."""

import gc
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from multiprocessing import get_context, parent_process
from typing import Any, TypeVar

A = TypeVar("A", bound=tuple[Any, ...])
R = TypeVar("R")


def exit_with_parent() -> None:
    """End this process when its parent dies, so that it does not keep holding a port or memory."""

    def watch() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def map_in_order(work: Callable[..., R], jobs: Iterable[A], workers: int) -> Iterator[tuple[A, R]]:
    """Yield each job's arguments with its result, in order. Only a few jobs are held in memory at once."""
    pending: deque[tuple[A, Future[R]]] = deque()
    # Forking spares each worker its imports, but is safe only with no other thread running.
    method = "fork" if sys.platform == "linux" and threading.active_count() == 1 else "spawn"
    pool = ProcessPoolExecutor(workers, get_context(method), initializer=_start_worker)
    try:
        for job in jobs:
            pending.append((job, pool.submit(work, *job)))
            if len(pending) > 3 * workers:
                done, result = pending.popleft()
                yield done, result.result()
        yield from ((done, result.result()) for done, result in pending)
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to report
    exit_with_parent()
    gc.set_threshold(100_000)  # parsed JSON has no cycles, so frequent collections only cost time
