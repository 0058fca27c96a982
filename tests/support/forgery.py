"""A dishonest operator: holds the real log key, and signs whatever history it likes."""

import httpx
import msgspec
from msgspec.structs import replace

from ledger.events.statement import encode_leaf, open_envelope
from ledger.times import format_time
from ledger.tlog import merkle
from ledger.tlog.checkpoint import sign_checkpoint
from ledger.tlog.export import Entry, export_chunks
from ledger.tlog.leaf import decode_leaf
from ledger.tlog.tiles import Tile, hash_tile
from projections.queries.lookups import event_view
from projections.verify.dossier_format import DOSSIER_FORMAT, DOSSIER_V2_FORMAT, Dossier, ProvedEntry, sign_cover
from projections.views import Page
from tests.support.desk import ORIGIN, encoded


class Forgery:
    """`events` is a list of [leaf, payload] to edit at will. Indexes are renumbered when it is signed."""

    def __init__(self, desk):
        self._desk, self.log_key = desk, desk.node.signing_key
        self.events = [[decode_leaf(entry.leaf), entry.payload] for entry in desk.entries()]

    def append(self, predicate, subject, key=None):
        """Add an event that no rule has seen. Returns its index."""
        return self.append_signed(self._desk.sign(predicate, subject, key))

    def append_signed(self, envelope):
        event = open_envelope(encoded(envelope), ORIGIN)
        self.events.append([decode_leaf(encode_leaf(event, 0, format_time(self._desk.now()))), event.payload])
        return len(self.events) - 1

    def edit_leaf(self, index, **fields):
        self.events[index][0] = replace(self.events[index][0], **fields)
        return index

    def export(self):
        entries, checkpoint, _ = self._signed()
        return b"".join(export_chunks(checkpoint.text, [entries]))

    def dossier(self, run, indexes, **scoped):
        entries, checkpoint, tree = self._signed()
        proofs = merkle.prove_inclusions(indexes, checkpoint.size, tree.read)
        events = [
            ProvedEntry(entries[index].leaf, entries[index].payload, proof)
            for index, proof in zip(indexes, proofs, strict=True)
        ]
        cover = sign_cover(run, checkpoint, indexes, self.log_key, self._desk.now(), **scoped)
        return msgspec.json.encode(
            Dossier(DOSSIER_V2_FORMAT if scoped else DOSSIER_FORMAT, checkpoint.text, events, cover)
        )

    def answer(self, request):
        """For a `Front`: serves this history's checkpoint, tiles and events."""
        entries, checkpoint, tree = self._signed()
        if request.route == "/checkpoint":
            return 200, {}, [checkpoint.text.encode()]
        if request.route.startswith("/tile/"):
            return 200, {}, [hash_tile(Tile.from_path(request.route[1:]), tree.read)]
        if request.route == "/v1/events":
            start = int(httpx.URL(request.path).params["cursor"])
            return 200, {}, [msgspec.json.encode(Page(list(map(event_view, entries[start:]))))]
        return None

    def _signed(self):
        entries = [
            Entry(msgspec.json.encode(replace(leaf, index=index)), payload)
            for index, (leaf, payload) in enumerate(self.events)
        ]
        frontier, tree = merkle.Frontier(), merkle.MemoryTree()
        for entry in entries:
            tree.add(frontier.append(merkle.leaf_hash(entry.leaf)))
        return (entries, sign_checkpoint(len(entries), frontier.root(), origin=ORIGIN, key=self.log_key), tree)
