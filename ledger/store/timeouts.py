"""A PostgreSQL connection with a time limit on every wait."""

import time
from typing import Any, Final

import psycopg

from ledger.store.budget import Budget

_CANCEL_WITHIN_S: Final = 3


class TimeLimitedConnection(psycopg.Connection[Any]):
    """Gives up on a silent server. TCP keepalives miss that, because the kernel answers for a stopped process."""

    silence_limit_s: float | None = None
    budget: Budget | None = None

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        started, limit_s = time.monotonic(), self.silence_limit_s
        try:
            return super().wait(self._within(self.budget, gen) if self.budget else gen, interval, timeout or limit_s)
        except psycopg.OperationalError:
            if limit_s is None or time.monotonic() - started < limit_s:
                raise
        self.pgconn.finish()
        raise psycopg.OperationalError(f"said nothing for {limit_s} s")

    def _within(self, budget: Budget, steps: Any) -> Any:
        """Pass psycopg's steps on, and cancel the statement once the budget is spent.

        psycopg resumes this after each `interval`, with nothing ready, for as long as the server is at work.
        """
        try:
            wanted = next(steps)
            while True:
                ready = yield wanted
                if not ready and budget.is_spent():
                    self._cancel_or_close()
                wanted = steps.send(ready)
        except StopIteration as end:
            return end.value

    def _cancel_or_close(self) -> None:
        try:
            self.cancel_safe(timeout=_CANCEL_WITHIN_S)
        except psycopg.OperationalError:
            self.pgconn.finish()
            raise psycopg.OperationalError("answered neither a statement nor its cancellation") from None
