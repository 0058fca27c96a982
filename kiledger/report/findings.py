"""What the report tells beyond the audit's figures, gathered while the log is replayed."""

from collections.abc import Sequence
from datetime import datetime
from typing import Final

import msgspec

from ledger.errors import Conflict, NotFound
from ledger.events.predicates import ManifestCorrected, ManifestIngested
from ledger.manifests.manifest import RUN_KINDS
from projections import views
from projections.acts import describe_act
from projections.replications import replications
from projections.rows import CharterRow, HistoryRow, KeyRow, RunRow
from projections.rules.results import all_ranks, replayed_results
from projections.verify.replay import Applied, LogReplay


class Step(msgspec.Struct, frozen=True):
    index: int
    recorded_at: str
    type: str
    signer: str


class KeyChange(msgspec.Struct, frozen=True):
    step: Step
    key: views.KeyView


class RunFindings(msgspec.Struct, frozen=True):
    run: RunRow
    evidence: views.Evidence
    standing: views.Standing
    rank: int | None
    cohort_size: int | None
    reruns: list[views.RerunView]
    history: list[tuple[Step, HistoryRow]]


class Findings(msgspec.Struct, frozen=True):
    titles: dict[str, str]
    contested: list[tuple[str, views.Evidence]]
    unanswered: list[views.RerunView]
    key_changes: list[KeyChange]
    # Each upgrade, new quorum and new log key, in words.
    charters: list[tuple[Step, str]]
    runs: list[RunFindings]


class Collector:
    def __init__(self, names: Sequence[str] = ()) -> None:
        """Each name is a run's digest, a prefix of that, or its source/externalId."""
        self._matches: Final[dict[str, list[str]]] = {name: [] for name in names}
        self._histories: dict[str, list[tuple[Step, HistoryRow]]] = {}
        self._titles: dict[str, str] = {}
        self._key_changes: list[KeyChange] = []
        self._charters: list[tuple[Step, str]] = []

    def observe(self, applied: Applied) -> None:
        checked, event = applied.checked, applied.checked.event
        if isinstance(event.predicate, ManifestIngested) and event.manifests[0].kind in RUN_KINDS:
            metadata, source = event.manifests[0].metadata, event.predicate.source
            self._titles[event.subject] = metadata.title or metadata.name
            for name, matches in self._matches.items():
                if _is_prefix(name, event.subject) or (source and name == f"{source.slug}/{source.external_id}"):
                    matches.append(event.subject)
                    self._histories[event.subject] = []
        if isinstance(event.predicate, ManifestCorrected) and event.subject in self._titles:
            self._titles[event.subject] = event.predicate.metadata.title or event.predicate.metadata.name
        step = Step(checked.index, checked.recorded_at, event.type, event.signer)
        for row in applied.rows:
            if isinstance(row, HistoryRow) and row.run in self._histories:
                self._histories[row.run].append((step, row))
            elif isinstance(row, KeyRow) and row.role:
                self._key_changes.append(KeyChange(step, views.key_view(row)))
            elif isinstance(row, CharterRow):
                self._charters.append((step, describe_act(event) or ""))

    def findings(self, replay: LogReplay) -> Findings:
        state, moment = replay.state, datetime.fromisoformat(replay.recorded_at)
        results = {result[0].digest: result for result in replayed_results(state)}
        ranks = all_ranks(results.values())

        def of_run(digest: str) -> RunFindings:
            run, latest, cohort = results[digest]
            return RunFindings(
                run,
                views.evidence_view(run, latest, state.reruns[digest]),
                views.standing_view(latest),
                ranks.get(digest),
                cohort.size if cohort else None,
                replications(state, run, moment),
                self._histories.get(digest, []),
            )

        rerun = [of_run(digest) for digest in state.reruns]
        unanswered = [view for each in rerun for view in each.reruns if view.state != "completed"]
        return Findings(
            self._titles,
            contested=[(each.run.digest, each.evidence) for each in rerun if each.evidence.contested],
            unanswered=sorted(unanswered, key=lambda view: view.index),
            key_changes=self._key_changes,
            charters=self._charters,
            runs=[of_run(digest) for digest in dict.fromkeys(map(self._only, self._matches))],
        )

    def _only(self, name: str) -> str:
        if not (matches := self._matches[name]):
            raise NotFound(
                "UNKNOWN_RUN", name, "is no run in this log; give a digest, its prefix, or source/externalId"
            )
        if matches[1:]:
            raise Conflict("AMBIGUOUS_RUN", name, f"names {len(matches)} runs; give the digest of one")
        return matches[0]


def _is_prefix(name: str, digest: str) -> bool:
    digits = name.lower().removeprefix("sha256:")
    return len(digits) >= 8 and digest.startswith(f"sha256:{digits}")
