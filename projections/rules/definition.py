"""What a version of the policy consists of."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from ledger.events.predicates import KeyRevoked
from projections.rows import Row
from projections.rules.step import Step

# Takes the event's predicate. Gives the rows that the event adds, or raises a `Refusal`.
Rule = Callable[[Step, Any], list[Row]]


class Policy(msgspec.Struct, frozen=True):
    name: str
    # The event types in force, each with the role that its signer needs and the rule that admits it.
    events: Mapping[str, tuple[str | None, Rule]]
    # The tables that `stateDigest` covers.
    state_rows: tuple[type[Row], ...]

    @property
    def roles(self) -> dict[str, str | None]:
        return {event_type: role for event_type, (role, _) in self.events.items()}

    def required_role(self, event_type: str, *, signer: str, subject: str) -> str | None:
        """None where any key will do, which includes revoking itself."""
        return None if event_type == KeyRevoked.TYPE and signer == subject else self.events[event_type][0]
