"""An act of authority in words, for an admin who is asked to approve it and for a monitor."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from ledger.events import predicates as p
from ledger.events.statement import Event


def describe_act(event: Event, name_key: Callable[[str], str] = str) -> str | None:
    """What it would do, as an order. None for the types that bear on no key and not on the ledger's terms."""
    match event.predicate:
        case p.KeyGranted() as grant:
            place = f", run by {grant.operator} on {grant.host}" if grant.operator else ""
            return f"grant the role {grant.role} to the key {event.subject}{place}, named {quoted(grant.name)}"
        case p.KeyRevoked(reason=reason, distrust_from=since):
            voiding = "" if since is None else f", and void its rerun results from event {since} on"
            return f"revoke the key {name_key(event.subject)} as {reason}{voiding}"
        case p.KeyVouched(name=name):
            return f"vouch for the key {event.subject} as {quoted(name)}"
        case p.QuorumSet(admins=admins):
            return f"set the quorum to {admins} admin{'s' * (admins != 1)}"
        case p.ActApproved(expires_at=expires_at):
            return f"approve the act {event.subject} until {expires_at}"
        case p.LedgerUpgraded(policy=policy):
            return f"upgrade the ledger to policy {policy}"
        case p.LedgerRekeyed(log_key=log_key, reason=reason):
            return f"replace the {reason} log key with {log_key}, which every reader must then pin"
    return None


def describe_correction(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    """One line for each member of a manifest's metadata that differs."""

    def shown(value: object) -> str:
        return "nothing" if value is None else quoted(value)

    names = (name for name in {**before, **after} if before.get(name) != after.get(name))
    return [f"{name} {shown(before.get(name))} → {shown(after.get(name))}" for name in names]


def quoted(value: object) -> str:
    """So that a name cannot pass for the words around it."""
    return json.dumps(value, ensure_ascii=False)
