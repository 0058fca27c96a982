"""A certificate proves that one run's result is in a seal. Checking it needs hashes and signatures, but no rules."""

from collections.abc import Collection
from typing import Annotated, Any, Final

import msgspec

from keys.note import VerifierKey
from ledger.canonical import canonical_json
from ledger.errors import Malformed, Tampering
from ledger.limits import PROOF_HASHES
from ledger.strict_json import parse_json
from ledger.tlog import merkle
from ledger.tlog.export import require_format
from projections.verify.seal import open_seal, signed_by

CERTIFICATE_FORMAT: Final = "kiledger-certificate/v1"


class Certificate(msgspec.Struct, frozen=True):
    format: str
    seal: str
    # The run's place among the runs, in the order of their ingestion.
    index: int
    line: bytes
    proof: Annotated[list[bytes], msgspec.Meta(max_length=PROOF_HASHES)]


class ResultLine(msgspec.Struct, rename="camel", frozen=True, forbid_unknown_fields=True):
    run: str
    status: str
    metric: str | None
    value: int | float | None
    level: str
    contested: bool
    retracted: bool
    superseded_by: str | None
    cohort: str | None
    rank: int | None
    cohort_size: int | None


class VerifiedCertificate(ResultLine, frozen=True):
    """How the run stood at the seal's size and time. With no `auditors`, only the log vouches for that."""

    size: int
    recorded_at: str
    auditors: list[str]


def parse_certificate(document: Any) -> Certificate:
    require_format(document, CERTIFICATE_FORMAT, "")
    try:
        return msgspec.convert(document, Certificate)
    except (msgspec.ValidationError, UnicodeEncodeError) as cause:
        raise Tampering("BAD_CERTIFICATE", "certificate", str(cause)) from None


def verify_certificate(
    certificate: Certificate, log_key: VerifierKey, auditors: Collection[VerifierKey] = (), quorum: int | None = None
) -> VerifiedCertificate:
    """By default every one of the `auditors` must have signed."""
    seal = open_seal(certificate.seal, log_key)
    signers, needed = signed_by(certificate.seal, auditors, log_key), quorum or len(set(auditors))
    if len(signers) < needed:
        why = f"is signed by {len(signers)} of the auditors that you gave, and needs {needed}"
        raise Tampering("TOO_FEW_AUDITORS", "seal", f"{why}. Each key counts once, and the log's key does not count")
    try:
        leaf = merkle.leaf_hash(certificate.line)
        merkle.verify_inclusion(
            leaf, certificate.proof, index=certificate.index, size=seal.runs, root=seal.results_root
        )
    except merkle.ProofError as cause:
        raise Tampering("BAD_PROOF", "line", f"is not the one that was sealed: {cause}") from None
    return VerifiedCertificate(
        **msgspec.structs.asdict(_parse_line(certificate.line)),
        size=seal.size,
        recorded_at=seal.recorded_at,
        auditors=[str(each) for each in signers],
    )


def _parse_line(data: bytes) -> ResultLine:
    try:
        document = parse_json(data, "line")
        line = msgspec.convert(document, ResultLine)
        if canonical_json(document) != data:
            raise ValueError("is not canonical JSON")
        if (line.cohort is None) != (line.cohort_size is None) or not 0 <= (line.rank or 0) <= (line.cohort_size or 0):
            raise ValueError("its rank, cohort and cohortSize contradict each other")
    except (Malformed, msgspec.ValidationError, ValueError) as cause:
        raise Tampering("BAD_CERTIFICATE", "line", f"is in the seal, but is not a valid result line: {cause}") from None
    return line
