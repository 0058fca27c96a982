"""Limits on what keys without a role may add. Only the server applies them; a replay of the log does not.

The counters of the rate limits live in the database, so they hold across nodes.
"""

from collections.abc import Iterable
from typing import Final

import msgspec
import sqlalchemy as sa

from ledger import limits
from ledger.errors import RateLimited, TooLarge
from ledger.events.predicates import ERASABLE
from ledger.events.statement import Event
from ledger.store.schema import quotas
from ledger.store.sql import Query, Session, among
from ledger.times import TOLERANCE

_DAY_S: Final = 24 * 3600
_SKEW_S: Final = int(TOLERANCE.total_seconds())  # between nodes
_LOAD = Query(sa.select(quotas).where(among(quotas.c.bucket, "buckets")))


class RateLimits(msgspec.Struct, frozen=True):
    per_key_per_day: int = limits.EVENTS_PER_KEY_PER_DAY
    per_address_per_minute: int = limits.EVENTS_PER_ADDRESS_PER_MINUTE


class Quotas:
    """The counters for one transaction. A window opens with its first event. Only appended events count."""

    def __init__(self, session: Session, rates: RateLimits, buckets: Iterable[str], now_s: int) -> None:
        self._session, self._rates, self._now = session, rates, now_s
        rows = session.rows(_LOAD, buckets=set(buckets))
        # A window that ends too late was opened under a clock that was ahead.
        self._windows = {
            bucket: (resets_at, used)
            for bucket, resets_at, used in rows
            if 0 < resets_at - now_s <= _window_s(bucket) + _SKEW_S
        }
        self._changed: set[str] = set()

    def check(self, signer: str, address: str) -> None:
        for bucket, allowed, where, period in (
            (signer, self._rates.per_key_per_day, "predicate.publicKey", "day"),
            (address, self._rates.per_address_per_minute, "client address", "minute"),
        ):
            resets_at, used = self._windows.get(bucket, (0, 0))
            if used >= allowed:
                wait = max(1, resets_at - self._now)
                why = f"has reached its {allowed:,} community events a {period}; try again in {wait} s"
                raise RateLimited("RATE_LIMITED", where, why, wait)

    def count(self, signer: str, address: str) -> None:
        for bucket in (signer, address):
            resets_at, used = self._windows.get(bucket, (self._now + _window_s(bucket), 0))
            self._windows[bucket] = (resets_at, used + 1)
            self._changed.add(bucket)

    def save(self) -> None:
        self._session.insert(quotas, [(bucket, *self._windows[bucket]) for bucket in self._changed], replace=True)


def require_small_if_permanent(event: Event) -> None:
    """Nobody can erase a withdrawal or a self-revocation, so a padded one would enlarge its dossiers forever."""
    is_permanent = event.open_to_anyone and event.type not in ERASABLE
    if is_permanent and len(event.payload or b"") > limits.PERMANENT_PAYLOAD_BYTES:
        allowed = limits.describe_bytes(limits.PERMANENT_PAYLOAD_BYTES)
        why = f"is larger than {allowed}, and {event.type} can never be erased"
        raise TooLarge("PAYLOAD_TOO_LARGE", "payload", why)


def _window_s(bucket: str) -> int:
    return _DAY_S if bucket.startswith("sha256:") else 60


def probe(session: Session, now_s: int) -> None:
    """Write a counter that counts nothing, to see that the database takes writes."""
    session.insert(quotas, [("probe", 0, now_s)], replace=True)


def prune(session: Session, now_s: int) -> None:
    session.execute(sa.delete(quotas).where(quotas.c.resets_at <= now_s))
