"""Adds to a run's list of reruns what the rows alone do not say, and puts it into words.

That is each result's environment, checks and raw output, and why a request is stuck. No rule reads any of it.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Final

from msgspec.structs import replace

from ledger.events.predicates import includes
from ledger.manifests.benchmarks import ExecutionEnvironment
from ledger.manifests.comparison import software_of
from ledger.manifests.manifest import Manifest
from projections import views
from projections.doubts import HandedIn, SameOutput, output_digest, shared_outputs
from projections.explaining import explain_verdict
from projections.rows import RunRow
from projections.rules import repeats
from projections.state import State

# The manifests that the event at a log index carries: one for an ingestion, a run and its environment for a result.
ManifestsAt = Callable[[int], Sequence[Manifest]]

# The values that the labels `isolation` and `referee` may have, and what each means.
ISOLATIONS: Final = {
    "sandbox": "the kernel was cut off from the runner's files and the network",
    "user": "the kernel ran as another user, which guards the runner's files but not the network",
    "none": "nothing kept the kernel from the runner's files or the network",
}
REFEREES: Final = {
    "passed": "the kernel's answers and time were checked from outside its process",
    "failed": "a check from outside the kernel's process did not bear out its answers or its time",
    "none": "the result rests on what the kernel's own process reported",
}
# Any number of 15 digits is exact in JSON.
_NANOSECONDS: Final = re.compile(r"[0-9]{1,15}")


def replications(state: State, run: RunRow, moment: datetime) -> list[views.RerunView]:
    """`moment` decides which unanswered requests have expired."""
    plain = views.rerun_views(run, state.reruns[run.digest], moment)
    return [replace(view, blocked=_blocked_by(state, view)) if view.state == "open" else view for view in plain]


def with_environment(view: views.RerunView, state: State, manifests_at: ManifestsAt) -> views.RerunView:
    """Add what the result's manifests say, and explain it. This is slow, so callers do it only for what they show."""
    run = state.runs[view.run]
    stated = state.manifests[run.environment] if run and run.environment else None
    if view.result_index is None or run is None or stated is None:
        return view
    reported = software_of(*manifests_at(run.log_index), *manifests_at(stated.log_index))
    result, environment = manifests_at(view.result_index)
    used, hardware = software_of(result, environment), environment.spec_as(ExecutionEnvironment).hardware
    reruns = state.reruns[run.digest]
    row = next(each for each in reruns if each.request == view.request)
    earlier = repeats.unvoided_before(reruns, view.result_index)
    return replace(
        view,
        applied_tolerance=repeats.applied_tolerance(row.tolerance, earlier) if row.repeats else row.tolerance,
        explanation=explain_verdict(run, row, reruns, under_v3=includes(state.policy, "v3")),
        environment=views.RerunEnvironment(environment.digest, hardware.product, used),
        software_differences=tuple(
            views.SoftwareDifference(name, version, used.get(name))
            for name, version in reported.items()
            if used.get(name) != version
        ),
        checks=_stated_checks(result.metadata.labels or {}),
        description=result.metadata.description,
        output_digest=output_digest(result),
    )


def same_outputs(reruns: Iterable[views.RerunView]) -> list[SameOutput]:
    return shared_outputs(HandedIn(e.run, e.result_index, e.operator, e.status, e.output_digest) for e in reruns)


def referee_caveat(reruns: Iterable[views.RerunView]) -> str | None:
    """What to say beside a run's level, unless a referee passed every confirmation that counts.

    One refereed confirmation does not cover for another, since `replicated` rests on both.
    """
    checks = [rerun.checks for rerun in reruns if rerun.counts]
    words = [each.referee for each in checks if each]
    passed, failed, total = words.count("passed"), words.count("failed"), len(checks)
    if passed == total:
        return None
    whole = "its confirmation" if total == 1 else f"its {total} confirmations"
    if len(words) < total:
        return f"this server does not say whether a referee checked {whole}"
    if failed:
        return f"a referee refused {whole}" if failed == total else f"a referee refused {failed} of {whole}"
    return f"a referee checked only {passed} of {whole}" if passed else f"no referee checked {whole}"


def describe_environment(environment: views.RerunEnvironment) -> str:
    return ", ".join([environment.hardware, *(f"{name} {version}" for name, version in environment.software.items())])


def describe_differences(differences: Sequence[views.SoftwareDifference]) -> str:
    return "; ".join(f"{each.name} {each.rerun or 'not stated'} (the run had {each.reported})" for each in differences)


def _stated_checks(labels: Mapping[str, str]) -> views.RerunChecks:
    """A runner can write any text in a label, so only the known values are passed on."""
    isolation, referee, bound = labels.get("isolation"), labels.get("referee"), labels.get("outside_ns", "")
    return views.RerunChecks(
        isolation if isolation in ISOLATIONS else None,
        referee if referee in REFEREES else None,
        int(bound) if _NANOSECONDS.fullmatch(bound) else None,
    )


def _blocked_by(state: State, view: views.RerunView) -> str | None:
    runner = state.keys[view.runner]
    if runner and runner.revoked_at is not None:
        return "RUNNER_REVOKED"
    if view.repeats is None and includes(state.policy, "v3"):
        return "REQUEST_PREDATES_POLICY"
    return None if state.stands(view.run) else "RUN_NOT_STANDING"
