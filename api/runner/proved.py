"""A run as the log proves it, so that a runner need not take the server's word for a job."""

from datetime import datetime
from typing import Final

import msgspec

from api.client import LedgerClient
from keys.dsse import Envelope
from ledger.checkpoint import open_checkpoint
from ledger.errors import Tampering
from ledger.events.leaf import decode_leaf
from ledger.events.predicates import ManifestIngested
from ledger.events.statement import open_event
from ledger.export import Entry
from ledger.harness.reading import Original
from ledger.manifests.manifest import Manifest
from ledger.strict_json import parse_json
from projections import views
from projections.dossier import _OneRunState, parse_dossier, verify_dossier
from projections.replay import Replay, check_entry
from projections.rows import HistoryRow, RerunRow
from projections.rules import policy


class Forecast(msgspec.Struct, frozen=True):
    rerun: views.RerunView
    level: str
    contested: bool


class ProvedRun:
    """Its constructor is the check: every event's inclusion, signature and authority, and every manifest's digest."""

    def __init__(self, client: LedgerClient, digest: str) -> None:
        key = client.log_key
        reply = client.http.request("GET", f"/v1/runs/{digest}/dossier")
        dossier = parse_dossier(parse_json(reply.content, "dossier"))
        verified = verify_dossier(dossier, key)
        if verified.run != digest:
            raise Tampering("BAD_COVER", "cover", f"is for the run {verified.run}, not the one asked for")
        client.witness(open_checkpoint(dossier.checkpoint, key))
        replay, manifests = Replay(_OneRunState(digest, key)), dict[str, Manifest]()
        for entry in dossier.events:
            checked = check_entry(Entry(entry.leaf, entry.payload), key.name, decode_leaf(entry.leaf).index)
            replay.apply(checked)
            if checked.event.type == ManifestIngested.TYPE:
                manifests[checked.event.subject] = checked.event.manifests[0]
        self.original: Final = Original.among(manifests, digest)
        self._state, self._size, self._origin = replay.state, verified.size, key.name

    def request(self, request_id: str, runner: str) -> RerunRow:
        for row in self._state.reruns[self.original.run.digest]:
            if (row.request, row.runner) == (request_id, runner):
                return row
        why = "is in the server's queue for this runner, but the log holds no such request"
        raise Tampering("UNPROVED_REQUEST", f"request {request_id}", why)

    def forecast(self, result: Envelope, moment: datetime) -> Forecast:
        """What the ledger's own rules make of a signed result if it comes next, or their refusal."""
        event = open_event(result.payload, signature=result.signature, origin=self._origin)
        rows = policy.decide(self._state, event, self._size, moment)
        answered = next(row for row in rows if isinstance(row, RerunRow))
        after = next(row for row in rows if isinstance(row, HistoryRow))
        run = self._state.runs[answered.run]
        assert run is not None
        reruns = [answered if row.request == answered.request else row for row in self._state.reruns[run.digest]]
        view = views.rerun_views(run, reruns, moment)[reruns.index(answered)]
        return Forecast(view, after.level, after.contested)
