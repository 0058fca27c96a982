"""What a rule is given (a `Step`: one event at its place in the log), and what a policy is made of."""

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any

import msgspec

from ledger.errors import Invalid, NotFound
from ledger.events.predicates import KeyRevoked
from ledger.events.statement import Event
from projections.rows import HistoryRow, ManifestRow, Row, RunRow
from projections.state import EventRef, State


class Outline(msgspec.Struct, frozen=True, gc=False):
    """All that the rules need of an ingested manifest. It depends on no other event, so any core can work it out."""

    manifest: ManifestRow
    # As it would be if the log held its workload and its source.
    run: RunRow | None = None


class Step(msgspec.Struct, gc=False):
    state: State
    event: Event
    index: int
    recorded_at: datetime
    outline: Outline | None = None

    def latest(self) -> HistoryRow:
        """How the run that the event is about stands now."""
        latest = self.state.latest[self.event.subject]
        if latest is None:
            raise self._unknown_run()
        return latest

    def run(self) -> RunRow:
        run = self.state.runs[self.event.subject]
        if run is None:
            raise self._unknown_run()
        return run

    def touch(self, before: HistoryRow, **changes: Any) -> HistoryRow:
        """The run's next history row: a copy of `before` with `changes` applied."""
        event = self.event
        return msgspec.structs.replace(
            before, log_index=self.index, type=event.type, signer=event.signer, events=before.events + 1, **changes
        )

    def referent(self, event_id: str, *types: str, where: str = "predicate.event") -> EventRef:
        """An earlier event of this run that the predicate names."""
        ref = self.state.events[event_id]
        if ref is None:
            raise NotFound("UNKNOWN_EVENT", where, f"{event_id} is not in the log")
        if ref.type not in types:
            raise Invalid("WRONG_EVENT", where, f"names a {ref.type} event, not {' or '.join(types)}")
        if ref.subject != self.event.subject:
            raise Invalid("WRONG_EVENT", where, f"names an event of another run, {ref.subject}")
        return ref

    @property
    def role(self) -> str | None:
        """The signer's role."""
        key = self.state.keys[self.event.signer]
        return key.role if key else None

    def require_own_subject(self) -> None:
        if self.event.subject != self.event.signer:
            raise Invalid("WRONG_SUBJECT", "subject", "must be the signer's own key id")

    def _unknown_run(self) -> NotFound:
        return NotFound("UNKNOWN_RUN", "subject", f"{self.event.subject} is not an ingested run")


# Takes the event's predicate. Gives the rows that the event adds, or raises a `Refusal`.
Rule = Callable[[Step, Any], list[Row]]


class Policy(msgspec.Struct, frozen=True):
    name: str
    # The event types in force, each with the role that its signer needs and the rule that admits it.
    events: Mapping[str, tuple[str | None, Rule]]
    # The tables that `stateDigest` covers.
    state_rows: tuple[type[Row], ...]
    # Whether it also covers the fields that were added to released rows.
    covers_added_fields: bool = False

    @property
    def roles(self) -> dict[str, str | None]:
        return {event_type: role for event_type, (role, _) in self.events.items()}

    def required_role(self, event_type: str, *, signer: str, subject: str) -> str | None:
        """None if any key may sign the event. Any key may revoke itself."""
        return None if event_type == KeyRevoked.TYPE and signer == subject else self.events[event_type][0]
