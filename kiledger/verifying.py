"""Checking a certificate, a dossier, a receipt, a checkpoint or a cited folder, offline."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import msgspec

from keys.note import VerifierKey
from kiledger.arguments import KeyLike, PathLike, input_file, load_auditors, load_log_key, load_witnesses
from ledger.errors import Tampering, Unreadable, errors_within
from ledger.files.source import STDIN
from ledger.times import now
from ledger.tlog.checkpoint import Checkpoint, open_checkpoint
from ledger.tlog.leaf import Leaf
from ledger.tlog.receipt import Receipt, verify_receipt
from ledger.witnesses.policy import Witnessed, WitnessPolicy, require_witnessed
from projections.verify.certificate import Certificate, VerifiedCertificate, verify_certificate
from projections.verify.dossier_format import Dossier
from projections.verify.files import BareProof, is_export, read_proof_as_given
from projections.verify.freshness import require_fresh
from projections.verify.seal import is_seal

if TYPE_CHECKING:
    from kiledger.citations.checking import VerifiedCitations
    from projections.verify.dossier import VerifiedDossier

    Verified: TypeAlias = "VerifiedCertificate | VerifiedDossier | VerifiedReceipt | Checkpoint | VerifiedCitations"


class VerifiedReceipt(Leaf, frozen=True):
    """The event's leaf, and the size of the log that was proved to hold it."""

    size: int


class CheckpointOnly(Checkpoint, frozen=True):
    """The checkpoint inside a bare tlog-proof. The log signed it, but no event was proved to be under it."""

    note: str = (
        "Only the checkpoint's signature was checked, and no event: a bare proof lacks the event's leaf. To check "
        'inclusion, verify the whole receipt, the JSON with "event", "index", "leaf" and "proof". '
        "GET /v1/events/{id} gives one."
    )


def verify(
    proof: PathLike | Receipt,
    log_key: KeyLike,
    *,
    auditors: KeyLike | Iterable[KeyLike] = (),
    quorum: int | None = None,
    witnesses: WitnessPolicy | PathLike | None = None,
    max_age: timedelta | None = None,
) -> "Verified":
    """Check a certificate, a dossier, a receipt or a checkpoint. For a dossier, recompute the run's level.

    A certificate must be signed by `quorum` of the `auditors`, by default all. Any other proof's checkpoint must meet
    the quorum of `witnesses`. A bare tlog-proof gives a `CheckpointOnly`, which says nothing of any event.
    With `max_age`, a proof is `STALE` unless its seal, its newest event or its cosignatures are that recent.
    In a folder that `cite` wrote, `auditors` apply to the certificates, `witnesses` to the dossiers, and `max_age` to
    the seal.
    """
    return verify_with_witnesses(proof, log_key, auditors, quorum, witnesses, max_age)[0]


def verify_with_witnesses(
    proof: PathLike | Receipt,
    log_key: KeyLike,
    auditors: KeyLike | Iterable[KeyLike],
    quorum: int | None,
    witnesses: WitnessPolicy | PathLike | None,
    max_age: timedelta | None = None,
) -> tuple["Verified", Witnessed | None]:
    key, keys = load_log_key(log_key), load_auditors(auditors, quorum)
    policy = None if witnesses is None else load_witnesses(witnesses)
    if not isinstance(proof, Receipt) and proof not in ("", STDIN) and (folder := Path(proof).expanduser()).is_dir():
        from kiledger.citations.checking import Trusted, verify_folder  # it loads the policy

        return verify_folder(folder, Trusted(key, keys, quorum, policy), max_age), None
    parsed, place = _read(proof)
    with place:
        if isinstance(parsed, Certificate):
            if policy:
                why = "is a certificate, which witnesses do not sign; give auditors instead"
                raise Tampering("TOO_FEW_WITNESSES", "this proof", why)
            certified = verify_certificate(parsed, key, keys, quorum)
            if max_age is not None:
                require_fresh(certified.recorded_at, max_age, now(), "Fetch a certificate under a newer seal")
            return certified, None
        if keys:
            raise Tampering("TOO_FEW_AUDITORS", "this proof", "is not a certificate, so auditors do not apply to it")
        verified, checkpoint = _under_checkpoint(parsed, key)
        witnessed = require_witnessed(checkpoint, policy, now()) if policy else None
        if max_age is not None:
            advice = "Only cosignatures show that it was current later: fetch it as witnessed, and name the witnesses"
            require_fresh(_last_known_current(verified, witnessed), max_age, now(), advice)
        return verified, witnessed


def _last_known_current(verified: "Verified", witnessed: Witnessed | None) -> str | None:
    """A cover's time is not used, because a node on an old copy of the log signs it as today."""
    recorded_at = None if isinstance(verified, Checkpoint) else verified.recorded_at
    # Witnesses date the whole checkpoint, which says nothing of a dossier that stops short of it.
    is_past = getattr(verified, "at", verified.size) < verified.size
    return (witnessed.cosigned_at if witnessed and not is_past else None) or recorded_at


def _read(
    proof: PathLike | Receipt,
) -> tuple[Dossier | Certificate | Receipt | BareProof | str, AbstractContextManager[None]]:
    """The parsed proof, and a context manager that adds its file's name to any error."""
    if isinstance(proof, Receipt):
        return proof, nullcontext()
    file = input_file(proof)
    if is_export(file):
        raise Unreadable("WRONG_FORMAT", file.name, "is an export; check it with `kiledger audit`")
    if isinstance(parsed := read_proof_as_given(file), str) and is_seal(parsed):
        raise Unreadable("WRONG_FORMAT", file.name, "is only a seal; check an export against it with `audit --against`")
    return parsed, errors_within(file.name)


def _under_checkpoint(
    proof: Dossier | Receipt | BareProof | str, log_key: VerifierKey
) -> tuple["Verified", Checkpoint]:
    if isinstance(proof, Receipt):
        leaf, checkpoint = verify_receipt(proof, log_key)
        return VerifiedReceipt(**msgspec.structs.asdict(leaf), size=checkpoint.size), checkpoint
    checkpoint = open_checkpoint(proof if isinstance(proof, str) else proof.checkpoint, log_key)
    if isinstance(proof, Dossier):
        from projections.verify.dossier import verify_dossier  # no other proof needs the policy

        return verify_dossier(proof, log_key), checkpoint
    return checkpoint if isinstance(proof, str) else CheckpointOnly(*msgspec.structs.astuple(checkpoint)), checkpoint
