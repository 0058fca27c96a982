"""Servers and commands that start in a fraction of the usual time, for the tests and the soak, which start hundreds.

A new `kiledger` process spends most of its start importing libraries. Here one process, the fork server, imports them
once (see preload.py). Each server or command is a fork of that process, which runs `kiledger` from its first line.
"""

import json
import multiprocessing
import os
import runpy
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import wait
from multiprocessing.reduction import DupFd
from operator import methodcaller
from pathlib import Path
from typing import Final

from cli.main import main
from ledger.processes import exit_with_parent
from testbed.serving import KILEDGER, Server

FORKS: Final = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["testbed.preload"])
# This environment variable may name a Python file for a fork to run first, since a fork loads no `sitecustomize`.
RUN_FIRST: Final = "TESTBED_RUN_FIRST"

# It hands its streams, arguments, environment and folder to a fork, and exits with the fork's exit code.
_LAUNCHER: Final = """#!{python} -IS
import json, os, socket, sys
connection = socket.socket(socket.AF_UNIX)
connection.connect({address!r})
socket.send_fds(connection, [b"."], [0, 1, 2])
connection.sendall(json.dumps([sys.argv[1:], dict(os.environ), os.getcwd()]).encode() + b"\\n")
sys.exit(connection.recv(1)[0])
"""


class ForkedServer(Server):
    def _spawn(self) -> "_Fork":
        return _Fork(self._command[len(KILEDGER) :], self._environment, self._output.name)


class _Fork:
    """A fork, with the methods of `subprocess.Popen` that a `Server` calls."""

    def __init__(self, arguments: list[str], environment: dict[str, str], output: str) -> None:
        self._process = FORKS.Process(target=_serve, args=(arguments, environment, output))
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


def _serve(arguments: list[str], environment: dict[str, str], output: str) -> None:
    os.setsid()
    exit_with_parent()
    descriptor = os.open(output, os.O_WRONLY | os.O_APPEND)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(descriptor, stream.fileno())
    _run_kiledger(arguments, environment)


@contextmanager
def forked_commands() -> Iterator[Path]:
    """A folder to put first on a shell script's PATH. The `kiledger` in it runs each command in a fork."""
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        address, launcher = f"{folder}/socket", Path(folder, "kiledger")
        listener.bind(address)
        listener.listen()
        launcher.write_text(_LAUNCHER.format(python=sys.executable, address=address))
        launcher.chmod(0o700)
        threading.Thread(target=_accept_launchers, args=(listener,), daemon=True).start()
        try:
            yield Path(folder)
        finally:
            with suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)  # wakes the thread


def _accept_launchers(listener: socket.socket) -> None:
    with suppress(OSError):
        while True:
            threading.Thread(target=_fork_for_launcher, args=(listener.accept()[0],), daemon=True).start()


def _fork_for_launcher(connection: socket.socket) -> None:
    with connection, suppress(ConnectionError):
        streams = socket.recv_fds(connection, 1, 3)[1]
        with connection.makefile("rb") as lines:
            request = json.loads(lines.readline())
        process = FORKS.Process(target=_run_command, args=([_Descriptor(each) for each in streams], *request))
        process.start()
        for each in streams:
            os.close(each)
        if process.sentinel not in wait([connection, process.sentinel]):  # the script has ended the launcher
            process.terminate()
        process.join()
        code = process.exitcode or 0
        connection.sendall(bytes([code if code >= 0 else 128 - code]))  # a shell reports signal N as 128 + N


class _Descriptor:
    """A file descriptor that is passed to a fork as an argument, and arrives there as a number."""

    def __init__(self, number: int) -> None:
        self._number = number

    def __reduce__(self) -> tuple[object, ...]:
        return methodcaller("detach"), (DupFd(self._number),)


def _run_command(streams: list[int], arguments: list[str], environment: dict[str, str], folder: str) -> None:
    for standard, given in enumerate(streams):
        os.dup2(given, standard)
        os.close(given)
    os.chdir(folder)
    _run_kiledger(arguments, environment)


def _run_kiledger(arguments: list[str], environment: dict[str, str]) -> None:
    # The inherited objects describe the fork server's streams, which may be files where these are pipes.
    sys.stdin = os.fdopen(0, closefd=False)
    sys.stdout, sys.stderr = (os.fdopen(number, "w", buffering=1, closefd=False) for number in (1, 2))
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None  # so that TMPDIR is read again
    multiprocessing.set_start_method("fork", force=True)  # for its workers
    if RUN_FIRST in environment:
        runpy.run_path(environment[RUN_FIRST])
    sys.argv = ["kiledger", *arguments]
    main()
