"""A server's events, unchecked, for a replay to go on with."""

from collections.abc import Iterator
from itertools import islice

from kiledger.client.client import LedgerClient
from ledger.tlog.export import Entry
from projections.views import EventView


def served_entries(client: LedgerClient, start: int, size: int) -> Iterator[Entry]:
    events = client.http.items("/v1/events", EventView, cursor=str(start), at=size)
    return (Entry(event.leaf, event.payload) for event in islice(events, max(0, size - start)))
