"""A job: the run as the log proves it, the file that the harness is given, and what the harness's output comes to."""

import copy
from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, Final

import msgspec
from msgspec.structs import replace

from keys.dsse import Envelope
from kiledger.artifacts import transfer
from kiledger.client.client import LedgerClient
from kiledger.harness.formats import read_result
from kiledger.harness.hardware import policy_breaches
from kiledger.harness.reading import INCOMPLETE, Choice, Original, Reading
from kiledger.harness.results import require_same_hardware
from kiledger.runner.process import Ending
from ledger.errors import Gone, LedgerError, NotFound, Tampering, Unavailable
from ledger.events.predicates import RerunCompleted, includes
from ledger.events.statement import open_event
from ledger.files.source import InputFile
from ledger.limits import HARNESS_OUTPUT_BYTES
from ledger.manifests.benchmarks import BenchmarkProtocol, ExecutionEnvironment
from ledger.manifests.manifest import Manifest, parse_manifest
from ledger.manifests.software import ImplementationRevision
from ledger.times import now
from projections import views
from projections.replications import replications, with_environment
from projections.rows import HistoryRow, RerunRow
from projections.rules import evidence, policy, verdicts
from projections.rules.reruns import answered
from projections.views import PlannedRerun


class Forecast(msgspec.Struct, frozen=True):
    rerun: views.RerunView
    level: str
    contested: bool


class ProvedRun:
    """Its constructor is the check: every event's inclusion, signature and authority, and every manifest's digest."""

    def __init__(self, client: LedgerClient, digest: str) -> None:
        replayed = client.dossier(digest, evidence=True)
        # As they were ingested, so that a correction cannot steer a verdict. The earliest of each comes last.
        ingested = {each.digest: each for _, some in sorted(replayed.carried.items(), reverse=True) for each in some}
        self.original: Final = Original.among({name: ingested[name] for name in replayed.manifests}, digest)
        self._client, self._replayed = client, replayed
        self._run, self._state = replayed.run, replayed.state
        self.policy: Final = replayed.state.policy
        self._size, self._origin = replayed.cover.size, client.log_key.name

    def request(self, request_id: str, runner: str) -> RerunRow:
        for row in self._state.reruns[self.original.run.digest]:
            if (row.request, row.runner) == (request_id, runner):
                return row
        why = "is in the server's queue for this runner, but the log holds no such request"
        raise Tampering("UNPROVED_REQUEST", f"request {request_id}", why)

    def source_in(self, folder: Path, tell: Callable[[str], None]) -> Path | None:
        """The kernel's code as a file in that folder, checked against its digest. None if the ledger cannot give it."""
        implementation = self.original.implementation
        stated = implementation and implementation.spec_as(ImplementationRevision).source
        if not stated or not includes(self.policy, "v3"):
            return None
        if not (file := folder / "source").is_file() or InputFile(file).digest != stated.content_digest:
            folder.mkdir(parents=True, exist_ok=True)
            try:
                transfer.save(self._client, stated.content_digest, file)
            except (NotFound, Gone, Unavailable) as lack:
                tell(f"warning: the job has no sourcePath, because {lack.where} {lack.why}")
                return None
        return file

    def obstacles(self, environment: Manifest) -> list[str]:
        """Why any result from this environment would be inconclusive."""
        fallen = ["the run is retracted or superseded"] * (not self._state.stands(self.original.run.digest))
        return fallen + _platform_misfits(self.original.environment, environment)

    def misfits(self, environment: Manifest) -> list[str]:
        """Why a runner must not measure there. The ledger would count a result that breaks the protocol."""
        return self.obstacles(environment) + _protocol_misfits(self.original.protocol, environment)

    def speaks_against(self, request: RerunRow, result: RerunCompleted) -> bool:
        """Whether the result would take confirmations away."""
        run, environment = parse_manifest(result.run), parse_manifest(result.environment)
        return (
            answered(self._state, request, self._size, run, environment, result.repeats_ns).verdict in evidence.AGAINST
        )

    def result(self, request_id: str) -> tuple[views.RerunView, Manifest]:
        """An answered request, and the run that its runner signed."""
        for view in self._replayed.replications(now()):
            if view.request == request_id and view.result_index is not None:
                return view, self._replayed.carried[view.result_index][0]
        raise NotFound("NO_RESULT", f"request {request_id}", "has no result yet")

    def forecast(self, result: Envelope, moment: datetime) -> Forecast:
        """What the ledger's own rules make of a signed result if it comes next, or their refusal."""
        event = open_event(result.payload, signature=result.signature, origin=self._origin)
        rows = policy.decide(self._state, event, self._size, moment)
        newest = next(row for row in rows if isinstance(row, RerunRow))
        after = next(row for row in rows if isinstance(row, HistoryRow))
        state = copy.deepcopy(self._state)
        state.record(event, self._size, rows)
        view = next(each for each in replications(state, self._run, moment) if each.request == newest.request)
        carried = self._replayed.carried | {self._size: event.manifests}
        return Forecast(with_environment(view, state, carried.__getitem__), after.level, after.contested)


def fitting(client: LedgerClient, planned: Sequence[PlannedRerun], machines: Sequence[Manifest]) -> list[PlannedRerun]:
    """The reruns that one of these environments could measure."""
    terms = {(each.environment, each.protocol) for each in planned}
    manifests = client.manifests(sorted({digest for pair in terms for digest in pair}))
    fit = {
        (platform, protocol)
        for platform, protocol in terms
        for machine in machines
        if not _platform_misfits(manifests.get(platform), machine) + _protocol_misfits(manifests.get(protocol), machine)
    }
    return [each for each in planned if (each.environment, each.protocol) in fit]


def _platform_misfits(platform: Manifest | None, machine: Manifest) -> list[str]:
    own = machine.spec_as(ExecutionEnvironment)
    stated = verdicts.platform_of(platform.spec_as(ExecutionEnvironment)) if platform else {}
    found = verdicts.platform_of(own)
    return [
        f"the run's {name} is {stated[name]}, but this environment states {found.get(name, 'none')}"
        for name in verdicts.platform_differences(stated, own)
    ]


def _protocol_misfits(protocol: Manifest | None, machine: Manifest) -> list[str]:
    own = machine.spec_as(ExecutionEnvironment)
    return policy_breaches(protocol.spec_as(BenchmarkProtocol), own) if protocol else []


JOB_FORMAT: Final = "kiledger-job/v1"
# EX_TEMPFAIL of sysexits.h: the harness did not measure.
NOT_MEASURED: Final = 75


def job_document(
    request: RerunRow | None,
    original: Original,
    *,
    result: Path,
    limit_s: float,
    notes: Path | None = None,
    environment: Manifest | None = None,
    checks: Path | None = None,
    source: Path | None = None,
) -> dict[str, Any]:
    """There is no request for a calibration."""
    manifests = {name: getattr(original, name) for name in Original.__struct_fields__}
    return {
        "format": JOB_FORMAT,
        "request": request and request.request,
        "runDigest": original.run.digest,
        "tolerance": request and request.tolerance,
        "expiresAt": request and request.expires_at,
        "timeoutSeconds": limit_s,
        "resultPath": str(result),
        "notesPath": notes and str(notes),
        "checksPath": checks and str(checks),
        "sourcePath": source and str(source),
        "runnerEnvironment": environment and environment.document,
        "sourceNative": msgspec.to_builtins(original.native) if original.native.source else None,
        **{name: manifest and manifest.document for name, manifest in manifests.items()},
    }


def outcome_of(ending: Ending, output: InputFile, original: Original, environment: Manifest) -> Reading:
    """Always a reading, since every outcome is published. Its text names no path of this machine."""
    if ending.code is None:
        return incomplete(ending.account)
    try:
        reading = read_result(output.text(HARNESS_OUTPUT_BYTES), output.name, original, Choice())
        require_same_hardware(reading, environment, output.name)
    except LedgerError as error:
        return incomplete(f"{ending.account}; {str(error).replace(output.name, 'its output')}")
    if not ending.code:
        return reading
    # SOL-ExecBench exits with 1 when a case fails, and a GPU fault can abort a harness on its way out.
    # So a stated failure stands. Timings from a crash do not.
    if reading.status == "passed":
        return incomplete(ending.account)
    return replace(reading, caveats=[*reading.caveats, ending.account])


def incomplete(cause: str) -> Reading:
    return Reading("harness", "no usable result", INCOMPLETE, cause=cause)
