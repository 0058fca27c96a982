"""What an audit found, in figures."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from typing import Literal

import msgspec

from keys.note import VerifierKey
from ledger.events.predicates import RerunCompleted
from projections.replications import output_digest, replications, same_outputs
from projections.rows import RerunRow, RunRow
from projections.rules.evidence import LEVELS, results
from projections.rules.ranking import replayed_results, results_root
from projections.rules.reruns import rerun_state
from projections.rules.verdicts import as_fraction, side_of
from projections.state import State
from projections.verify.replay import Applied, LogReplay
from projections.views import SameOutput


class DoubtfulResult(msgspec.Struct, frozen=True):
    """A result that policy v1 or v2 judged by its rules, and that policy v3 would have judged otherwise."""

    code: Literal["HIDDEN_BY_RETRACTION", "LUCKY_CONFIRMATION"]
    run: str
    index: int
    detail: str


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


class OutputDigests:
    """Notes the raw output that each result names while a log is replayed. No rule reads that, so no row holds it."""

    def __init__(self) -> None:
        self._by_index: dict[int | None, str | None] = {}

    def observe(self, applied: Applied) -> None:
        if applied.checked.event.type == RerunCompleted.TYPE:
            self._by_index[applied.checked.index] = output_digest(applied.checked.event.manifests[0])

    def shared(self, replay: LogReplay) -> list[SameOutput]:
        state, moment = replay.state, datetime.fromisoformat(replay.recorded_at)
        runs = filter(None, (state.runs[digest] for digest in state.reruns))
        return same_outputs(
            msgspec.structs.replace(view, output_digest=self._by_index.get(view.result_index))
            for run in runs
            for view in replications(state, run, moment)
        )


def summarise(replay: LogReplay, log_key: VerifierKey, outputs: OutputDigests | None = None) -> AuditSummary:
    moment = datetime.fromisoformat(replay.recorded_at)
    runs = [latest for latest in replay.state.latest.values() if latest]
    levels = Counter(latest.level for latest in runs)
    states = Counter(rerun_state(row, moment) for reruns in replay.state.reruns.values() for row in reruns)
    return AuditSummary(
        origin=log_key.name,
        size=replay.frontier.size,
        root=replay.frontier.root(),
        state_digest=replay.state_digest(),
        recorded_at=replay.recorded_at,
        events=dict(sorted(replay.types.items())),
        levels={level: levels[level] for level in LEVELS},
        contested=sum(latest.contested for latest in runs),
        erased=replay.erased,
        unanswered_requests=states["open"] + states["expired"],
        expired_requests=states["expired"],
        results_root=results_root(replayed_results(replay.state)),
        same_outputs=outputs.shared(replay) if outputs else None,
        doubtful_results=[each for run in replay.state.reruns for each in _doubtful_results(replay.state, run)],
    )


def _doubtful_results(state: State, digest: str) -> Iterator[DoubtfulResult]:
    run, verdicts = state.runs[digest], Counter[str | None]()
    for row in results(state.reruns[digest]):
        if run is None or row.repeats or row.voided_at is not None:
            continue
        index, said = row.completed_at or 0, f"the result by {row.operator}"
        if row.cause == "ORIGINAL_NOT_STANDING" and state.stands(digest) and _speaks_against(run, row):
            detail = f"{said} speaks against the run, but did not count, since the run was withdrawn for a while"
            yield DoubtfulResult("HIDDEN_BY_RETRACTION", digest, index, detail)
        if row.verdict == "confirmed" and verdicts["diverged"] > verdicts["confirmed"]:
            tally = f"{verdicts['diverged']} had diverged and {verdicts['confirmed']} had confirmed"
            yield DoubtfulResult("LUCKY_CONFIRMATION", digest, index, f"{said} confirmed the run after {tally}")
        verdicts[row.verdict] += 1


def _speaks_against(run: RunRow, row: RerunRow) -> bool:
    if row.value is None or run.value is None:
        return row.status not in ("passed", "incomplete_evidence")
    return bool(side_of(as_fraction(row.value), reported=as_fraction(run.value), tolerance=row.tolerance))
