"""Many events, in batches that a server takes."""

from collections.abc import Iterable, Iterator

from keys.dsse import Envelope
from kiledger.client.client import LedgerClient, Submitted
from ledger import limits
from ledger.errors import LedgerError


def in_batches(envelopes: Iterable[Envelope]) -> Iterator[list[Envelope]]:
    batch: list[Envelope] = []
    weight = 0
    for envelope in envelopes:
        batch.append(envelope)
        weight += len(envelope.payload)
        if len(batch) == limits.BATCH_EVENTS or weight > limits.BATCH_BYTES // 4:
            yield batch
            batch, weight = [], 0
    if batch:
        yield batch


def submit_all(client: LedgerClient, envelopes: Iterable[Envelope]) -> Iterator[Submitted | LedgerError]:
    return (outcome for batch in in_batches(envelopes) for outcome in client.submit_batch(batch))
