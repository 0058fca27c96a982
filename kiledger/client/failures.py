"""What a failed request means, whether the ledger answered it or something in between, and when to try again."""

import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Final

import httpx
import msgspec

from ledger.errors import LedgerError, NotFound, Unavailable
from projections.wire import Problem, error_of

# Waiting does not mend these.
_LASTING: Final = frozenset(
    {
        "READ_ONLY",
        "LOG_UNSAFE",
        "LOG_KEY_CHANGED",
        "CLOCK_LEAP",
        "INTERNAL_ERROR",
        "NOT_A_LEDGER",
        "REPLY_TOO_LARGE",
        "PROJECTION_DAMAGED",
        "MISSING_EVENT",
    }
)


class ProxyOutage(Unavailable):
    """Something in front of the ledger turned the request away. That is no refusal by the ledger."""

    def __init__(self, code: str, where: str, why: str, retry_after_s: float = 0) -> None:
        super().__init__(code, where, why)
        self.retry_after_s = retry_after_s


def may_pass(error: BaseException) -> bool:
    return isinstance(error, Unavailable) and error.code not in _LASTING


def failure_of(response: httpx.Response, body: bytes, where: str) -> LedgerError:
    with suppress(msgspec.DecodeError, ValueError, RecursionError):
        return error_of(msgspec.json.decode(body, type=Problem))
    status, wait_s = response.status_code, _retry_after_s(response)
    if status == 404 and "/tile/" in where:  # a static copy of the log
        return NotFound("UNKNOWN_TILE", where, "is not there")
    if status == 429:
        when = f"in {wait_s:,.0f} s" if wait_s else "later"
        why = f"a proxy in front of the ledger limits requests (HTTP 429); try again {when}, or raise --retry-for"
        return ProxyOutage("PROXY_RATE_LIMITED", where, why, wait_s)
    why = f"answered HTTP {status}, and not as a ledger does; check --url"
    if status in (502, 503, 504):
        return ProxyOutage("UNREACHABLE", where, why, wait_s if status == 503 else 0)
    return Unavailable("NOT_A_LEDGER", where, why)


def _retry_after_s(response: httpx.Response) -> float:
    """RFC 9110 §10.2.3: seconds or a date. Anything else counts as no advice."""
    stated = response.headers.get("Retry-After", "")
    try:
        return max(
            0.0, float(stated) if stated.isdecimal() else parsedate_to_datetime(stated).timestamp() - time.time()
        )
    except (ValueError, OverflowError):
        return 0
