"""A typed client that checks what a server sends.

It pins the log key, checks every receipt, and requires each checkpoint to extend the newest one it has seen.
It does not check levels and ranks: `verify` and `audit` recompute those.
"""

import secrets
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from itertools import islice
from pathlib import Path
from typing import Any, Final, Self, TypedDict, Unpack

import httpx
import msgspec

from keys.dsse import Envelope
from keys.ed25519 import PrivateKey
from keys.encoding import sha256_name
from keys.note import VerifierKey
from kiledger.arguments import KeyLike, PathLike, load_auditors, load_log_key, load_witnesses, names_digest
from kiledger.client.connection import Connection, copy_export
from kiledger.client.pin import Pin, fetch_tile
from kiledger.client.trust import Trust
from kiledger.credentials import load_key
from kiledger.saving import saving
from ledger import limits
from ledger.errors import LedgerError, NotFound, Tampering, Unavailable, Unreadable, at_event
from ledger.events import predicates as p
from ledger.events.predicates import POLICY, ManifestCorrected
from ledger.events.statement import Event, open_entry, open_event, sign_event
from ledger.files.source import InputFile, export_lines
from ledger.limits import CERTIFICATE_BYTES, DOSSIER_BYTES, PAGE_ITEMS
from ledger.manifests.fields import Metadata
from ledger.manifests.manifest import Manifest, parse_manifest
from ledger.shapes import convert
from ledger.times import format_time, now
from ledger.tlog import merkle, tiles
from ledger.tlog.checkpoint import Checkpoint, open_checkpoint, require_extends, rollback
from ledger.tlog.export import Entry, read_header
from ledger.tlog.receipt import Receipt, verify_receipt
from ledger.witnesses.policy import Witnessed, WitnessPolicy, require_witnessed
from projections import views
from projections.changes import Change, ChangePage, RankingChange
from projections.verify.certificate import VerifiedCertificate, parse_certificate, verify_certificate
from projections.verify.dossier import ReplayedDossier, replay_dossier
from projections.verify.dossier_format import parse_dossier
from projections.verify.files import parse_proof_json
from projections.verify.seal import open_seal, signed_by
from projections.wire import BatchReply, LogSize, ProvedEvent, error_of

_RUN_FILTERS: Final = (*(field.encode_name for field in msgspec.structs.fields(views.RunFilter)), "at", "limit")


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
        """`state` is a folder that keeps the pinned key and the newest checkpoint for later clients."""
        self.http: Final = Connection(url, patience_s=patience_s, transport=transport)
        trust = Trust(Path(state).expanduser(), self.http.url) if state else None
        self._pin = Pin(self.http, None if log_key is None else load_log_key(log_key), trust)
        self._last_verified: Checkpoint | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.http.close()

    # The log's key and its checkpoints.

    @property
    def log_key(self) -> VerifierKey:
        """The key given, else the key pinned for this address, else the one that the server states, now pinned."""
        return self._pin.log_key

    @property
    def log_key_was_given(self) -> bool:
        """False if the key is only what this address stated, now or on first use."""
        return self._pin.given_key is not None

    @property
    def previous_keys(self) -> list[VerifierKey]:
        """The keys that the server says were replaced, oldest first. They are used only to check older files."""
        return self._pin.previous_keys

    @property
    def newest(self) -> Checkpoint | None:
        """The newest checkpoint seen at this address, now or in an earlier run."""
        return self._pin.history.newest

    @newest.setter
    def newest(self, checkpoint: Checkpoint | None) -> None:
        self._pin.history.newest = checkpoint

    def checkpoint(self) -> Checkpoint:
        """The server's checkpoint, proved to extend everything seen before."""
        with self.noticing_a_new_key():
            return self._pin.history.current()

    def unproved_checkpoint(self) -> Checkpoint:
        """The server's checkpoint. Its signature is checked, but it is not compared with earlier ones."""
        with self.noticing_a_new_key():
            return self._pin.history.fetch()

    def remember(self, checkpoint: Checkpoint, tree: merkle.NodeReader | None = None) -> None:
        """Prove a checkpoint consistent with all earlier ones, and store it. With a `tree`, no hashes are fetched."""
        with self.noticing_a_new_key():
            self._pin.history.merge(checkpoint, tree)

    def require_consistent(self, checkpoint: Checkpoint) -> None:
        """Check a checkpoint that came with a receipt, dossier or export against those seen before."""
        if checkpoint is not self._last_verified:
            self.remember(checkpoint)
            self._last_verified = checkpoint

    witness = require_consistent  # its name in release 1.0

    def tile(self, tile: tiles.Tile) -> bytes:
        return fetch_tile(self._checked, tile)

    def file_named_by_key(self, name_file: Callable[[VerifierKey], Path]) -> Path:
        """The file that exists under any of the log's keys, or else a new one, so that it survives a change of key."""
        files = [name_file(key) for key in (*self.previous_keys, self.log_key)]
        return next((file for file in files if file.exists()), files[-1])

    @contextmanager
    def noticing_a_new_key(self) -> Iterator[None]:
        """Turn `WRONG_LOG_KEY` into `LOG_KEY_CHANGED` if the server says that it has replaced its key."""
        key = self.log_key
        try:
            yield
        except Tampering as fault:
            if fault.code == "WRONG_LOG_KEY":
                with suppress(Unavailable):
                    self._pin.require_stated(key, self.http.get("/v1/ledger", views.LedgerView))
            raise

    @property
    def _checked(self) -> Connection:
        return self._pin.checked_connection()

    # Reads that the client cannot check.

    def held(self, digests: Sequence[str], *, documents: bool = False) -> dict[str, views.ManifestStatus]:
        """The status of each of these manifests that the ledger holds."""
        parts = (digests[start : start + PAGE_ITEMS] for start in range(0, len(digests), PAGE_ITEMS))
        more = {"documents": True} if documents else {}
        pages = (
            self._checked.post("/v1/manifest-lookups", {"digests": part} | more, views.Page[views.ManifestStatus])
            for part in parts
        )
        return {status.digest: status for page in pages for status in page.items}

    def ledger(self) -> views.LedgerView:
        return self._checked.get("/v1/ledger", views.LedgerView)

    def time(self) -> datetime:
        """When an event would now be recorded. The log's time never goes back, and so can be ahead of the clock."""
        return max(now(), datetime.fromisoformat(self.ledger().recorded_at))

    def size_at(self, time: str) -> int:
        return self._checked.get("/v1/ledger/size", LogSize, time=time).size

    def run(self, digest: str, at: int | None = None) -> views.RunView:
        return self._checked.get(f"/v1/runs/{digest}", views.RunView, at=at)

    def runs(self, **filters: str | int | None) -> Iterator[views.RunView]:
        """Takes the filters of `GET /v1/runs`. `externalId` may be spelt `external_id`."""
        return self._checked.items("/v1/runs", views.RunView, **_run_filters(filters))

    def cohorts(self, **filters: str | int | None) -> Iterator[views.LedCohort]:
        """The cohorts that contain a run matching the filters of `runs`."""
        return self._checked.items("/v1/cohorts", views.LedCohort, **_run_filters(filters))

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

    def serving_cohort(self, key: str, at: int | None = None) -> Iterator[views.ComparedRun]:
        """The standing, valid ServingRuns that share a `serving.cohort_key`, best first."""
        return self._checked.items(f"/v1/serving-cohorts/{key}", views.ComparedRun, at=at)

    def records(self, cohort: str, at: int | None = None) -> Iterator[views.RecordRun]:
        return self._checked.items(f"/v1/cohorts/{cohort}/records", views.RecordRun, at=at)

    def cohort_history(self, cohort: str, since: int = 0, at: int | None = None) -> Iterator[RankingChange]:
        return self._checked.items(f"/v1/cohorts/{cohort}/history", RankingChange, since=since, at=at)

    def changes(
        self,
        since: int = 0,
        *,
        run: str | Iterable[str] | None = None,
        cohort: str | None = None,
        type: str | None = None,
        at: int | None = None,
        include: str | Iterable[str] = (),
    ) -> ChangePage:
        """All changes from a log size on, as one page. Its `size` is the `since` to ask with next time.

        `run` may be up to 100 runs. `include` adds any of `rank`, `correction`, `report` and `note`, or `all`.
        """
        size = self.ledger().size if at is None else at
        # Without their prefix, 100 digests fit the longest URL that common proxies take.
        runs = [each.removeprefix("sha256:") for each in ([run] if isinstance(run, str) else run or ())]
        kinds = [include] if isinstance(include, str) else list(include)
        if kinds or len(runs) > 1:
            self._require_include(size)
        query: dict[str, Any] = {"run": runs, "cohort": cohort, "type": type, "include": kinds, "at": size}
        items = self._checked.items("/v1/changes", Change, one_per_event=not kinds, since=since, **query)
        return ChangePage(list(items), None, size)

    def _require_include(self, size: int) -> None:
        """An older server ignores `include` and all but one run, which would pass for good news."""
        if self._checked.get("/v1/changes", ChangePage, since=size, at=size, include="note").include is msgspec.UNSET:
            why = "is older than release 1.2, so it follows one run and has no `include`; ask a newer node or a mirror"
            raise Unavailable("SERVER_TOO_OLD", self.http.url, why)

    def events(
        self, *, type: str | None = None, signer: str | None = None, subject: str | None = None, at: int | None = None
    ) -> Iterator[views.EventView]:
        """The events that match the filters. Use `event` to prove that one is in the log."""
        found = self._checked.items("/v1/events", views.EventView, type=type, signer=signer, subject=subject, at=at)
        # A server of release 1.0 ignores the filters, and the caller may go on to redact every event it gets.
        wanted = {"type": type, "signer": signer, "subject": subject}
        return (each for each in found if all(_matches(getattr(each, name), value) for name, value in wanted.items()))

    def banned_keys(self) -> Iterator[views.KeyView]:
        return (each for each in self._checked.items("/v1/keys", views.KeyView, banned=True) if each.banned)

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

    def rerun_plan(self, runner: str | None = None) -> list[views.PlannedRerun]:
        """The runs that are most worth a rerun, on any hardware."""
        return self._checked.get("/v1/rerun-plan", views.Page[views.PlannedRerun], runner=runner).items

    def reports(self, *, run: str | None = None, state: str | None = None) -> Iterator[views.ReportView]:
        return self._checked.items("/v1/reports", views.ReportView, run=run, state=state)

    def seals(self, *, latest: bool = False) -> Iterator[views.SealView]:
        """Newest first. `latest` asks only for the newest, and each auditor's newest."""
        return self._checked.items("/v1/seals", views.SealView, latest=latest or None)

    # Reads whose proofs or digests are checked.

    def event(self, name: str | int, *, witnessed: bool = False) -> tuple[Event, Receipt]:
        """An event by id, id prefix or index, with its signature and its inclusion checked."""
        name = str(name)
        found = self._checked.get(f"/v1/events/{name}", ProvedEvent, witnessed=witnessed or None)
        with self.noticing_a_new_key():
            leaf, checkpoint = verify_receipt(found.receipt, self.log_key, self._last_verified)
        self.require_consistent(checkpoint)
        if not names_digest(name, leaf.event) and not (name.isdigit() and int(name) == leaf.index):
            raise Tampering("BAD_RECEIPT", at_event(leaf.index), f"was served in place of the event {name}")
        return open_entry(leaf, found.payload, self.log_key.name), found.receipt

    def manifest(self, digest: str, *, at: int | None = None) -> Manifest:
        """A manifest, checked against the digest asked for."""
        document = self._checked.get(f"/v1/manifests/{digest}", dict[str, Any], at=at)
        manifest = parse_manifest(document, corrected=True)
        if not names_digest(digest, manifest.digest):
            raise Tampering("DIGEST_MISMATCH", f"manifest {digest}", f"was served with the digest {manifest.digest}")
        return manifest

    def as_ingested(self, manifests: Sequence[Manifest]) -> list[Manifest]:
        """The same manifests without their corrections, which must not change which entry of a file is a run's."""
        if not manifests or self.ledger().policy == POLICY:  # the first policy has no corrections
            return list(manifests)
        corrections = self.events(type=ManifestCorrected.TYPE, subject=None if manifests[1:] else manifests[0].digest)
        first = {each.subject: each.index for each in reversed(list(corrections))}
        return [
            self.manifest(each.digest, at=first[each.digest]) if each.digest in first else each for each in manifests
        ]

    def manifests(self, digests: Sequence[str]) -> dict[str, Manifest]:
        """Fetch many manifests by their whole digests, in few requests. The keys are the recomputed digests."""
        found: dict[str, Manifest] = {}
        wanted = list(digests)
        while held := self.held(wanted, documents=True):
            given = {digest: status.manifest for digest, status in held.items() if status.manifest and digest in wanted}
            parsed = [parse_manifest(each, corrected=True) for each in given.values()] or list(map(self.manifest, held))
            found |= {each.digest: each for each in parsed}
            wanted = [digest for digest in held if given and digest not in given]
        return found

    def dossier(
        self,
        digest: str,
        keep: Callable[[bytes], object] = lambda data: None,
        *,
        evidence: bool = False,
        at: int | None = None,
        witnessed: bool = False,
    ) -> ReplayedDossier:
        """A run as its dossier proves it. `keep` gets the bytes before they are checked: a bad dossier is evidence.

        `evidence` leaves out notes and reports. `at` and `witnessed` imply it.
        """
        evidence, known = evidence or witnessed or at is not None, self.newest
        query: dict[str, Any] = {"scope": "evidence" if evidence else None, "at": at, "witnessed": witnessed or None}
        data = self._checked.request("GET", f"/v1/runs/{digest}/dossier", most_bytes=DOSSIER_BYTES, **query).content
        keep(data)
        with self.noticing_a_new_key():
            replayed = replay_dossier(parse_dossier(parse_proof_json(data, "dossier")), self.log_key)
        cover = replayed.cover
        if not names_digest(digest, cover.run):
            raise Tampering("BAD_COVER", "cover", f"is for the run {cover.run}, not the one asked for")
        if cover.end != (at or cover.size):
            why = f"shows the run at size {cover.end}, not {at or cover.size} as asked; that could hide a retraction"
            raise Tampering("BAD_COVER", "cover", why)
        if cover.scope == "evidence" and not evidence:
            raise Tampering("BAD_COVER", "cover", "belongs to an evidence dossier, but a whole dossier was asked for")
        if not witnessed and known and cover.size < known.size:
            raise rollback(known, replayed.checkpoint).within("dossier")
        self.require_consistent(replayed.checkpoint)
        return replayed

    def save_dossier(
        self, run: str, file: PathLike, *, evidence: bool = False, at: int | None = None, witnessed: bool = False
    ) -> ReplayedDossier:
        """The file is written even if its check then fails, since a bad dossier is evidence."""
        return self.dossier(run, _saver(file), evidence=evidence, at=at, witnessed=witnessed)

    def certificate(
        self,
        run: str,
        keep: Callable[[bytes], object] = lambda data: None,
        *,
        auditors: KeyLike | Iterable[KeyLike] = (),
        quorum: int | None = None,
        size: int | None = None,
    ) -> VerifiedCertificate:
        """A run's level and rank under the seal of that size, or else the newest that enough auditors signed."""
        keys = load_auditors(auditors, quorum)
        size = size or (newest_seal(self, keys, quorum) if keys else None)
        data = self._checked.request(
            "GET", f"/v1/runs/{run}/certificate", most_bytes=CERTIFICATE_BYTES, size=size
        ).content
        keep(data)
        certificate = parse_certificate(parse_proof_json(data, "certificate"))
        with self.noticing_a_new_key():
            verified = verify_certificate(certificate, self.log_key, keys, quorum)
        if not names_digest(run, verified.run) or size not in (None, verified.size):
            why = f"is for the run {verified.run} at size {verified.size}, not the one asked for"
            raise Tampering("BAD_CERTIFICATE", "certificate", why)
        seal = open_seal(certificate.seal, self.log_key)
        self.require_in_history(Checkpoint(seal.size, seal.root, certificate.seal))
        return verified

    def save_certificate(
        self,
        run: str,
        file: PathLike,
        *,
        auditors: KeyLike | Iterable[KeyLike] = (),
        quorum: int | None = None,
        size: int | None = None,
    ) -> VerifiedCertificate:
        return self.certificate(run, _saver(file), auditors=auditors, quorum=quorum, size=size)

    def witnessed(self, witnesses: WitnessPolicy | PathLike) -> tuple[Witnessed, Checkpoint] | None:
        """The newest checkpoint that enough witnesses cosigned, proved consistent with the server's current one."""
        policy = load_witnesses(witnesses)
        try:
            with self.noticing_a_new_key():
                checkpoint = open_checkpoint(self._checked.request("GET", "/v1/witnessed").text, self.log_key)
        except NotFound:
            return None
        self.require_in_history(checkpoint)  # first, since a fork is one however few cosigned it
        return require_witnessed(checkpoint, policy, now()), checkpoint

    def save_export(self, file: PathLike) -> Checkpoint:
        with self.noticing_a_new_key(), saving(Path(file).expanduser()) as sink:
            checkpoint = copy_export(self._checked.download("/v1/export"), sink, self.log_key)
        self.require_consistent(checkpoint)
        return checkpoint

    def require_in_history(self, earlier: Checkpoint) -> None:
        """Prove that the server's present log extends a checkpoint."""
        current = self.checkpoint()
        require_extends(earlier, current, tiles.tile_reader(current.size, self.tile))

    # Signing and submitting.

    def sign(self, predicate: p.Predicate, *, subject: str, key: PrivateKey | PathLike) -> Envelope:
        if predicate.TYPE in p.ERASABLE and predicate.nonce is None:
            predicate = msgspec.structs.replace(predicate, nonce=new_nonce())
        return sign_event(predicate, subject=subject, origin=self.log_key.name, key=load_key(key), issued_at=now())

    def record(self, predicate: p.Predicate, *, subject: str, key: PrivateKey | PathLike) -> Submitted:
        """Sign an event and submit it."""
        return self.submit(self.sign(predicate, subject=subject, key=key))

    def attest(
        self, run: str, *, key: PrivateKey | PathLike, kind: p.AttestationKind, body: str, **more: Unpack[NoteDetails]
    ) -> Submitted:
        """Sign an attestation on a run, named by its digest or a prefix, and submit it."""
        note = p.AttestationFiled(kind=kind, body=body, **more)
        return self.record(note, subject=self.run(run).digest, key=key)

    def approve(
        self, act: Envelope, *, key: PrivateKey | PathLike, valid_for: timedelta = timedelta(days=1)
    ) -> Submitted:
        """As an admin, approve a guarded act that is signed but not yet submitted."""
        event = open_event(act.payload, signature=act.signature, origin=self.log_key.name)
        return self.record(p.ActApproved(expires_at=format_time(self.time() + valid_for)), subject=event.id, key=key)

    def correct(self, digest: str, *, key: PrivateKey | PathLike, reason: str, **changes: Any) -> Submitted:
        """Correct a manifest's metadata. Members that are not among the `changes` stay, and None removes one."""
        manifest = self.manifest(digest)
        correction = p.ManifestCorrected(metadata=changed_metadata(manifest, changes), reason=reason)
        return self.record(correction, subject=manifest.digest, key=key)

    def submit(self, envelope: Envelope) -> Submitted:
        _ = self._pin.history  # an unusable state folder fails before anything is appended
        response = self._checked.request("POST", "/v1/events", body=msgspec.json.encode(envelope.to_json()))
        receipt = self.http.decode(response, Receipt)
        self._check_receipt(receipt, envelope)
        return Submitted(receipt, response.status_code == 201)

    def submit_batch(self, envelopes: Sequence[Envelope]) -> list[Submitted | LedgerError]:
        return self.check_batch(envelopes, self.send_batch(envelopes))

    def send_batch(self, envelopes: Sequence[Envelope]) -> BatchReply:
        """The first half of `submit_batch`. It may run in another thread."""
        _ = self._pin.history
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

    def _check_receipt(self, receipt: Receipt, sent: Envelope) -> None:
        with self.noticing_a_new_key():
            leaf, checkpoint = verify_receipt(receipt, self.log_key, self._last_verified)
        if leaf.event != sha256_name(sent.payload):
            raise Tampering("BAD_RECEIPT", at_event(leaf.index), "the receipt is for another event than the one sent")
        if leaf.signature != sent.signature:
            open_entry(leaf, sent.payload, self.log_key.name)  # a repeated event may have two valid signatures
        self.require_consistent(checkpoint)


def newest_seal(
    client: LedgerClient, auditors: Collection[VerifierKey], quorum: int | None, *, witnessed: int | None = None
) -> int:
    """The size of the newest seal that enough of the auditors signed, and that is not beyond the witnessed size."""
    needed = quorum or len(auditors)
    for view in client.seals():
        is_audited = len(signed_by(view.seal, auditors, client.log_key)) >= needed
        if is_audited and (witnessed is None or view.size <= witnessed):
            return view.size
    lack = "has no seal" if witnessed is None else f"has no seal at or below the witnessed size, {witnessed:,}"
    if needed:
        raise NotFound("TOO_FEW_AUDITORS", client.http.url, f"{lack} that {needed} of these auditors signed")
    raise NotFound("NOT_SEALED", client.http.url, f"{lack}; its operator makes one with `kiledger seal`")


def new_nonce() -> str:
    """Without a nonce, erased text could be guessed from the event id that stays in the log."""
    return secrets.token_hex(16)


def changed_metadata(manifest: Manifest, changes: Mapping[str, Any]) -> Metadata:
    members = {name: value for name, value in {**manifest.document["metadata"], **changes}.items() if value is not None}
    return convert(members, Metadata, "metadata")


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


def served_entries(client: LedgerClient, start: int, size: int) -> Iterator[Entry]:
    """The server's events from `start` up to `size`, not yet checked."""
    events = client.http.items("/v1/events", views.EventView, cursor=str(start), at=size)
    return (Entry(event.leaf, event.payload) for event in islice(events, max(0, size - start)))


@contextmanager
def served_export(client: LedgerClient, folder: Path) -> Iterator[tuple[Iterator[bytes], Checkpoint]]:
    """The export's lines after its header, and its checkpoint. It is saved to `folder` first: a replay reads slowly."""
    file = folder / "export.part"
    try:
        with file.open("wb") as sink:
            copy_export(client.http.download("/v1/export"), sink, client.log_key)
        lines = export_lines(InputFile(file))
        yield lines, read_header(lines, client.log_key)
    finally:
        file.unlink(missing_ok=True)


def _run_filters(filters: dict[str, str | int | None]) -> dict[str, Any]:
    if "external_id" in filters:
        filters["externalId"] = filters.pop("external_id")
    if unknown := filters.keys() - _RUN_FILTERS:  # the server would ignore it, and list every run
        raise Unreadable("UNKNOWN_FILTER", min(unknown), f"is not one of {', '.join(_RUN_FILTERS)}")
    return filters


def _matches(found: str, start: str | None) -> bool:
    return found.removeprefix("sha256:").startswith((start or "").lower().removeprefix("sha256:"))


def _saver(file: PathLike) -> Callable[[bytes], None]:
    def save(data: bytes) -> None:
        with saving(Path(file).expanduser()) as sink:
            sink.write(data)

    return save
