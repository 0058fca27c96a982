"""Visitors on loopback who ask for costly answers, leave before they come, or never read them."""

import socket
import threading
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Final, Self

from ledger.limits import KIB

LARGE_PATH: Final = "/v1/events?limit=1000"
_MAX_SECONDS: Final = 3600


def ask(port: int, path: str, *, reading: bool = True, header: str = "Accept: */*") -> socket.socket:
    """Send a GET. For a visitor who will not be reading, the kernel takes as little of the answer as it can."""
    connection = socket.socket()
    try:
        if not reading:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 * KIB)
        connection.settimeout(10)
        connection.connect(("127.0.0.1", port))
        connection.sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n{header}\r\n\r\n".encode())
    except OSError:
        connection.close()
        raise
    return connection


class Crowd:
    """Each visitor asks for one of the paths, again and again, and stays for at most `stay_s` each time."""

    def __init__(self, port: int, paths: Sequence[str], *, size: int, stay_s: float, reading: bool = True) -> None:
        # How the visits ended: with an HTTP status, or `left`.
        self.endings: Final[Counter[str]] = Counter()
        self._port, self._stay_s, self._reading = port, stay_s, reading
        self._stop, self._counting = threading.Event(), threading.Lock()
        self._threads = [
            threading.Thread(target=self._keep_visiting, args=(paths[number % len(paths)],), daemon=True)
            for number in range(size)
        ]

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        for thread in self._threads:
            thread.join()

    def _keep_visiting(self, path: str) -> None:
        deadline = time.monotonic() + _MAX_SECONDS
        while not self._stop.is_set() and time.monotonic() < deadline:
            try:
                with ask(self._port, path, reading=self._reading) as connection:
                    ending = self._stay(connection)
            except OSError:  # the soak kills the server
                self._stop.wait(0.2)
                continue
            with self._counting:
                self.endings[ending] += 1

    def _stay(self, connection: socket.socket) -> str:
        if not self._reading:
            self._stop.wait(self._stay_s)
            return "left"
        deadline, start = time.monotonic() + self._stay_s, b""
        connection.settimeout(0.25)
        while not self._stop.is_set() and time.monotonic() < deadline:
            with suppress(TimeoutError):
                if not (data := connection.recv(256 * KIB)):
                    return start.removeprefix(b"HTTP/1.1 ")[:3].decode() or "left"
                start = start or data
        return "left"
