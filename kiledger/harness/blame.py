"""Whether a failure in a harness's file is the kernel's or the machine's.

A `failed` verdict takes confirmations away for good, so any doubt counts in the kernel's favour.
"""

from typing import Final

from msgspec.structs import replace

from kiledger.adapters.faults import machine_fault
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


def excuse_for(status: RunStatus, message: str) -> str | None:
    """Why a failure with this status and message is not the kernel's. None if it is."""
    return _NOT_THE_KERNELS.get(status) or (machine_fault(message) if status in SHARED_STATUSES else None)


def failure(reading: Reading, status: RunStatus, cause: str, message: str = "") -> Reading:
    """The reading as a failure: the kernel's, unless the status or the harness's message excuses it."""
    if status != INCOMPLETE and (excuse := excuse_for(status, message)):
        return replace(reading, status=INCOMPLETE, stated_status=status, cause=f"{excuse} ({cause})")
    return replace(reading, status=status, cause=cause)
