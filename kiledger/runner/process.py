"""Running the operator's harness: with no shell and no key, within limits, and with nothing left behind.

A mistake in the command is caught when it is split into words, because later it would use up every open request.
"""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Final

import msgspec

from ledger.errors import Unreadable

_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
_OPERATOR = re.compile(r"[|&;<>]+")
# Only these are known to open their script on this machine. `docker` or `ssh` would look for it elsewhere.
_INTERPRETER = re.compile(r"(?:python|pypy)[0-9.]*|(?:ba|da|z)?sh|node|perl|ruby|julia")
_SCRIPT = re.compile(r"[\w./~-]+\.(?:py|sh|js|pl|rb|jl)")


def split_command(command: str) -> list[str]:
    """Raises ValueError with the reason."""
    words = shlex.split(command)
    program, *arguments = words or [""]
    if not shutil.which(program):
        raise ValueError(f"{program!r} is not a program that can be run")
    if operator := _OPERATOR.search(_QUOTED.sub("", command)):
        raise ValueError(
            f"no shell runs this command, so {operator[0]} would be an argument; quote it, or use a script"
        )
    script = _script_among(arguments) if _INTERPRETER.fullmatch(Path(program).name) else None
    if script and not Path(script).exists() and not shutil.which(script):
        raise ValueError(f"the script {script!r} does not exist")
    return words


def _script_among(arguments: list[str]) -> str | None:
    """After an option, a word may be that option's value, so there only a script's extension tells."""
    first = next((word for word in arguments if not word.startswith(("-", "+"))), None)
    return first if first and (first == arguments[0] or _SCRIPT.fullmatch(first)) else None


_GRACE_S: Final = 2
_WATCH_INTERVAL_S: Final = 0.1
_WITHHELD: Final = ("KILEDGER_KEY", "KILEDGER_DATA")  # as prefixes: the passphrase and the database's URL too
# Leads the harness's process group, and kills it when its input closes: also if the runner dies by SIGKILL.
_GUARD: Final = "import os, signal; signal.signal(signal.SIGTERM, signal.SIG_IGN); os.read(0, 1); os.killpg(0, 9)"


class Ending(msgspec.Struct, frozen=True):
    # As `subprocess` gives it: negative for a signal. None if the harness never ended by itself.
    code: int | None
    account: str


def without_secrets(environment: Mapping[str, str], secrets: Collection[str]) -> dict[str, str]:
    """Goes by value as well as by name, since CI systems copy a secret into variables of their own."""
    return {
        name: value
        for name, value in environment.items()
        if not name.startswith(_WITHHELD) and "PRIVATE KEY-----" not in value and value not in secrets
    }


def run_harness(
    command: Sequence[str],
    environment: Mapping[str, str],
    *,
    stdout: Path,
    stderr: Path,
    limit_s: float,
    breach: Callable[[], str | None] = lambda: None,
) -> Ending:
    """`stdout` and `stderr` may be one file. `breach` is polled, and stops the harness by giving a reason."""
    for file in (stdout, stderr):
        file.write_bytes(b"")
    with stdout.open("ab") as out, stderr.open("ab") as err, _process_group(environment) as group:
        try:
            harness = subprocess.Popen(
                command, env=environment, stdin=subprocess.DEVNULL, stdout=out, stderr=err, process_group=group
            )
        except OSError as cause:  # nothing was measured, so there is no outcome, and the request stays open
            why = f"could not be started ({cause.strerror}); if it is a script, check its #! line"
            raise Unreadable("BAD_HARNESS", command[0], why) from None
        try:
            return _wait(harness, limit_s, breach)
        finally:
            _stop(harness, group)


def _wait(harness: "subprocess.Popen[bytes]", limit_s: float, breach: Callable[[], str | None]) -> Ending:
    deadline = time.monotonic() + limit_s
    while harness.poll() is None:
        if time.monotonic() >= deadline:
            return Ending(None, f"the harness was stopped after {limit_s:g} s")
        if reason := breach():
            return Ending(None, reason)
        with suppress(subprocess.TimeoutExpired):
            harness.wait(_WATCH_INTERVAL_S)
    code = harness.returncode
    return Ending(code, f"the harness {f'died by signal {-code}' if code < 0 else f'exited with status {code}'}")


@contextmanager
def _process_group(environment: Mapping[str, str]) -> Iterator[int]:
    """The guard is reaped last, so that the group's id cannot pass to a stranger while it is being signalled."""
    command = [sys.executable, "-I", "-S", "-c", _GUARD]
    with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, process_group=0) as guard:
        try:
            yield guard.pid
        finally:
            _signal(guard.pid, signal.SIGKILL)


def _stop(harness: "subprocess.Popen[bytes]", group: int) -> None:
    if harness.poll() is None:
        _signal(group, signal.SIGTERM)  # a container's client needs the chance to stop its container
        with suppress(subprocess.TimeoutExpired):
            harness.wait(_GRACE_S)
        harness.kill()
        harness.wait()


def _signal(group: int, number: signal.Signals) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)
