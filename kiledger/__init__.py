"""KernelIndex Ledger from Python: sign and submit, read a history, digest and verify offline, audit an export.

These names are the public API, which docs/python.md describes. Each is imported when it is first used, so
`import kiledger` is cheap, and the offline checks load no network code.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from keys.dsse import Envelope
    from keys.ed25519 import PrivateKey
    from keys.note import VerifierKey
    from kiledger.auditing import audit
    from kiledger.client.client import LedgerClient, Submitted
    from kiledger.credentials import load_key
    from kiledger.digests import digest, load_manifests
    from kiledger.rekeying import rekey
    from kiledger.verifying import CheckpointOnly, VerifiedReceipt, verify
    from kiledger.watch.mirror import Mirror, MirrorPass
    from kiledger.watch.tables import write_tables
    from ledger.errors import LedgerError, NeedsUpgrade, Refusal, Tampering, Unavailable, Unreadable
    from ledger.events import predicates
    from ledger.manifests.manifest import Manifest
    from ledger.tlog.checkpoint import Checkpoint
    from ledger.tlog.receipt import Receipt
    from ledger.witnesses.policy import Witnessed
    from projections.verify.certificate import VerifiedCertificate
    from projections.verify.dossier import VerifiedDossier
    from projections.verify.summary import AuditSummary

__all__ = [
    "AuditSummary",
    "Checkpoint",
    "CheckpointOnly",
    "Envelope",
    "LedgerClient",
    "LedgerError",
    "Manifest",
    "Mirror",
    "MirrorPass",
    "NeedsUpgrade",
    "PrivateKey",
    "Receipt",
    "Refusal",
    "Submitted",
    "Tampering",
    "Unavailable",
    "Unreadable",
    "VerifiedCertificate",
    "VerifiedDossier",
    "VerifiedReceipt",
    "VerifierKey",
    "Witnessed",
    "audit",
    "digest",
    "load_key",
    "load_manifests",
    "predicates",
    "rekey",
    "verify",
    "write_tables",
]

_NAMES_BY_MODULE = {
    "keys.ed25519": ["PrivateKey"],
    "keys.note": ["VerifierKey"],
    "kiledger.client.client": ["LedgerClient", "Submitted"],
    "kiledger.credentials": ["load_key"],
    "kiledger.digests": ["digest", "load_manifests"],
    "kiledger.auditing": ["audit"],
    "kiledger.verifying": ["CheckpointOnly", "VerifiedReceipt", "verify"],
    "kiledger.watch.mirror": ["Mirror", "MirrorPass"],
    "kiledger.watch.tables": ["write_tables"],
    "kiledger.rekeying": ["rekey"],
    "keys.dsse": ["Envelope"],
    "ledger.witnesses.policy": ["Witnessed"],
    "projections.verify.certificate": ["VerifiedCertificate"],
    "ledger.errors": ["LedgerError", "NeedsUpgrade", "Refusal", "Tampering", "Unavailable", "Unreadable"],
    "ledger.manifests.manifest": ["Manifest"],
    "ledger.tlog.checkpoint": ["Checkpoint"],
    "ledger.tlog.receipt": ["Receipt"],
    "projections.verify.summary": ["AuditSummary"],
    "projections.verify.dossier": ["VerifiedDossier"],
}

if not TYPE_CHECKING:  # so that a type checker still refuses a misspelt name

    def __getattr__(name: str) -> object:
        if name == "predicates":
            return import_module("ledger.events.predicates")
        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                return getattr(import_module(module), name)
        raise AttributeError(f"module 'kiledger' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
