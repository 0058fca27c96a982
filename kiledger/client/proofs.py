"""Reads whose answers are proved before they are given back."""

from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

from keys.note import VerifierKey
from kiledger.arguments import KeyLike, PathLike, load_auditors, load_witnesses
from kiledger.client.copies import copy_export
from kiledger.client.lookups import Lookups
from kiledger.saving import saving
from ledger.errors import NotFound, Tampering, at_event
from ledger.events.entries import open_entry
from ledger.events.statement import Event
from ledger.limits import DOSSIER_BYTES
from ledger.manifests.manifest import Manifest, parse_manifest
from ledger.strict_json import parse_json
from ledger.tlog import tiles
from ledger.tlog.checkpoint import Checkpoint, open_checkpoint, require_extends, rollback
from ledger.tlog.receipt import Receipt, verify_receipt
from ledger.witnesses.policy import WitnessPolicy
from ledger.witnesses.quorum import Witnessed, require_witnessed
from projections.verify.certificate import VerifiedCertificate, parse_certificate, verify_certificate
from projections.verify.dossier import ReplayedDossier, replay_dossier
from projections.verify.dossier_format import parse_dossier
from projections.verify.seal import open_seal, signed_by
from projections.wire import ProvedEvent


class Proofs(Lookups):
    def event(self, name: str | int, *, witnessed: bool = False) -> tuple[Event, Receipt]:
        """An event by id, id prefix or index, with its signature and its inclusion checked."""
        name = str(name)
        found = self._checked.get(f"/v1/events/{name}", ProvedEvent, witnessed=witnessed or None)
        with self.noticing_a_new_key():
            leaf, checkpoint = verify_receipt(found.receipt, self.log_key, self._last_verified)
        self.require_consistent(checkpoint)
        if not _is_named(leaf.event, name) and not (name.isdigit() and int(name) == leaf.index):
            raise Tampering("BAD_RECEIPT", at_event(leaf.index), f"was served in place of the event {name}")
        return open_entry(leaf, found.payload, self.log_key.name), found.receipt

    def manifest(self, digest: str) -> Manifest:
        """A manifest, checked against the digest asked for."""
        manifest = parse_manifest(self._checked.get(f"/v1/manifests/{digest}", dict[str, Any]), corrected=True)
        if not _is_named(manifest.digest, digest):
            raise Tampering("DIGEST_MISMATCH", f"manifest {digest}", f"was served with the digest {manifest.digest}")
        return manifest

    def manifests(self, digests: Sequence[str]) -> dict[str, Manifest]:
        """Those of the whole digests that the ledger holds, in few requests. Each is under the digest that it has."""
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
            replayed = replay_dossier(parse_dossier(parse_json(data, "dossier")), self.log_key)
        cover = replayed.cover
        if not _is_named(cover.run, digest):
            raise Tampering("BAD_COVER", "cover", f"is for the run {cover.run}, not the one asked for")
        if cover.end != (at or cover.size):
            why = f"shows the run at size {cover.end}, not {at or cover.size} as asked; that could hide a retraction"
            raise Tampering("BAD_COVER", "cover", why)
        if cover.scope == "evidence" and not evidence:
            raise Tampering("BAD_COVER", "cover", "is of an evidence dossier, and a whole one was asked for")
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
        size = size or (self._newest_audited(keys, quorum or len(keys)) if keys else None)
        data = self._checked.request("GET", f"/v1/runs/{run}/certificate", size=size).content
        keep(data)
        certificate = parse_certificate(parse_json(data, "certificate"))
        with self.noticing_a_new_key():
            verified = verify_certificate(certificate, self.log_key, keys, quorum)
        if not _is_named(verified.run, run) or size not in (None, verified.size):
            why = f"is for the run {verified.run} at size {verified.size}, not the one asked for"
            raise Tampering("BAD_CERTIFICATE", "certificate", why)
        seal = open_seal(certificate.seal, self.log_key)
        self._require_in_history(Checkpoint(seal.size, seal.root, certificate.seal))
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
        """The newest checkpoint that met the quorum, proved to be of the history that this client is shown."""
        policy = load_witnesses(witnesses)
        try:
            with self.noticing_a_new_key():
                checkpoint = open_checkpoint(self._checked.request("GET", "/v1/witnessed").text, self.log_key)
        except NotFound:
            return None
        found = require_witnessed(checkpoint, policy)
        self._require_in_history(checkpoint)
        return found, checkpoint

    def save_export(self, file: PathLike) -> Checkpoint:
        with self.noticing_a_new_key(), saving(Path(file).expanduser()) as sink:
            checkpoint = copy_export(self._checked.download("/v1/export"), sink, self.log_key)
        self.require_consistent(checkpoint)
        return checkpoint

    def _newest_audited(self, auditors: Collection[VerifierKey], needed: int) -> int:
        for view in self.seals():
            if view.auditors and len(signed_by(view.seal, auditors, self.log_key)) >= needed:
                return view.size
        raise NotFound("TOO_FEW_AUDITORS", self.http.url, f"has no seal that {needed} of these auditors signed")

    def _require_in_history(self, earlier: Checkpoint) -> None:
        current = self.checkpoint()
        require_extends(earlier, current, tiles.tile_reader(current.size, self.tile))


def _saver(file: PathLike) -> Callable[[bytes], None]:
    def save(data: bytes) -> None:
        with saving(Path(file).expanduser()) as sink:
            sink.write(data)

    return save


def _is_named(digest: str, name: str) -> bool:
    """Whether `name` is the digest or its prefix, in any spelling that the server takes."""
    digits = name.lower().removeprefix("sha256:")
    return len(digits) >= 8 and digest.removeprefix("sha256:").startswith(digits)
