"""Says which events a run's dossier must hold, and recomputes the run's level from them offline.

Inclusion proofs show that each event is in the log. They cannot show that none is left out. For that the log signs a
list of the events, the cover, which a full audit can prove false.
"""

from collections.abc import Collection, Mapping
from datetime import datetime

import msgspec

from keys.note import VerifierKey
from ledger.errors import Tampering, at_event
from ledger.events.predicates import COMMUNITY_TYPES, ManifestCorrected, ManifestIngested
from ledger.manifests.manifest import RUN_KINDS, Manifest
from ledger.tlog.checkpoint import Checkpoint
from ledger.tlog.export import Entry
from ledger.tlog.leaf import decode_leaf
from ledger.tlog.receipt import require_included
from projections import views
from projections.replications import replications, with_environment
from projections.rows import HistoryRow, RunRow
from projections.state import State
from projections.verify.dossier_format import Cover, Dossier, open_cover, require_complete
from projections.verify.replay import PackedEventIndex, Replay, check_entry


def dossier_indexes(
    state: State,
    *,
    of_run: Mapping[int, str],
    of_keys: Collection[int],
    approvals: Collection[int],
    named: Collection[str],
    evidence_only: bool,
    at: int,
) -> list[int]:
    """The events that belong in a dossier at the log size `at`. `state` is at that size or later.

    `of_run` has the type of each event that touched the run, and `named` the digests that the run names.
    `of_keys` are the events that granted a key or revoked a granted one, and event 0.
    """
    own = (index for index, kind in of_run.items() if not (evidence_only and kind in COMMUNITY_TYPES))
    # Another run that this one names adds no evidence, and could not be checked without its own dependencies.
    manifests = [row for digest in named if (row := state.manifests[digest]) and row.kind not in RUN_KINDS]
    corrections = (row for manifest in manifests for row in state.corrections[manifest.digest])
    others = (row.log_index for row in (*manifests, *corrections, *state.charters))
    return sorted(index for index in {*own, *of_keys, *approvals, *others} if index < at)


class ReplayedDossier(msgspec.Struct, frozen=True):
    cover: Cover
    checkpoint: Checkpoint
    state: State
    run: RunRow
    latest: HistoryRow
    manifests: dict[str, Manifest]
    erased: int
    # By log index: an ingestion's manifest, or a result's run and environment.
    carried: dict[int, tuple[Manifest, ...]] = {}
    # When the newest of its events was recorded.
    recorded_at: str = ""

    def replications(self, moment: datetime) -> list[views.RerunView]:
        history = replications(self.state, self.run, moment)
        return [with_environment(view, self.state, self.carried.__getitem__) for view in history]


class VerifiedDossier(msgspec.Struct, rename="camel", frozen=True):
    run: str
    title: str
    level: str
    contested: bool
    reasons: list[views.Reason]
    standing: views.Standing
    reruns: list[views.RerunView]
    size: int
    issued_at: str
    events: int
    erased: int
    # The log size that the level holds for. Below `size`, the run may have been retracted or have fallen since.
    at: int = 0
    as_of: str | None = None
    scope: str = "all"
    # The time of its newest event. `issued_at` and `as_of` come from the cover, and are only the log's word.
    recorded_at: str = ""


def replay_dossier(dossier: Dossier, log_key: VerifierKey) -> ReplayedDossier:
    """Check each event's inclusion, signature and authority, and that they are the ones on the cover."""
    cover, checkpoint = open_cover(dossier, log_key)
    indexes = [decode_leaf(entry.leaf, f"events[{place}]").index for place, entry in enumerate(dossier.events)]
    require_complete(cover.indexes, indexes, "is on the signed cover, but not in the dossier")
    if indexes != sorted(set(cover.indexes)) or indexes[:1] != [0]:
        raise Tampering("MALFORMED_DOSSIER", "events", "must be those on the cover, in log order, from event 0")
    replay, manifests, carried = Replay(_OneRunState(cover.run, log_key)), {}, {}
    for index, entry in zip(indexes, dossier.events, strict=True):
        require_included(entry.leaf, index, entry.proof, checkpoint)
        checked = check_entry(Entry(entry.leaf, entry.payload), log_key.name, index)
        if cover.scope == "evidence" and checked.event.type in COMMUNITY_TYPES:
            raise Tampering("MALFORMED_DOSSIER", at_event(index), f"an evidence dossier holds no {checked.event.type}")
        replay.apply(checked)
        event = checked.event
        carried[index] = event.manifests
        if event.type == ManifestIngested.TYPE:
            manifests[event.subject] = event.manifests[0]
        elif isinstance(event.predicate, ManifestCorrected):
            manifests[event.subject] = manifests[event.subject].with_metadata(event.predicate.metadata)
    # A dossier of the past may end before the event that brought in the key.
    if cover.end == cover.size or str(log_key) in replay.state.log_keys:
        replay.require_log_key(log_key)
    replay.require_erasures_explained()
    if cover.as_of and cover.as_of < replay.recorded_at:
        raise Tampering("BAD_COVER", "cover", "its `asOf` is before the last of its events")
    run, latest = replay.state.runs[cover.run], replay.state.latest[cover.run]
    if run is None or latest is None:
        raise Tampering("INCOMPLETE_DOSSIER", "events", f"do not include the ingestion of the run {cover.run}")
    return ReplayedDossier(
        cover, checkpoint, replay.state, run, latest, manifests, replay.erased, carried, replay.recorded_at
    )


def verify_dossier(dossier: Dossier, log_key: VerifierKey) -> VerifiedDossier:
    replayed = replay_dossier(dossier, log_key)
    cover, run, metadata = replayed.cover, replayed.run, replayed.manifests[replayed.cover.run].metadata
    reruns = replayed.state.reruns[cover.run]
    evidence = views.evidence_view(run, replayed.latest, reruns)
    return VerifiedDossier(
        run=cover.run,
        title=metadata.title or metadata.name,
        level=evidence.level,
        contested=evidence.contested,
        reasons=evidence.reasons,
        standing=views.standing_view(replayed.latest),
        reruns=replayed.replications(cover.moment),
        size=cover.size,
        issued_at=cover.issued_at,
        events=len(cover.indexes),
        erased=replayed.erased,
        at=cover.end,
        as_of=cover.as_of,
        scope=cover.scope or "all",
        recorded_at=replayed.recorded_at,
    )


class _OneRunState(State):
    def __init__(self, run: str, log_key: VerifierKey) -> None:
        super().__init__(str(log_key), PackedEventIndex())
        self._run = run

    def stands(self, run: str) -> bool:
        """A dossier holds nothing about a superseding run, so the log is trusted to have checked that it stood."""
        return run != self._run or super().stands(run)
