"""The public names that lower packages define. `__init__.pyi` can list only names from inside this package."""

# mypy: implicit-reexport
# ruff: noqa: F401

from keys.dsse import Envelope
from keys.ed25519 import PrivateKey
from keys.note import VerifierKey
from ledger.errors import LedgerError, NeedsUpgrade, Refusal, Tampering, Unavailable, Unreadable
from ledger.events import predicates
from ledger.manifests.manifest import Manifest
from ledger.tlog.checkpoint import Checkpoint
from ledger.tlog.receipt import Receipt
from ledger.witnesses.policy import Witnessed
from projections.verify.certificate import VerifiedCertificate
from projections.verify.dossier import ReplayedDossier, VerifiedDossier
from projections.verify.summary import AuditSummary
