"""What a monitor says about an event."""

from collections.abc import Collection, Iterable, Iterator
from datetime import datetime

import msgspec

from ledger.events import predicates as p
from ledger.tlog.leaf import Leaf
from projections.acts import describe_act
from projections.changes import RunChange, describe_change
from projections.rules.approvals import approvers
from projections.state import State
from projections.verify.replay import Checked


class Notice(msgspec.Struct, rename="camel", frozen=True, omit_defaults=True):
    """`kind` is `level`, `contested`, `standing`, `grant`, `revocation`, `correction`, `act` for another use of
    authority over keys or the ledger, or `event` for anything else that touches what is watched.
    """

    kind: str
    index: int
    recorded_at: str
    type: str
    signer: str
    subject: str
    detail: str
    before: str | None = None
    after: str | None = None
    approved_by: list[str] = []


class Watch(msgspec.Struct, frozen=True):
    """With no runs and no keys, everything is watched."""

    runs: Collection[str] = ()
    keys: Collection[str] = ()

    def may_concern(self, leaf: Leaf) -> bool:
        """False spares the reading of the event."""
        is_watched = leaf.signer in self.keys or leaf.subject in self.keys or leaf.subject in self.runs
        return is_watched or leaf.type not in (p.ManifestIngested.TYPE, *p.COMMUNITY_TYPES)

    def notices(self, checked: Checked, changes: Iterable[RunChange], state: State) -> Iterator[Notice]:
        event, everything = checked.event, not self.runs and not self.keys
        of_key = event.signer in self.keys or event.subject in self.keys

        moment = datetime.fromisoformat(checked.recorded_at)
        approved_by = approvers(state, event.id, signer=event.signer, index=checked.index, recorded_at=moment)

        def notice(kind: str, subject: str, detail: str, before: str | None = None, after: str | None = None) -> Notice:
            return Notice(
                kind,
                checked.index,
                checked.recorded_at,
                event.type,
                event.signer,
                subject,
                detail,
                before,
                after,
                approved_by,
            )

        match event.predicate:
            case p.KeyGranted() as grant if everything or of_key:
                yield notice("grant", event.subject, f"granted the role {grant.role} as {grant.name}")
            case p.KeyRevoked() as revoked if everything or of_key:
                since = "" if revoked.distrust_from is None else f", and distrusted from event {revoked.distrust_from}"
                yield notice("revocation", event.subject, f"revoked as {revoked.reason}{since}")
            case p.ManifestCorrected(reason=reason) if everything or of_key or event.subject in self.runs:
                yield notice("correction", event.subject, f"metadata corrected: {reason}")
            case _ if (everything or of_key) and (act := describe_act(event)):
                yield notice("act", event.subject, act)
            case _ if of_key or event.subject in self.runs:
                named = "".join(f": {each.kind} {each.metadata.name}" for each in event.manifests[:1])
                yield notice("event", event.subject, event.type + named)
        for change in changes:
            if change.before and (everything or of_key or change.run in self.runs):
                for kind, words in describe_change(change).items():
                    levels = (change.before.level, change.after.level) if kind == "level" else ()
                    yield notice(kind, change.run, words, *levels)
