"""From a request's body to a committed event: the checks that need no state, then a place in the writer's queue."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Any, Final

from api.settings import Settings
from api.worker.addresses import client_address
from api.worker.batches import open_each, split_batch
from api.worker.readers import read_now
from api.worker.threads import Threads
from api.worker.writer import Outcome, Writer
from ledger.events.statement import Event, open_envelope
from ledger.limits import KIB
from ledger.store.sequencer import Submission
from projections.node.node import Node, refused_as_read_only
from projections.queries.reader import LedgerReader

_PART_EVENTS: Final = 250
# An envelope below this size is checked sooner than a thread could be woken for it.
_INLINE_BYTES: Final = 64 * KIB


class Appends:
    def __init__(self, node: Node, settings: Settings) -> None:
        self._node, self._settings = node, settings
        self._writer = None if node.read_only else Writer(node.sequencer, settings.queued_events)
        self._checkers, self._triage = Threads(2, "checker"), Threads(1, "triage")

    @property
    def queued(self) -> int:
        return self._writer.queued if self._writer else 0

    async def append_one(self, body: bytes, scope: Any) -> Outcome:
        check = partial(open_envelope, body, self._node.origin)
        event = check() if len(body) < _INLINE_BYTES else await self._checkers.run(check)
        (outcome,) = await self._append([event], scope)
        return outcome

    async def append_batch(self, body: bytes, scope: Any) -> list[Outcome]:
        envelopes = await self._checkers.run(partial(split_batch, body))
        # Checking a signature frees the GIL, so the parts of a large batch overlap.
        parts = (envelopes[start : start + _PART_EVENTS] for start in range(0, len(envelopes), _PART_EVENTS))
        checks = (self._checkers.run(partial(open_each, part, self._node.origin)) for part in parts)
        opened = [each for part in await asyncio.gather(*checks) for each in part]
        events = [each for each in opened if isinstance(each, Event)]
        outcomes = iter(await self._append(events, scope) if events else ())
        return [next(outcomes) if isinstance(each, Event) else each for each in opened]

    async def close(self) -> None:
        if self._writer:
            await self._writer.close()
        self._checkers.close()
        self._triage.close()

    async def _append(self, events: Sequence[Event], scope: Any) -> list[Outcome]:
        if self._writer is None:
            raise refused_as_read_only()
        granted = not any(event.open_to_anyone for event in events) and await self._deserves_priority(events)
        address = client_address(scope, self._settings.trusted_proxies) if self._settings.rates else None
        return await self._writer.submit([Submission(event, address) for event in events], granted=granted)

    async def _deserves_priority(self, events: Sequence[Event]) -> bool:
        """New events of live, granted keys. Anyone can replay old ones. Authority is decided under the lock."""
        signers = {event.signer for event in events}

        def look_up(reader: LedgerReader) -> bool:
            reader.state.keys.prefetch(signers)
            live = all((key := reader.state.keys[signer]) and key.revoked_at is None for signer in signers)
            return live and not reader.log.leaves_by_id([event.id for event in events])

        return await self._triage.run(lambda: read_now(self._node, look_up))
