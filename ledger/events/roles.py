"""How roles nest. Which role an event needs is for the policy in force to say."""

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

_OPEN_TYPES: Final = frozenset(
    shape.TYPE for shape in (p.LedgerCreated, p.AttestationFiled, p.AttestationWithdrawn, p.ReportFiled)
)


def is_open_to_anyone(event_type: str, *, signer: str, subject: str) -> bool:
    """Whether strangers can send it, so that tighter bounds apply. This grants nothing: the policy does."""
    return event_type in _OPEN_TYPES or (event_type == p.KeyRevoked.TYPE and signer == subject)


def holds(role: str | None, needed: str) -> bool:
    return needed in _INCLUDED[role]


def require_role(role: str | None, needed: str, *, action: str) -> None:
    if not holds(role, needed):
        has = f"has the role {role}" if role else "is a community key"
        raise Forbidden("NOT_ALLOWED", "predicate.publicKey", f"{action} needs the role {needed}, but this key {has}")
