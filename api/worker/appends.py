"""Checks the envelopes in a request's body, and queues their events for the writer.

New events from granted keys have their own threads and queue, so community traffic cannot delay them. The two share
only the memory for bodies and the first signature check, and one address can use only a part of either.
"""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import partial
from typing import Any, Final, TypeVar

import msgspec

from api.settings import Settings
from api.worker.bodies import client_address
from api.worker.envelopes import SMALL_BYTES, Claim, check_each, claim_of, refusal_without_grant, split_batch
from api.worker.readers import read_now
from api.worker.threads import Threads, in_time
from api.worker.writer import Outcome, Writer
from ledger.errors import Refusal
from ledger.events.predicates import KeyGranted
from ledger.events.statement import Event, open_envelope
from ledger.store.guard import refused_as_read_only
from ledger.store.sequencer import Submission
from projections.node.node import Node
from projections.queries.reader import LedgerReader

T = TypeVar("T")

_PART_EVENTS: Final = 250


class _Signers(msgspec.Struct, frozen=True):
    """What the ledger knows of some events' signers. Authority is still decided under the head lock."""

    granted: set[str]
    # True if every event is new and has a granted, unrevoked signer. Old events do not count: anyone can resend them.
    deserves_priority: bool


class Appends:
    def __init__(self, node: Node, settings: Settings) -> None:
        self._node, self._settings = node, settings
        self._writer = None if node.read_only else Writer(node.sequencer, settings.queued_events)
        self._open = partial(open_envelope, origin=node.origin)
        self._screeners = {"single": Threads(1, "screener"), "batch": Threads(1, "batch-screener")}
        self._checkers = {True: Threads(2, "granted-checker"), False: Threads(2, "checker")}
        self._triage = Threads(1, "triage")

    @property
    def queued(self) -> int:
        return self._writer.queued if self._writer else 0

    @property
    def last_commit_failed(self) -> bool:
        return bool(self._writer and self._writer.last_commit_failed)

    async def append_one(self, body: bytes, scope: Any) -> Outcome:
        if len(body) < SMALL_BYTES:
            return (await self._append([self._open(body)], scope))[0]
        async with in_time():
            claim = await self._screeners["single"].run(partial(claim_of, body))
            known = await self._look_up_signers([claim])
            if claim.signer not in known.granted and (refusal := refusal_without_grant(claim)):
                return refusal
            event = await self._checkers[known.deserves_priority].run(partial(self._open, body))
            return (await self._append([event], scope))[0]

    async def append_batch(self, body: bytes, scope: Any) -> list[Outcome]:
        opened = await self._open_batch(body)
        events = [each for each in opened if isinstance(each, Event)]
        async with in_time():
            outcomes = iter(await self._append(events, scope) if events else ())
        return [next(outcomes) if isinstance(each, Event) else each for each in opened]

    async def close(self) -> None:
        if self._writer:
            await self._writer.close()
        for threads in (*self._screeners.values(), *self._checkers.values(), self._triage):
            threads.close()

    async def _open_batch(self, body: bytes) -> list[Event | Refusal]:
        """The first envelope decides the batch's priority. Small envelopes go first, as one may grant a signer."""
        in_order, first = await self._screeners["batch"].run(partial(_split_and_screen, body))
        envelopes = dict(enumerate(in_order))
        large = {place: envelopes.pop(place) for place in list(envelopes) if len(envelopes[place]) >= SMALL_BYTES}
        checkers = self._checkers[await self._deserves_priority(first)]
        opened: dict[int, Event | Refusal] = await _check_in_parts(checkers, self._open, envelopes)
        if large:
            claims = await _check_in_parts(checkers, claim_of, large)
            opened |= await self._refuse_ungranted(claims, opened.values())
            admitted = {place: large[place] for place in large.keys() - opened.keys()}
            opened |= await _check_in_parts(checkers, self._open, admitted)
        return [opened[place] for place in sorted(opened)]

    async def _refuse_ungranted(
        self, claims: dict[int, Claim | Refusal], others: Collection[Event | Refusal]
    ) -> dict[int, Refusal]:
        """Refuse the large envelopes whose signer has no grant, either in the log or among `others`."""
        grants = [each for each in others if isinstance(each, Event) and each.type == KeyGranted.TYPE]
        signed = [each for each in claims.values() if isinstance(each, Claim)]
        async with in_time():
            known = await self._look_up_signers([*grants, *signed])
        granted = set(known.granted)
        for grant in grants:
            granted |= {grant.subject} if grant.signer in granted else set()
        refusals: dict[int, Refusal] = {}
        for place, claim in claims.items():
            if isinstance(claim, Refusal):
                refusals[place] = claim
            elif claim.signer not in granted and (refusal := refusal_without_grant(claim)):
                refusals[place] = refusal
        return refusals

    async def _append(self, events: Sequence[Event], scope: Any) -> list[Outcome]:
        if self._writer is None:
            raise refused_as_read_only()
        granted = await self._deserves_priority(events)
        address = client_address(scope, self._settings.trusted_proxies) if self._settings.rates else None
        return await self._writer.submit([Submission(event, address) for event in events], granted=granted)

    async def _deserves_priority(self, events: Sequence[Event | Claim]) -> bool:
        """Community events never get priority, so most requests need no look-up."""
        if not events or any(each.open_to_anyone for each in events):
            return False
        async with in_time():
            return (await self._look_up_signers(events)).deserves_priority

    def _look_up_signers(self, events: Sequence[Event | Claim]) -> Awaitable[_Signers]:
        signers = {event.signer for event in events}

        def look_up(reader: LedgerReader) -> _Signers:
            reader.state.keys.prefetch(signers)
            keys = [key for signer in signers if (key := reader.state.keys[signer]) and key.role]
            live = sum(key.revoked_at is None for key in keys) == len(signers)
            return _Signers(
                {key.id for key in keys}, live and not reader.log.leaves_by_id([each.id for each in events])
            )

        return self._triage.run(lambda: read_now(self._node, look_up))


def _split_and_screen(body: bytes) -> tuple[list[msgspec.Raw], list[Claim]]:
    """The envelopes, and the claim of the first if its signature is valid."""
    envelopes = split_batch(body)
    return envelopes, [each for each in check_each(claim_of, envelopes[:1]) if isinstance(each, Claim)]


async def _check_in_parts(
    threads: Threads, check: Callable[[bytes], T], envelopes: dict[int, msgspec.Raw]
) -> dict[int, T | Refusal]:
    """Checking a signature releases the GIL, so the parts of a large batch are checked in parallel."""
    raw = list(envelopes.values())
    parts = (raw[start : start + _PART_EVENTS] for start in range(0, len(raw), _PART_EVENTS))
    checked = await asyncio.gather(*(threads.run(partial(check_each, check, part)) for part in parts))
    return dict(zip(envelopes, (each for part in checked for each in part), strict=True))
