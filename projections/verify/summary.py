"""What an audit found, in figures."""

from collections import Counter
from datetime import datetime

import msgspec

from keys.note import VerifierKey
from projections.rules.evidence import LEVELS
from projections.rules.ranking import replayed_results, results_root
from projections.rules.reruns import rerun_state
from projections.verify.replay import LogReplay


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


def summarise(replay: LogReplay, log_key: VerifierKey) -> AuditSummary:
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
    )
