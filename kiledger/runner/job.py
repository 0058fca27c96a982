"""The two ends of the harness's contract: the job that it is given, and what its output comes to."""

from pathlib import Path
from typing import Any, Final

import msgspec
from msgspec.structs import replace

from kiledger.harness.formats import read_result
from kiledger.harness.reading import INCOMPLETE, Choice, Original, Reading
from kiledger.harness.results import require_same_hardware
from kiledger.runner.process import Ending
from ledger.errors import LedgerError
from ledger.files.source import InputFile
from ledger.manifests.manifest import Manifest
from projections.rows import RerunRow

JOB_FORMAT: Final = "kiledger-job/v1"
# EX_TEMPFAIL of sysexits.h: the harness did not measure.
NOT_MEASURED: Final = 75


def job_document(
    request: RerunRow,
    original: Original,
    *,
    result: Path,
    limit_s: float,
    notes: Path | None = None,
    environment: Manifest | None = None,
) -> dict[str, Any]:
    manifests = {name: getattr(original, name) for name in Original.__struct_fields__}
    return {
        "format": JOB_FORMAT,
        "request": request.request,
        "runDigest": request.run,
        "tolerance": request.tolerance,
        "expiresAt": request.expires_at,
        "timeoutSeconds": limit_s,
        "resultPath": str(result),
        "notesPath": notes and str(notes),
        "runnerEnvironment": environment and environment.document,
        "sourceNative": msgspec.to_builtins(original.native) if original.native.source else None,
        **{name: manifest and manifest.document for name, manifest in manifests.items()},
    }


def outcome_of(ending: Ending, output: InputFile, original: Original, environment: Manifest) -> Reading:
    """Always a reading, since every outcome is published. Its text names no path of this machine."""
    if ending.code is None:
        return incomplete(ending.account)
    try:
        reading = read_result(output.text(), output.name, original, Choice())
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
