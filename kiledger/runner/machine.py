"""The runner's machine: which environment it can state for a run, and one undisturbed run of the harness on it."""

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Final, Literal

import msgspec

from kiledger.runner.isolation import Isolation, require_isolation
from kiledger.runner.job import NOT_MEASURED, ProvedRun
from kiledger.runner.probe import Probe, contradictions, disturbances, probe
from kiledger.runner.process import run_harness
from kiledger.runner.spool import Measurement, Workspace, tail
from ledger.errors import Unavailable
from ledger.manifests.manifest import Manifest

_CHECK_LIMIT_S: Final = 300
# A measurement that the probe finds disturbed is made again this often, before the request is left for a later pass.
_REMAKES: Final = 3

Obstacle = Literal["NOT_MEASURED", "CHECK_FAILED", "NO_FIT", "NO_ISOLATION", "DISTURBED"]


class CannotMeasure(Exception):
    """Why a request stays open. Nothing about the kernel is known."""

    def __init__(self, code: Obstacle, reason: str, *, of_this_job: bool = False) -> None:
        super().__init__(reason)
        self.code, self.reason = code, reason
        self.stops_every_job = code in ("CHECK_FAILED", "DISTURBED") and not of_this_job


class Harness(msgspec.Struct, frozen=True):
    command: Sequence[str]
    variables: Mapping[str, str]
    limit_s: float
    # The ExecutionEnvironment that is stated for this machine.
    environment: Manifest
    # More of them, for a machine whose GPU or software goes by several names.
    other_environments: Sequence[Manifest] = ()
    # A command that exits with 0 if the machine is fit to measure.
    check: Sequence[str] = ()
    # The runner stops after this many unusable results in a row.
    max_failures: int | None = None
    # The isolation that jobs are offered: whose rights it has, and what it must hide.
    isolation: Isolation = Isolation()
    require_isolation: bool = False


class Machine:
    def __init__(self, harness: Harness, tell: Callable[[str], None]) -> None:
        self.harness, self._tell = harness, tell

    def ready_for(self, proved: ProvedRun, check_log: Path) -> Manifest:
        """The environment to measure the run in, once the operator's check of the machine has passed."""
        environment = self._environment_for(proved)
        if fault := self.fault(check_log):
            raise CannotMeasure("CHECK_FAILED", with_last_line(f"the machine's check {fault}", check_log))
        return environment

    def _environment_for(self, proved: ProvedRun) -> Manifest:
        """The run's own environment if it is stated here, or else the first that fits the run and the GPU."""
        stated, found = (self.harness.environment, *self.harness.other_environments), self._probe()

        def misfits(environment: Manifest) -> list[str]:
            return proved.misfits(environment) + (contradictions(found, environment) if found else [])

        if fitting := [each for each in stated if not misfits(each)]:
            return min(fitting, key=lambda each: each.digest != proved.original.spec.environment_digest)
        raise CannotMeasure("NO_FIT", "; ".join(misfits(min(stated, key=lambda each: len(misfits(each))))))

    def fault(self, log: Path) -> str | None:
        """How the operator's check of the machine failed, if there is one and it did."""
        harness = self.harness
        if not harness.check:
            return None
        log.parent.mkdir(parents=True, exist_ok=True)
        limit_s = min(harness.limit_s, _CHECK_LIMIT_S)
        ending = run_harness(harness.check, harness.variables, stdout=log, stderr=log, limit_s=limit_s)
        return None if ending.code == 0 else ending.account.removeprefix("the harness ")

    def measure(self, workspace: Workspace, environment: Manifest, job: Callable[[], dict[str, Any]]) -> Measurement:
        """The probe alone decides whether a measurement is made again. Its value is not read here."""
        isolate = self._isolate_words(workspace)
        for _ in range(1 + _REMAKES):
            before = self._probe()
            if before and (found := disturbances(before, before)):
                raise CannotMeasure("DISTURBED", f"the GPU is not fit to measure, because {' and '.join(found)}")
            document = job()
            workspace.begin(document | {"isolate": isolate})
            paths = {"KILEDGER_JOB": str(workspace.job), "KILEDGER_RESULT": str(workspace.result)}
            ending = run_harness(
                [*self.harness.command, str(workspace.job)],
                # So that CUDA numbers the GPUs as the probe does.
                {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", **self.harness.variables, **paths},
                stdout=workspace.stdout,
                stderr=workspace.stderr,
                limit_s=document["timeoutSeconds"],
                breach=workspace.breach,
            )
            if ending.code == NOT_MEASURED:
                reason = with_last_line("the harness did not measure", workspace.stderr)
                if workspace.breach():
                    workspace.clear()
                raise CannotMeasure("NOT_MEASURED", reason)
            after = before and self._probe()
            measured = workspace.finish(Measurement(ending, environment, [before, after] if before and after else ()))
            if not (found := disturbed(measured)):
                return measured
            self._tell(f"The measurement is made again, because {' and '.join(found)}.")
            workspace.set_aside()
        # The GPU was fit before each of them, so the kernel itself may be what heats it.
        raise CannotMeasure("DISTURBED", f"{1 + _REMAKES} measurements in a row were disturbed", of_this_job=True)

    def _probe(self) -> Probe | None:
        try:
            return probe(self.harness.variables)
        except Unavailable as failure:
            raise CannotMeasure("CHECK_FAILED", f"the GPU could not be probed: {failure}") from None

    def _isolate_words(self, workspace: Workspace) -> list[str] | None:
        isolation = self.harness.isolation
        if self._lack_of_isolation:
            if self.harness.require_isolation:
                raise CannotMeasure("NO_ISOLATION", f"kernels cannot be isolated here: {self._lack_of_isolation}")
            return None
        words = [sys.executable, "-P", "-m", "cli", "isolate", f"--mark={workspace.isolation_mark}"]
        words += [f"--hide={path}" for path in isolation.hidden]
        return words + [f"--user={isolation.user}"] * bool(isolation.user)

    @cached_property
    def _lack_of_isolation(self) -> str | None:
        try:
            require_isolation(self.harness.isolation)
        except Unavailable as lack:
            if not self.harness.require_isolation:
                self._tell(f"warning: kernels run with this runner's rights, and can read its key: {lack}")
            return lack.why
        return None


def disturbed(measurement: Measurement) -> list[str]:
    return disturbances(*measurement.probes) if measurement.probes else []


def with_last_line(reason: str, log: Path) -> str:
    return ": ".join(filter(None, (reason, tail(log).rpartition("\n")[2])))
