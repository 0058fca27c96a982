"""Whose failure it was. A `failed` verdict takes confirmations away for good, so doubt spares the kernel."""

import re
from typing import Final

from msgspec.structs import replace

from kiledger.harness.reading import INCOMPLETE, Reading
from ledger.manifests.benchmarks import RunStatus

# These statuses say nothing against the kernel.
_NOT_THE_KERNELS: Final = {
    "invalid_reference": "the harness's own reference failed",
    "revoked": "the harness withdrew its result",
    INCOMPLETE: "the harness gave no complete result",
}
# Harnesses report the machine's faults under these statuses too. Only the message tells them apart.
SHARED_STATUSES: Final = ("runtime_error", "compile_error", "timeout")
_MACHINE_FAULTS: Final = {
    "the clocks were not locked": r"clocks? (?:are|is|were) not locked|failed to lock (?:the )?(?:gpu )?clocks",
    "there was no usable device": (
        r"no (?:cuda|hip|rocm)(?:-capable)? (?:gpus?|devices?)|no (?:usable|available|healthy) (?:cuda )?(?:device|gpu)"
        r"|no gpus? (?:is |are )?(?:attached|available|found|detected)|gpu (?:is )?not (?:attached|available)"
        r"|cuda (?:is )?(?:not available|unavailable)|no nvidia driver|driver version is insufficient"
        r"|not compiled with cuda|invalid device ordinal|busy or unavailable|cuda_?error_?no_?device"
        r"|driver initialization failed|uncorrectable ecc error|fallen off the bus|system not yet initialized"
        r"|\b0 active drivers|expected a cuda device"
    ),
    "the build tools were missing": (
        r"cuda_home environment variable is not set|ninja is required|nvcc: (?:command )?not found"
        r"|could not find (?:nvcc|cuda installation)|failed to find c compiler|no registered builder"
    ),
    "a library was missing": r"ModuleNotFoundError|No module named|is not available in the current environment",
    "the harness could not make the inputs": r"failed to load safetensors|gen_inputs failed",
    "the harness lost its worker": (
        r"worker (?:restart failed|failed to start|process failed unexpectedly)|failed to communicate with worker"
        r"|connection (?:error|broken|closed or corrupted) during evaluation|connection is closed or invalid"
        r"|failed to rebuild baseline|no baseline available|(?:failed to decode|unexpected) evaluation response"
    ),
    "the disk was full": r"no space left on device",
}


def excuse_for(status: RunStatus, message: str) -> str | None:
    """Why a failure with this status and message is not the kernel's. None if it is."""
    return _NOT_THE_KERNELS.get(status) or (machine_fault(message) if status in SHARED_STATUSES else None)


def machine_fault(message: str) -> str | None:
    return next((fault for fault, signs in _MACHINE_FAULTS.items() if re.search(signs, message, re.IGNORECASE)), None)


def failure(reading: Reading, status: RunStatus, cause: str, message: str = "") -> Reading:
    """The reading as a failure: the kernel's, unless the status or the harness's message excuses it."""
    if status != INCOMPLETE and (excuse := excuse_for(status, message)):
        return replace(reading, status=INCOMPLETE, stated_status=status, cause=f"{excuse} ({cause})")
    return replace(reading, status=status, cause=cause)
