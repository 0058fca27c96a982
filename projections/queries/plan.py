"""The list of runs that are worth a rerun, with how long each may take."""

from collections import defaultdict
from datetime import datetime
from math import ceil
from statistics import median
from typing import Final

import sqlalchemy as sa

from ledger.errors import Invalid
from ledger.events.predicates import includes
from projections import planning
from projections.queries import artifacts, lookups, seals
from projections.queries.reader import LedgerReader
from projections.replications import replications
from projections.rows import ArtifactRow, KeyRow, RunRow
from projections.store import tables as t
from projections.views import PlannedRerun

_TIMED_RESULTS: Final = 500
# If an idle runner took longer than this to answer, it was probably switched off for most of that time.
_PROMPT_ANSWER_S: Final = 3600
_q = t.reruns.c


def planned_reruns(reader: LedgerReader, runner_name: str | None) -> list[PlannedRerun]:
    """In the order of ingestion. `has_source` says only that the code is published; the server asks the store."""
    runner = _runner(reader, runner_name) if runner_name else None
    key = ("candidates", seals.last_change(reader), reader.head.rebuilds)
    candidates = reader.rank_cache.recall(key, lambda: list(planning.candidates(seals.every_result(reader))))
    reader.state.reruns.prefetch(each.run.digest for each in candidates)
    wanted = [each for each in candidates if _is_due(reader, each.run, runner)]
    sources = artifacts.sources_of(reader, {each.run.implementation or "" for each in wanted})
    reader.state.rows(ArtifactRow).prefetch(sources.values())
    published = {digest for digest in sources.values() if artifacts.state_of(reader, digest) == "missing"}
    by_cohort = _durations_s(reader, runner)
    usual_s = median([each for some in by_cohort.values() for each in some] or [planning.DEFAULT_SECONDS])
    return [
        PlannedRerun(
            run=run.digest,
            why=why,
            has_source=(source := sources.get(run.implementation or "")) in published,
            estimated_seconds=max(1, ceil(median(by_cohort.get(run.cohort) or [usual_s]))),
            lead=lead,
            source=source,
            protocol=run.protocol or "",
            environment=run.environment or "",
        )
        for run, why, lead in wanted
    ]


def _runner(reader: LedgerReader, name: str) -> KeyRow:
    key = reader.state.keys[lookups.key(reader, name).id]
    if key is None or key.role != "runner":
        raise Invalid("NOT_A_RUNNER", "runner", f"{name} does not have the role runner")
    return key


def _is_due(reader: LedgerReader, run: RunRow, runner: KeyRow | None) -> bool:
    """Whether the run has no request waiting already, and this runner's answer could change something."""
    if not (reruns := reader.state.reruns[run.digest]):
        return True
    waiting = (
        each for each in replications(reader.state, run, reader.moment) if each.state == "open" and not each.blocked
    )
    if any(runner is None or each.runner == runner.id for each in waiting):
        return False
    return runner is None or planning.could_help(runner, reruns, has_repeats=includes(reader.state.policy, "v3"))


def _durations_s(reader: LedgerReader, runner: KeyRow | None) -> dict[str | None, list[float]]:
    """How long recent reruns took, by cohort. A runner starts one when it is asked, or when it ends the one before."""
    results = sa.select(_q.log_index, _q.requested_at, _q.runner, _q.run).where(_q.completed_at == _q.log_index)
    results = results.where(_q.log_index < t.SIZE, *([_q.runner == runner.id] if runner else []))
    rows = reader.select(results.order_by(_q.log_index.desc()).limit(_TIMED_RESULTS))[::-1]
    leaves = reader.log.leaves({index for row in rows for index in row[:2]})
    reader.state.runs.prefetch(row[3] for row in rows)
    durations, free_since = defaultdict(list), dict[str, int]()
    for completed_at, requested_at, runner_id, digest in rows:
        indexes = max(requested_at, free_since.get(runner_id, 0)), completed_at
        start, end = (datetime.fromisoformat(leaves[index].recorded_at) for index in indexes)
        seconds, was_queued = (end - start).total_seconds(), indexes[0] != requested_at
        if was_queued or seconds <= _PROMPT_ANSWER_S:
            durations[reader.run(digest).cohort].append(seconds)
        free_since[runner_id] = completed_at
    return durations
