"""Who may sign what. Rules that depend on earlier events, such as "only its author", are in the policy."""

from typing import Final

from ledger.errors import Forbidden
from ledger.events import predicates as p

_INCLUDED: Final[dict[str | None, tuple[str, ...]]] = {
    "admin": ("admin", "maintainer", "ingester"),
    "maintainer": ("maintainer", "ingester"),
    "ingester": ("ingester",),
    # Apart from the others, so that no key can both order a rerun and answer it.
    "runner": ("runner",),
    None: (),
}

REQUIRED_ROLE: Final[dict[str, str | None]] = {
    p.LedgerCreated.TYPE: None,
    p.LedgerUpgraded.TYPE: "admin",
    p.KeyGranted.TYPE: "admin",
    p.KeyRevoked.TYPE: "admin",
    p.ManifestIngested.TYPE: "ingester",
    p.SourceChecked.TYPE: "ingester",
    p.AttestationFiled.TYPE: None,
    p.AttestationWithdrawn.TYPE: None,
    p.ReportFiled.TYPE: None,
    p.ReportResolved.TYPE: "maintainer",
    p.ContentRedacted.TYPE: "maintainer",
    p.RerunRequested.TYPE: "maintainer",
    p.RerunCompleted.TYPE: "runner",
    p.RunRetracted.TYPE: "maintainer",
    p.RunSuperseded.TYPE: "maintainer",
    p.RunReinstated.TYPE: "admin",
}


def required_role(event_type: str, *, signer: str, subject: str) -> str | None:
    """None where any key will do, which includes revoking itself."""
    return None if event_type == p.KeyRevoked.TYPE and signer == subject else REQUIRED_ROLE[event_type]


def holds(role: str | None, needed: str) -> bool:
    return needed in _INCLUDED[role]


def require_role(role: str | None, needed: str, *, action: str) -> None:
    if not holds(role, needed):
        has = f"has the role {role}" if role else "is a community key"
        raise Forbidden("NOT_ALLOWED", "predicate.publicKey", f"{action} needs the role {needed}, but this key {has}")
