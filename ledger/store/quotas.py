"""Limits on what one key may add. Only the server applies them; a replay of the log does not.

Strangers are limited in all that they send. A granted key is limited in what dossiers must hold for ever, so that a
thief cannot make them too large to verify. Each key has its own counters, so a thief cannot use up the others' either.
The counters of the rate limits live in the database, so they hold across nodes.
"""

from collections.abc import Iterable
from typing import Final

import msgspec
import sqlalchemy as sa

from ledger import limits
from ledger.errors import RateLimited, TooLarge
from ledger.events import predicates as p
from ledger.events.statement import Event
from ledger.store.schema import quotas
from ledger.store.sql import Query, Session, among
from ledger.times import TOLERANCE

_DAY_S: Final = 24 * 3600
_SKEW_S: Final = int(TOLERANCE.total_seconds())  # between nodes
_LOAD = Query(sa.select(quotas).where(among(quotas.c.bucket, "buckets")))
# Every dossier holds these.
_GOVERNING: Final = frozenset(
    each.TYPE for each in (p.KeyGranted, p.KeyRevoked, p.ActApproved, p.QuorumSet, p.LedgerUpgraded, p.LedgerRekeyed)
)
# Even an evidence dossier holds these, if they are about its run or a manifest that it names. A result is exempt: it
# needs a request, which is counted, and refusing it would lose a measurement.
_EVIDENCE: Final = {p.ManifestCorrected.TYPE, *p.types_with(p.Trait.ABOUT_RUN)} - {
    p.RerunCompleted.TYPE,
    *p.COMMUNITY_TYPES,
}
_LEAF_AND_PROOF_BYTES: Final = limits.KIB  # roughly what a dossier adds to each payload


class RateLimits(msgspec.Struct, frozen=True):
    per_key_per_day: int = limits.EVENTS_PER_KEY_PER_DAY
    per_address_per_minute: int = limits.EVENTS_PER_ADDRESS_PER_MINUTE
    governing_per_key_per_day: int = limits.GOVERNING_EVENTS_PER_KEY_PER_DAY
    evidence_bytes_per_subject_per_day: int = limits.EVIDENCE_BYTES_PER_SUBJECT_PER_DAY


class Charge(msgspec.Struct, frozen=True, gc=False):
    """What an event adds to one counter. It is refused once the counter has reached `allowed`."""

    bucket: str
    allowed: int
    unit: str
    where: str = "predicate.publicKey"
    cost: int = 1


class Quotas:
    """The counters for one transaction. A window opens with its first event. Only appended events count."""

    def __init__(self, session: Session, rates: RateLimits, sent: Iterable[tuple[Event, str]], now_s: int) -> None:
        """`sent` has the transaction's events, each with its sender's address."""
        self._session, self._rates, self._now = session, rates, now_s
        # An event may grant the signer of a later one, so the counters for both cases are loaded.
        possible = (self.charges(*each, is_granted=granted) for each in sent for granted in (False, True))
        rows = session.rows(_LOAD, buckets={charge.bucket for charges in possible for charge in charges})
        # A window that ends too late was opened under a clock that was ahead.
        self._windows = {
            bucket: (resets_at, used)
            for bucket, resets_at, used in rows
            if 0 < resets_at - now_s <= _window_s(bucket) + _SKEW_S
        }
        self._changed: set[str] = set()

    def charges(self, event: Event, address: str, *, is_granted: bool) -> list[Charge]:
        rates, signer = self._rates, event.signer
        if not is_granted:
            return [
                Charge(signer, rates.per_key_per_day, "community events a day"),
                Charge(address, rates.per_address_per_minute, "community events a minute", "client address"),
            ]
        if isinstance(event.predicate, p.KeyRevoked) and event.predicate.distrust_from is None:
            return []  # this can happen once to each key, and cleaning up after a thief must not wait
        if event.type in _GOVERNING:
            unit = "grants, approvals and other events for every dossier a day"
            return [Charge(f"{signer} governing", rates.governing_per_key_per_day, unit)]
        if event.type in _EVIDENCE:
            allowed, cost = rates.evidence_bytes_per_subject_per_day, len(event.payload or b"") + _LEAF_AND_PROOF_BYTES
            return [Charge(f"{signer} {event.subject}", allowed, "bytes a day about this subject", cost=cost)]
        return []

    def check(self, charges: Iterable[Charge]) -> None:
        for charge in charges:
            resets_at, used = self._windows.get(charge.bucket, (0, 0))
            if used >= charge.allowed:
                wait = max(1, resets_at - self._now)
                why = f"has reached its {charge.allowed:,} {charge.unit}; try again in {wait} s"
                raise RateLimited("RATE_LIMITED", charge.where, why, wait)

    def count(self, charges: Iterable[Charge]) -> None:
        for charge in charges:
            resets_at, used = self._windows.get(charge.bucket, (self._now + _window_s(charge.bucket), 0))
            self._windows[charge.bucket] = (resets_at, used + charge.cost)
            self._changed.add(charge.bucket)

    def save(self) -> None:
        self._session.insert(quotas, [(bucket, *self._windows[bucket]) for bucket in self._changed], replace=True)


def require_small_if_permanent(event: Event) -> None:
    """Nobody can erase a withdrawal or a governing event, so a padded one would enlarge its dossiers forever."""
    if event.open_to_anyone and event.type not in p.ERASABLE:
        allowed = limits.PERMANENT_PAYLOAD_BYTES
    elif event.type in _GOVERNING:
        allowed = limits.GOVERNING_PAYLOAD_BYTES
    else:
        return
    if len(event.payload or b"") > allowed:
        why = f"is larger than {limits.describe_bytes(allowed)}, and {event.type} can never be erased"
        raise TooLarge("PAYLOAD_TOO_LARGE", "payload", why)


def _window_s(bucket: str) -> int:
    return _DAY_S if bucket.startswith("sha256:") else 60


def probe(session: Session, now_s: int) -> None:
    """Write a counter that counts nothing, to see that the database takes writes."""
    session.insert(quotas, [("probe", 0, now_s)], replace=True)


def prune(session: Session, now_s: int) -> None:
    session.execute(sa.delete(quotas).where(quotas.c.resets_at <= now_s))
