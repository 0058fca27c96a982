"""A typed client that takes nothing on trust.

It pins the log key, checks every receipt, and demands that each checkpoint extend the newest one it has seen.
Levels and ranks are the server's word until `verify` or `audit` recomputes them.
"""

import secrets
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Final, Self, TypedDict, Unpack

import httpx
import msgspec

from keys.dsse import Envelope
from keys.ed25519 import PrivateKey
from keys.encoding import sha256_name
from keys.errors import FormatError
from keys.note import VerifierKey
from kiledger.arguments import PathLike, load_log_key
from kiledger.client.connection import Connection
from kiledger.client.consistency import SeenHistory, fetch_tile
from kiledger.client.copies import copy_export, saving
from kiledger.client.trust import Trust, warn_if_unsaved
from kiledger.credentials import load_key
from ledger.errors import LedgerError, Tampering, Unreadable, at_event
from ledger.events.entries import open_entry
from ledger.events.predicates import ERASABLE, AttestationFiled, AttestationKind, Predicate
from ledger.events.statement import Event, sign_event
from ledger.limits import DOSSIER_BYTES, PAGE_ITEMS
from ledger.manifests.manifest import Manifest, parse_manifest
from ledger.strict_json import parse_json
from ledger.times import now
from ledger.tlog import merkle, tiles
from ledger.tlog.checkpoint import Checkpoint
from ledger.tlog.receipt import Receipt, verify_receipt
from projections import views
from projections.verify.dossier import ReplayedDossier, parse_dossier, replay_dossier
from projections.wire import BatchReply, LogSize, ProvedEvent, error_of

_RUN_FILTERS: Final = ("q", "source", "externalId", "level", "hardware", "cohort", "at", "limit")


class NoteDetails(TypedDict, total=False):
    author: str
    evidence_url: str
    observed_ns: int
    environment_summary: str
    artifact_digest: str


class Submitted(msgspec.Struct, frozen=True):
    receipt: Receipt
    # False if the event was in the log already.
    new: bool


def new_nonce() -> str:
    """Without one, erased text could be guessed back from the event id that stays in the log."""
    return secrets.token_hex(16)


class LedgerClient:
    def __init__(
        self,
        url: str,
        *,
        log_key: VerifierKey | PathLike | None = None,
        state: PathLike | None = None,
        patience_s: float = 30,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        """`state` is the folder in which the pin and the newest checkpoint outlive this object."""
        self.http: Final = Connection(url, patience_s=patience_s, transport=transport)
        self._trust = Trust(Path(state).expanduser(), self.http.url) if state else None
        self._given_key = None if log_key is None else load_log_key(log_key)
        self._last_verified: Checkpoint | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.http.close()

    @cached_property
    def log_key(self) -> VerifierKey:
        """The key given, else the key pinned for this address, else the one that the server states, now pinned."""
        try:
            pinned = self._trust.pinned() if self._trust else None
        except Unreadable:
            if not self._given_key:
                raise
            pinned = None
        expected, stated = self._given_key or pinned, self.http.get("/v1/ledger", views.LedgerView).log_key
        if expected and stated != str(expected):
            why = f"states the log key {stated}, not {expected}"
            if self._given_key:
                why += ", which was given (on the command line, as --log-key or KILEDGER_LOG_KEY)"
            else:
                why += ", which was pinned on first use. If you know why it changed, pass the new one as --log-key"
            raise Tampering("WRONG_LOG_KEY", self.http.url, why)
        try:
            key = VerifierKey.parse(stated)
        except FormatError as cause:
            raise Tampering("WRONG_LOG_KEY", self.http.url, f"states a log key that {cause}") from None
        if self._trust and key != pinned:
            with warn_if_unsaved():
                self._trust.pin(key)
        return key

    @property
    def newest(self) -> Checkpoint | None:
        """The newest checkpoint seen at this address, now or in an earlier run."""
        return self._seen.newest

    @newest.setter
    def newest(self, checkpoint: Checkpoint | None) -> None:
        self._seen.newest = checkpoint

    def checkpoint(self) -> Checkpoint:
        """The server's checkpoint, proved to extend everything seen before."""
        return self._seen.current()

    def unproved_checkpoint(self) -> Checkpoint:
        """Signed by the log, but not yet tied to earlier ones."""
        return self._seen.fetch()

    def remember(self, checkpoint: Checkpoint, tree: merkle.NodeReader | None = None) -> None:
        """Prove it consistent with everything seen, and keep it. `tree` has its hashes, in place of the server."""
        self._seen.merge(checkpoint, tree)

    def sign(self, predicate: Predicate, *, subject: str, key: PrivateKey | PathLike) -> Envelope:
        if predicate.TYPE in ERASABLE and predicate.nonce is None:
            predicate = msgspec.structs.replace(predicate, nonce=new_nonce())
        return sign_event(predicate, subject=subject, origin=self.log_key.name, key=load_key(key), issued_at=now())

    def record(self, predicate: Predicate, *, subject: str, key: PrivateKey | PathLike) -> Submitted:
        """Sign an event and submit it."""
        return self.submit(self.sign(predicate, subject=subject, key=key))

    def attest(
        self, run: str, *, key: PrivateKey | PathLike, kind: AttestationKind, body: str, **more: Unpack[NoteDetails]
    ) -> Submitted:
        """Sign an attestation on a run, named by its digest or a prefix, and submit it."""
        note = AttestationFiled(kind=kind, body=body, **more)
        return self.record(note, subject=self.run(run).digest, key=key)

    def submit(self, envelope: Envelope) -> Submitted:
        _ = self._seen  # an unusable state folder fails before anything is appended
        response = self._checked.request("POST", "/v1/events", body=msgspec.json.encode(envelope.to_json()))
        receipt = self.http.decode(response, Receipt)
        self._check_receipt(receipt, envelope)
        return Submitted(receipt, response.status_code == 201)

    def submit_batch(self, envelopes: Sequence[Envelope]) -> list[Submitted | LedgerError]:
        return self.check_batch(envelopes, self.send_batch(envelopes))

    def send_batch(self, envelopes: Sequence[Envelope]) -> BatchReply:
        """The first half of `submit_batch`. It may run in another thread."""
        _ = self._seen
        return self._checked.post("/v1/events/batch", [envelope.to_json() for envelope in envelopes], BatchReply)

    def check_batch(self, envelopes: Sequence[Envelope], reply: BatchReply) -> list[Submitted | LedgerError]:
        if len(reply.items) != len(envelopes):
            raise Tampering("BAD_RECEIPT", "batch", f"has {len(reply.items)} answers for {len(envelopes)} events")
        outcomes: list[Submitted | LedgerError] = []
        for envelope, item in zip(envelopes, reply.items, strict=True):
            if item.receipt:
                self._check_receipt(item.receipt, envelope)
                outcomes.append(Submitted(item.receipt, item.status == 201))
            elif item.problem:
                outcomes.append(error_of(item.problem))
            else:
                raise Tampering("BAD_RECEIPT", "batch", "has an answer with neither receipt nor problem")
        return outcomes

    def event(self, name: str | int) -> tuple[Event, Receipt]:
        """An event by id, id prefix or index, with its signature and its inclusion checked."""
        name = str(name)
        found = self._checked.get(f"/v1/events/{name}", ProvedEvent)
        leaf, checkpoint = verify_receipt(found.receipt, self.log_key, self._last_verified)
        self.require_consistent(checkpoint)
        if not _is_named(leaf.event, name) and not (name.isdigit() and int(name) == leaf.index):
            raise Tampering("BAD_RECEIPT", at_event(leaf.index), f"was served in place of the event {name}")
        return open_entry(leaf, found.payload, self.log_key.name), found.receipt

    def manifest(self, digest: str) -> Manifest:
        """A manifest, checked against the digest asked for."""
        manifest = parse_manifest(self._checked.get(f"/v1/manifests/{digest}", dict[str, Any]))
        if not _is_named(manifest.digest, digest):
            raise Tampering("DIGEST_MISMATCH", f"manifest {digest}", f"was served with the digest {manifest.digest}")
        return manifest

    def dossier(self, digest: str, keep: Callable[[bytes], object] = lambda data: None) -> ReplayedDossier:
        """A run as its dossier proves it. `keep` gets the bytes before they are checked: a bad dossier is evidence."""
        data = self._checked.request("GET", f"/v1/runs/{digest}/dossier", most_bytes=DOSSIER_BYTES).content
        keep(data)
        replayed = replay_dossier(parse_dossier(parse_json(data, "dossier")), self.log_key)
        if not _is_named(replayed.cover.run, digest):
            raise Tampering("BAD_COVER", "cover", f"is for the run {replayed.cover.run}, not the one asked for")
        self.require_consistent(replayed.checkpoint)
        return replayed

    def save_dossier(self, run: str, file: PathLike) -> ReplayedDossier:
        """The file is written even if its check then fails, since a bad dossier is evidence."""

        def keep(data: bytes) -> None:
            with saving(Path(file).expanduser()) as sink:
                sink.write(data)

        return self.dossier(run, keep)

    def save_export(self, file: PathLike) -> Checkpoint:
        with saving(Path(file).expanduser()) as sink:
            checkpoint = copy_export(self._checked.download("/v1/export"), sink, self.log_key)
        self.require_consistent(checkpoint)
        return checkpoint

    def held(self, digests: Sequence[str]) -> dict[str, views.ManifestStatus]:
        """Those of the manifests that the ledger has."""
        parts = (digests[start : start + PAGE_ITEMS] for start in range(0, len(digests), PAGE_ITEMS))
        pages = (
            self._checked.post("/v1/manifest-lookups", {"digests": part}, views.Page[views.ManifestStatus])
            for part in parts
        )
        return {status.digest: status for page in pages for status in page.items}

    def ledger(self) -> views.LedgerView:
        return self._checked.get("/v1/ledger", views.LedgerView)

    def size_at(self, time: str) -> int:
        return self._checked.get("/v1/ledger/size", LogSize, time=time).size

    def run(self, digest: str, at: int | None = None) -> views.RunView:
        return self._checked.get(f"/v1/runs/{digest}", views.RunView, at=at)

    def runs(self, **filters: str | int | None) -> Iterator[views.RunView]:
        """Takes the filters of `GET /v1/runs`. `externalId` may be spelt `external_id`."""
        if "external_id" in filters:
            filters["externalId"] = filters.pop("external_id")
        if unknown := filters.keys() - _RUN_FILTERS:  # the server would ignore it, and list every run
            raise Unreadable("UNKNOWN_FILTER", min(unknown), f"is not one of {', '.join(_RUN_FILTERS)}")
        return self._checked.items("/v1/runs", views.RunView, cursor=None, **filters)

    def history(self, digest: str, at: int | None = None) -> Iterator[views.HistoryItem]:
        return self._checked.items(f"/v1/runs/{digest}/history", views.HistoryItem, at=at)

    def run_reruns(self, digest: str, at: int | None = None) -> Iterator[views.RerunView]:
        return self._checked.items(f"/v1/runs/{digest}/reruns", views.RerunView, at=at)

    def attestations(
        self, digest: str, at: int | None = None, *, signer: str | None = None
    ) -> Iterator[views.AttestationView]:
        return self._checked.items(f"/v1/runs/{digest}/attestations", views.AttestationView, at=at, signer=signer)

    def cohort(
        self, name: str, at: int | None = None, *, limit: int = PAGE_ITEMS, cursor: str | None = None
    ) -> views.CohortPage:
        return self._checked.get(f"/v1/cohorts/{name}", views.CohortPage, at=at, limit=limit, cursor=cursor)

    def records(self, cohort: str, at: int | None = None) -> Iterator[views.RecordRun]:
        return self._checked.items(f"/v1/cohorts/{cohort}/records", views.RecordRun, at=at)

    def granted_keys(self) -> Iterator[views.KeyView]:
        return self._checked.items("/v1/keys", views.KeyView)

    def key(self, name: str) -> views.KeyView:
        return self._checked.get(f"/v1/keys/{name}", views.KeyView)

    def acts(self, key_id: str, since: int = 0) -> Iterator[views.EventView]:
        return self._checked.items(f"/v1/keys/{key_id}/acts", views.EventView, cursor=str(since))

    def level_changes(self, event: str) -> Iterator[views.LevelChange]:
        return self._checked.items(f"/v1/events/{event}/level-changes", views.LevelChange)

    def reruns(self, *, runner: str | None = None, state: str | None = None) -> Iterator[views.RerunView]:
        return self._checked.items("/v1/reruns", views.RerunView, runner=runner, state=state)

    def reports(self, *, run: str | None = None, state: str | None = None) -> Iterator[views.ReportView]:
        return self._checked.items("/v1/reports", views.ReportView, run=run, state=state)

    def tile(self, tile: tiles.Tile) -> bytes:
        """A tile that a signed checkpoint implies, so its absence is the log's fault."""
        return fetch_tile(self._checked, tile)

    @property
    def _checked(self) -> Connection:
        """The connection, once the server has stated the log key that was given or pinned."""
        if self._given_key or self._trust:
            _ = self.log_key
        return self.http

    @cached_property
    def _seen(self) -> SeenHistory:
        return SeenHistory(self.http, self.log_key, self._trust)

    def _check_receipt(self, receipt: Receipt, sent: Envelope) -> None:
        leaf, checkpoint = verify_receipt(receipt, self.log_key, self._last_verified)
        if leaf.event != sha256_name(sent.payload):
            raise Tampering("BAD_RECEIPT", at_event(leaf.index), "the receipt is for another event than the one sent")
        if leaf.signature != sent.signature:
            open_entry(leaf, sent.payload, self.log_key.name)  # a repeat may have been signed twice, both validly
        self.require_consistent(checkpoint)

    def require_consistent(self, checkpoint: Checkpoint) -> None:
        """Tie a checkpoint that came with a receipt, dossier or export to those seen before."""
        if checkpoint is not self._last_verified:
            self.remember(checkpoint)
            self._last_verified = checkpoint

    witness = require_consistent  # its name in release 1.0


def _is_named(digest: str, name: str) -> bool:
    """Whether `name` is the digest or its prefix, in any spelling that the server takes."""
    digits = name.lower().removeprefix("sha256:")
    return len(digits) >= 8 and digest.removeprefix("sha256:").startswith(digits)
