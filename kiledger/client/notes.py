"""Everything that one key has filed, on any run."""

import msgspec

from kiledger.client.client import LedgerClient
from ledger.events import predicates as p
from ledger.events.statement import read_predicate


class Note(msgspec.Struct, rename="camel", frozen=True):
    event: str
    index: int
    run: str
    type: str
    recorded_at: str
    withdrawn: bool
    # None if it was erased.
    said: p.Predicate | None


def notes_of(client: LedgerClient, key_id: str) -> list[Note]:
    """Its attestations and reports, oldest first."""
    kinds = (*p.ERASABLE, p.AttestationWithdrawn.TYPE)
    events = sorted(
        (each for kind in kinds for each in client.events(type=kind, signer=key_id)), key=lambda each: each.index
    )
    said = {each.event: read_predicate(each.payload) for each in events if each.payload}
    withdrawn = {each.event for each in said.values() if isinstance(each, p.AttestationWithdrawn)}
    return [
        Note(
            each.event,
            each.index,
            each.subject,
            each.type,
            each.recorded_at,
            each.event in withdrawn,
            said.get(each.event),
        )
        for each in events
        if each.type in p.ERASABLE
    ]
