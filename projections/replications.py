"""Adds to a run's list of reruns what the rows alone do not say: each environment, and why a request is stuck."""

from collections.abc import Callable, Sequence
from datetime import datetime

from msgspec.structs import replace

from ledger.manifests.benchmarks import ExecutionEnvironment
from ledger.manifests.comparison import software_of
from ledger.manifests.manifest import Manifest
from projections import views
from projections.rows import RunRow
from projections.state import State

# The manifests that the event at a log index carries: one for an ingestion, a run and its environment for a result.
ManifestsAt = Callable[[int], Sequence[Manifest]]


def replications(state: State, run: RunRow, moment: datetime) -> list[views.RerunView]:
    """`moment` decides which unanswered requests have expired."""
    plain = views.rerun_views(run, state.reruns[run.digest], moment)
    return [replace(view, blocked=_blocked_by(state, view)) if view.state == "open" else view for view in plain]


def with_environment(view: views.RerunView, state: State, manifests_at: ManifestsAt) -> views.RerunView:
    """Add the rerun's environment. This reads events, so callers do it only for the reruns that they show."""
    run = state.runs[view.run]
    stated = state.manifests[run.environment] if run and run.environment else None
    if view.result_index is None or run is None or stated is None:
        return view
    reported = software_of(*manifests_at(run.log_index), *manifests_at(stated.log_index))
    result, environment = manifests_at(view.result_index)
    used, hardware = software_of(result, environment), environment.spec_as(ExecutionEnvironment).hardware
    return replace(
        view,
        environment=views.RerunEnvironment(environment.digest, hardware.product, used),
        software_differences=tuple(
            views.SoftwareDifference(name, version, used.get(name))
            for name, version in reported.items()
            if used.get(name) != version
        ),
    )


def describe_environment(environment: views.RerunEnvironment) -> str:
    return ", ".join([environment.hardware, *(f"{name} {version}" for name, version in environment.software.items())])


def describe_differences(differences: Sequence[views.SoftwareDifference]) -> str:
    return "; ".join(f"{each.name} {each.rerun or 'not stated'} (the run had {each.reported})" for each in differences)


def _blocked_by(state: State, view: views.RerunView) -> str | None:
    runner = state.keys[view.runner]
    if runner and runner.revoked_at is not None:
        return "RUNNER_REVOKED"
    return None if state.stands(view.run) else "RUN_NOT_STANDING"
