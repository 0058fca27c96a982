"""A server that starts in a fraction of the time, for tests and the soak, which start hundreds.

Most of a start is spent importing libraries. Here they are imported once, by a process that opens no ledger, and each
server is a fork of that process which then runs `kiledger serve` from its first line.
"""

import multiprocessing
import os
import sys
import tempfile
from typing import Final

from cli.main import main
from ledger.processes import exit_with_parent
from testbed.serving import KILEDGER, Server

FORKS: Final = multiprocessing.get_context("forkserver")
_PRELOADED: Final = [
    __name__,
    "testbed.faults",
    "testbed.ledgers",
    "testbed.postgres",
    "cli.commands.serve",
    "cli.commands.operate",
    "cli.commands.mirror",
    "alembic.command",
    "alembic.config",
    "api.app",
    "psycopg",
    "uvloop",
    "sqlalchemy.dialects.postgresql.psycopg",
]
FORKS.set_forkserver_preload(_PRELOADED)


class ForkedServer(Server):
    def _spawn(self) -> "_Fork":
        return _Fork(self._command[len(KILEDGER) :], self._environment, self._output.name)


class _Fork:
    """As much of `subprocess.Popen` as a `Server` uses."""

    def __init__(self, arguments: list[str], environment: dict[str, str], output: str) -> None:
        self._process = FORKS.Process(target=_run, args=(arguments, environment, output))
        self._process.start()
        self.pid = self._process.pid or 0

    def poll(self) -> int | None:
        return self._process.exitcode

    def wait(self, timeout: float | None = None) -> int:
        self._process.join(timeout)
        if self._process.exitcode is None:
            raise TimeoutError(f"process {self.pid} did not end")
        return self._process.exitcode

    def terminate(self) -> None:
        self._process.terminate()

    def kill(self) -> None:
        self._process.kill()


def _run(arguments: list[str], environment: dict[str, str], output: str) -> None:
    os.setsid()
    exit_with_parent()
    descriptor = os.open(output, os.O_WRONLY | os.O_APPEND)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(descriptor, stream.fileno())
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None  # so that TMPDIR is read again
    multiprocessing.set_start_method("fork", force=True)  # for its workers
    sys.argv = ["kiledger", *arguments]
    main()
