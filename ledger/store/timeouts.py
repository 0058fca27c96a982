"""A PostgreSQL connection with a time limit on every wait."""

import time
from typing import Any

import psycopg


class TimeLimitedConnection(psycopg.Connection[Any]):
    """Gives up on a silent server. TCP keepalives miss that, because the kernel answers for a stopped process."""

    silence_limit_s: float | None = None

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        started, limit_s = time.monotonic(), self.silence_limit_s
        try:
            return super().wait(gen, interval, timeout or limit_s)
        except psycopg.OperationalError:
            if limit_s is None or time.monotonic() - started < limit_s:
                raise
        self.pgconn.finish()
        raise psycopg.OperationalError(f"said nothing for {limit_s} s")
