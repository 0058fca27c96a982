"""What an audit found, in figures."""

from collections import Counter
from datetime import datetime
from math import ceil, comb

import msgspec

from keys.note import VerifierKey
from ledger.events.predicates import RerunCompleted
from projections.doubts import DoubtfulResult, HandedIn, SameOutput, doubtful_results, output_digest, shared_outputs
from projections.rules.evidence import LEVELS
from projections.rules.ranking import replayed_root
from projections.rules.reruns import rerun_state
from projections.verify.replay import Applied, LogReplay


class Coverage(msgspec.Struct, rename="camel", frozen=True):
    """The audit of a server reads all the runs and cohorts in lists, and asks singly about some of the runs."""

    runs: int
    cohorts: int
    touched: int
    sampled: int
    # Of missing a lie that is told only when an untouched run is asked about singly: for one run, and for 5% of them.
    chance_of_missing_one: float
    chance_of_missing_five_percent: float

    @classmethod
    def of(cls, runs: int, cohorts: int, *, touched: int, sampled: int) -> "Coverage":
        others = runs - touched
        missed = (comb(others - lies, sampled) / comb(others, sampled) for lies in (min(1, others), ceil(others / 20)))
        return cls(runs, cohorts, touched, sampled, *(missed if others else (0.0, 0.0)))


class AuditSummary(msgspec.Struct, rename="camel", frozen=True):
    origin: str
    size: int
    root: bytes
    state_digest: str
    recorded_at: str
    events: dict[str, int]
    levels: dict[str, int]
    contested: int
    erased: int
    unanswered_requests: int
    expired_requests: int
    results_root: bytes = b""
    # None if the replay did not look for them, as in a restore.
    same_outputs: list[SameOutput] | None = None
    doubtful_results: list[DoubtfulResult] = []
    # In the audit of a server: the artifacts that are published, and whose bytes it does not hold.
    missing_artifacts: list[str] | None = None
    coverage: Coverage | None = None


class OutputDigests:
    """Notes the raw output that each result names while a log is replayed. No rule reads that, so no row holds it."""

    def __init__(self) -> None:
        self._by_index: dict[int | None, str | None] = {}

    def observe(self, applied: Applied) -> None:
        if applied.checked.event.type == RerunCompleted.TYPE:
            self._by_index[applied.checked.index] = output_digest(applied.checked.event.manifests[0])

    def shared(self, replay: LogReplay) -> list[SameOutput]:
        rows = (row for reruns in replay.state.reruns.values() for row in reruns)
        return shared_outputs(
            HandedIn(row.run, row.completed_at, row.operator, row.status, self._by_index.get(row.completed_at))
            for row in rows
        )


def summarise(replay: LogReplay, log_key: VerifierKey, outputs: OutputDigests | None = None) -> AuditSummary:
    moment = datetime.fromisoformat(replay.recorded_at)
    runs = Counter((latest.level, latest.contested) for latest in replay.state.latest.in_order())
    states = Counter(rerun_state(row, moment) for reruns in replay.state.reruns.values() for row in reruns)
    return AuditSummary(
        origin=log_key.name,
        size=replay.frontier.size,
        root=replay.frontier.root(),
        state_digest=replay.state_digest(),
        recorded_at=replay.recorded_at,
        events=dict(sorted(replay.types.items())),
        levels={level: runs[level, False] + runs[level, True] for level in LEVELS},
        contested=sum(runs[level, True] for level in LEVELS),
        erased=replay.erased,
        unanswered_requests=states["open"] + states["expired"],
        expired_requests=states["expired"],
        results_root=replayed_root(replay.state),
        same_outputs=outputs.shared(replay) if outputs else None,
        doubtful_results=[each for run in replay.state.reruns for each in doubtful_results(replay.state, run)],
    )
