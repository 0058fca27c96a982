"""Error messages that point at the machine and not at the kernel.

A kernel writes its own error text, so a match here only ever means "not measured". It never fails or passes a kernel.
"""

import re
from typing import Final

_SIGNS: Final = {
    "the clocks were not locked": r"clocks? (?:are|is|were) not locked|failed to lock (?:the )?(?:gpu )?clocks",
    "there was no usable device": (
        r"no (?:cuda|hip|rocm)(?:-capable)? (?:gpus?|devices?)|no (?:usable|available|healthy) (?:cuda )?(?:device|gpu)"
        r"|no gpus? (?:is |are )?(?:attached|available|found|detected)|gpu (?:is )?not (?:attached|available)"
        r"|cuda (?:is )?(?:not available|unavailable)|no nvidia driver|driver version is insufficient"
        r"|not compiled with cuda|invalid device ordinal|busy or unavailable|cuda_?error_?no_?device"
        r"|driver initialization failed|uncorrectable ecc error|fallen off the bus|system not yet initialized"
        r"|\b0 active drivers|expected a cuda device|no kernel image is available|unsupported toolchain"
    ),
    "the memory was full": r"out of memory|OutOfMemoryError|MemoryError|ALLOC_FAILED|can't allocate memory",
    "the build tools were missing": (
        r"cuda_home environment variable is not set|ninja is required|(?:nvcc|\+\+|cc): (?:command )?not found"
        r"|could not find (?:nvcc|cuda installation)|failed to find c compiler|no registered builder"
        r"|unsupported gpu architecture"
    ),
    "a library was missing": (
        r"ModuleNotFoundError|ImportError|No module named|is not available in the current environment"
    ),
    "a file or program was out of reach": r"no such file or directory|permission denied|read-only file system",
    "the kernel needs the network": r"network is unreachable|failure in name resolution",
    "the harness could not make the inputs": r"failed to load safetensors|gen_inputs failed",
    "the harness lost its worker": (
        r"worker (?:restart failed|failed to start|process failed unexpectedly)|failed to communicate with worker"
        r"|connection (?:error|broken|closed or corrupted) during evaluation|connection is closed or invalid"
        r"|failed to rebuild baseline|no baseline available|(?:failed to decode|unexpected) evaluation response"
    ),
    "the disk was full": r"no space left on device",
    "the kernel went over a limit of its isolation": r"\[OVER_LIMIT\]",
}


def machine_fault(message: str) -> str | None:
    """What the message says is wrong with the machine, in our own words."""
    # A traceback indents the paths and code that it quotes, and those may hold any word.
    said = "\n".join(line for line in message.splitlines() if not line.startswith("  "))
    return next((fault for fault, signs in _SIGNS.items() if re.search(signs, said, re.IGNORECASE)), None)
