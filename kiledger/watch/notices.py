"""What a monitor says about an event."""

from collections.abc import Collection, Iterable, Iterator

import msgspec

from ledger.events import predicates as p
from ledger.tlog.leaf import Leaf
from projections.rules.results import CHANGING_TYPES
from projections.verify.replay import Checked
from projections.views import LevelChange


class Notice(msgspec.Struct, rename="camel", frozen=True, omit_defaults=True):
    """`kind` is `level`, `grant`, `revocation`, or `event` for anything else that touches what is watched."""

    kind: str
    index: int
    recorded_at: str
    type: str
    signer: str
    subject: str
    detail: str
    before: str | None = None
    after: str | None = None


class Watch(msgspec.Struct, frozen=True):
    """With no runs and no keys, everything is watched."""

    runs: Collection[str] = ()
    keys: Collection[str] = ()

    def may_concern(self, leaf: Leaf) -> bool:
        """False spares the reading of the event."""
        is_watched = leaf.signer in self.keys or leaf.subject in self.keys or leaf.subject in self.runs
        return is_watched or leaf.type in (p.KeyGranted.TYPE, *CHANGING_TYPES)

    def notices(self, checked: Checked, changes: Iterable[LevelChange]) -> Iterator[Notice]:
        event, everything = checked.event, not self.runs and not self.keys
        of_key = event.signer in self.keys or event.subject in self.keys

        def notice(kind: str, subject: str, detail: str, before: str | None = None, after: str | None = None) -> Notice:
            return Notice(
                kind, checked.index, checked.recorded_at, event.type, event.signer, subject, detail, before, after
            )

        match event.predicate:
            case p.KeyGranted() as grant if everything or of_key:
                yield notice("grant", event.subject, f"granted the role {grant.role} as {grant.name}")
            case p.KeyRevoked() as revoked if everything or of_key:
                since = "" if revoked.distrust_from is None else f", and distrusted from event {revoked.distrust_from}"
                yield notice("revocation", event.subject, f"revoked as {revoked.reason}{since}")
            case _ if of_key or event.subject in self.runs:
                named = "".join(f": {each.kind} {each.metadata.name}" for each in event.manifests[:1])
                yield notice("event", event.subject, event.type + named)
        for change in changes:
            if change.before and (everything or of_key or change.run in self.runs):
                yield notice(
                    "level", change.run, f"level {change.before} → {change.after}", change.before, change.after
                )
