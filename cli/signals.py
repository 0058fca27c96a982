"""Being told to stop unwinds a command, as Ctrl-C does, so that its temporary files are removed."""

import os
import signal
import sys
import time
from typing import Final

# `timeout` signals the command and then its group. A repeat this soon must not cut the clearing up short.
_REPEAT_S: Final = 2


def unwind_on_termination() -> None:
    """Exit with 128 plus the signal's number. `serve` and `rerun work` put their own handlers in place later."""
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    owner, deaf_until = os.getpid(), 0.0

    def unwind(number: int, _: object) -> None:
        nonlocal deaf_until
        if os.getpid() != owner:  # a forked worker, whose stack holds its parent's files
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        elif time.monotonic() >= deaf_until:
            deaf_until = time.monotonic() + _REPEAT_S
            sys.exit(128 + number)

    for number in numbers:
        if signal.getsignal(number) == signal.SIG_DFL:  # `nohup` asked for SIGHUP to be ignored
            signal.signal(number, unwind)
