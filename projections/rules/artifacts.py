"""Rules for publishing and erasing artifacts. The log holds only their digests, and no level or rank reads them."""

from ledger.canonical import canonical_json
from ledger.errors import Conflict, NotFound
from ledger.events import predicates as p
from projections.rows import ArtifactRow, Row
from projections.rules.step import Step
from projections.state import State


def newest(state: State, digest: str) -> ArtifactRow | None:
    """None if it was never published."""
    return next(reversed(state.rows(ArtifactRow)[digest]), None)


def publish(step: Step, published: p.ArtifactPublished) -> list[Row]:
    before = newest(step.state, step.event.subject)
    if step.role != "runner":
        p.require_role(step.role, "ingester", action="publishing an artifact (which a runner may do too)")
    if before and not before.erased:
        raise Conflict("ALREADY_PUBLISHED", "subject", f"this artifact was published at event {before.log_index}")
    if before:
        p.require_role(step.role, "maintainer", action=f"publishing what event {before.log_index} erased")
    license_json = None if published.license is None else canonical_json(published.license).decode()
    return [ArtifactRow(step.index, step.event.subject, erased=False, license_json=license_json)]


def erase(step: Step, _: p.ArtifactErased) -> list[Row]:
    before = newest(step.state, step.event.subject)
    if before is None:
        raise NotFound("UNKNOWN_ARTIFACT", "subject", f"{step.event.subject} is not a published artifact")
    if before.erased:
        raise Conflict("ALREADY_ERASED", "subject", f"this artifact was erased at event {before.log_index}")
    return [ArtifactRow(step.index, step.event.subject, erased=True)]
