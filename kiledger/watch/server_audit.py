"""The live audit for a caller that has replayed the log itself. `live_audit` does both with one replay."""

from collections.abc import Callable

from kiledger.client.client import LedgerClient
from kiledger.watch.comparison import Comparison
from kiledger.watch.mismatches import Mismatch as Mismatch
from kiledger.watch.reference import reference_copy
from ledger.errors import Tampering, at_event
from projections.rules.ranking import Entrant
from projections.verify.replay import Applied, LogReplay

# A cohort's entrants with their ranks. Release 1.0 offered this name.
Order = list[tuple[int, Entrant]]


class ServerAudit:
    """Give `observe` to the offline audit, then call `compare` with its result."""

    def __init__(self, client: LedgerClient) -> None:
        self._client = client

    def observe(self, applied: Applied) -> None:
        """Keeps nothing. The reference copy needs the payloads, which a replay does not hand on."""

    def compare(self, replay: LogReplay, progress: Callable[[int, int], None]) -> list[Mismatch]:
        """Holds the server to its present export. Raises `Tampering` unless that is sound and extends `replay`."""
        size = replay.frontier.size
        with reference_copy(self._client) as copy:
            if copy.size < size:
                why = f"the log once had {size} events and now shows only {copy.size}"
                raise Tampering("ROLLBACK", at_event(copy.size), why)
            if copy.root_at(size) != replay.frontier.root():
                why = f"the history signed at size {copy.size} does not contain the one that was replayed"
                raise Tampering("FORK", f"the first {size} events", why)
            return list(Comparison(self._client, copy).mismatches(progress))
