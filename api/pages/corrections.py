"""The corrections that bear on a run's page: its own, and those of the manifests that it names."""

from collections.abc import Iterable
from typing import Any, Final, NamedTuple

import msgspec

from projections.explaining import corrected_members
from projections.queries import lookups
from projections.queries.reader import LedgerReader
from projections.views import EventView, RunView

OWN: Final = "run"
_WORDS: Final = {"sourceRefs": "references"}
# Each costs two payloads to read, so a page reads only the newest of each manifest.
_MOST_READ: Final = 25


class Correction(NamedTuple):
    # `OWN`, or what the run names the manifest as, such as `implementation`.
    role: str
    event: EventView
    signer_role: str
    reason: str
    # The manifest's metadata.
    before: dict[str, Any]
    after: dict[str, Any]
    # As it was before the first of the corrections asked for, which may be too old to be read.
    at_first: dict[str, Any]


class Corrected(NamedTuple):
    """What a manifest's corrections changed, such as "its implementation's authors"."""

    what: str
    newest: Correction


def corrections_of(reader: LedgerReader, run: RunView, since: int = 0) -> list[Correction]:
    """Those at or after the log index `since`, oldest first."""
    named = {OWN: run.digest, **run.identity.digests}
    reader.state.corrections.prefetch(named.values())
    found = []
    for role, digest in named.items():
        indexes = [row.log_index for row in reader.state.corrections[digest] if row.log_index >= since]
        if not indexes:
            continue
        at_first = _metadata(reader, digest, indexes[0])
        for event in lookups.events_at(reader, indexes[-_MOST_READ:]):
            reason = msgspec.json.decode(event.payload or b"")["predicate"]["reason"]
            before, after = (_metadata(reader, digest, size) for size in (event.index, event.index + 1))
            signer_role = reader.role_at(event.signer, event.index)
            found.append(Correction(role, event, signer_role, reason, before, after, at_first))
    return sorted(found, key=lambda each: each.event.index)


def count_related(reader: LedgerReader, run: RunView) -> int:
    """How often the manifests that a run names were corrected."""
    return sum(len(reader.state.corrections[digest]) for digest in run.identity.digests.values())


def summarise(corrections: Iterable[Correction]) -> list[Corrected]:
    """One item for each manifest. A change that was later undone is still named."""
    members: dict[str, dict[str, None]] = {}
    newest = {}
    for each in corrections:
        changed = corrected_members(each.at_first, each.before) + corrected_members(each.before, each.after)
        members.setdefault(each.role, {}).update(dict.fromkeys(changed))
        newest[each.role] = each
    return [Corrected(_describe(role, members[role]), last) for role, last in newest.items()]


def _metadata(reader: LedgerReader, digest: str, size: int) -> dict[str, Any]:
    return dict(lookups.manifest(reader.at(size), digest).document["metadata"])


def _describe(role: str, members: Iterable[str]) -> str:
    *others, last = [_WORDS.get(name, name) for name in members] or ["metadata"]
    owner = "its" if role == OWN else f"its {role}'s"
    return f"{owner} {', '.join(others)} and {last}" if others else f"{owner} {last}"
