"""A real `kiledger serve` process on loopback."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol, Self

import httpx

from testbed.processes import Freezer, process_tree

__all__ = ["KILEDGER", "Server", "clean_environment", "free_port", "peak_memory", "process_tree"]

KILEDGER = (sys.executable, "-m", "cli")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def clean_environment(**extra: str) -> dict[str, str]:
    """The environment without the user's KILEDGER_ settings, which could point to a real ledger."""
    return {name: value for name, value in os.environ.items() if not name.startswith("KILEDGER_")} | extra


class Process(Protocol):
    pid: int

    def poll(self) -> int | None: ...
    def wait(self, timeout: float | None = None) -> int: ...
    def terminate(self) -> None: ...
    def kill(self) -> None: ...


class Server:
    def __init__(
        self,
        data: Path | None,
        database_url: str | None = None,
        *flags: str,
        environment: Mapping[str, str] | None = None,
        launcher: Sequence[str] = KILEDGER,
        port: int | None = None,
    ) -> None:
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        place = [*(["--data", str(data)] if data else []), *(["--database-url", database_url] if database_url else [])]
        self._command = [*launcher, "serve", "--port", str(self.port), *place, *flags]
        self._environment = clean_environment(**(environment or {}))
        self._output = tempfile.NamedTemporaryFile("a+b")  # noqa: SIM115 (lives as long as the server)
        self._freezer = Freezer()
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise

    def launch(self) -> None:
        """Start it, without waiting for it to answer."""
        self.process = self._spawn()

    def _spawn(self) -> Process:
        return subprocess.Popen(
            self._command,
            env=self._environment,
            stdout=self._output,
            stderr=self._output,
            start_new_session=True,
            cwd=tempfile.gettempdir(),
        )

    def start(self) -> None:
        self.launch()
        deadline = time.monotonic() + 60
        with httpx.Client() as http:
            while self.process.poll() is None and time.monotonic() < deadline:
                with suppress(httpx.TransportError):
                    http.get(f"{self.url}/healthz")
                    return
                time.sleep(0.03)
        self.kill()
        raise RuntimeError(f"the server did not start:\n{self.output()}")

    def output(self) -> str:
        self._output.seek(0)
        return self._output.read().decode(errors="replace")

    def stop(self) -> int:
        self.process.terminate()
        self.thaw()
        return self.process.wait(30)

    def kill(self) -> None:
        """Send SIGKILL to the server and its workers, which form a process group of their own."""
        if self.process.poll() is None:
            with suppress(ProcessLookupError):  # a fork may not have made its group yet
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.kill()
            self.process.wait()
            self.thaw()  # a frozen worker can now notice that its server has died, and exit
            self._await_free_port()
        self.thaw()

    def _await_free_port(self) -> None:
        """A killed worker may close its socket a moment after its server is gone."""
        deadline = time.monotonic() + 10
        while time.monotonic() < deadline:
            with suppress(OSError), socket.create_server(("127.0.0.1", self.port)):
                return
            time.sleep(0.005)

    def freeze(self) -> None:
        """Send SIGSTOP to the server and its workers. Connections stay open, and nothing answers."""
        self._freezer.freeze(self.process.pid)

    def thaw(self) -> None:
        self._freezer.thaw()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if hasattr(self, "process"):
            self.kill()
        self._output.close()


def peak_memory(pid: int) -> int:
    """The peak resident memory of a running process, in bytes."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 if "VmHWM:" in status else 0
