"""A load generator for loopback that costs little, since it shares the cores with what it measures."""

import re
import selectors
import socket
import statistics
import time
from collections.abc import Sequence

import msgspec

_LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)


class Load(msgspec.Struct):
    seconds: float
    latencies_s: list[float]

    @property
    def rate(self) -> float:
        return len(self.latencies_s) / self.seconds

    @property
    def p50_ms(self) -> float:
        return statistics.median(self.latencies_s) * 1000

    @property
    def p99_ms(self) -> float:
        return sorted(self.latencies_s)[len(self.latencies_s) * 99 // 100] * 1000


class _Connection:
    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=120)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.settimeout(None)  # with a timeout, Python polls before every call
        self.reply, self.sent_at = b"", 0.0

    def send(self, request: bytes) -> None:
        self.reply, self.sent_at = b"", time.perf_counter()
        self.socket.sendall(request)

    def has_whole_reply(self) -> bool:
        if not (data := self.socket.recv(256 * 1024)):
            raise ConnectionError("the server closed a connection")
        self.reply += data
        body_at = self.reply.find(b"\r\n\r\n") + 4
        length = _LENGTH.search(self.reply, 0, body_at)
        return length is not None and len(self.reply) >= body_at + int(length[1])


def get(path: str) -> bytes:
    return f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()


def post(path: str, document: object, header: str = "Accept: */*") -> bytes:
    body = msgspec.json.encode(document)
    return f"POST {path} HTTP/1.1\r\nHost: localhost\r\n{header}\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body


def drive(port: int, requests: Sequence[bytes], *, connections: int, status: int) -> Load:
    """Send each request once, one at a time on each connection. Any other status, or a refused item, is an error."""
    waiting, expected = iter(requests), b"HTTP/1.1 %d" % status
    latencies: list[float] = []
    opened = [_Connection(port) for _ in range(min(connections, len(requests)))]
    with selectors.DefaultSelector() as selector:
        started = time.perf_counter()
        for connection in opened:
            selector.register(connection.socket, selectors.EVENT_READ, connection)
            connection.send(next(waiting))
        while len(latencies) < len(requests):
            if not (ready := selector.select(120)):
                raise TimeoutError("the server stopped answering")
            for key, _ in ready:
                if key.data.has_whole_reply():
                    if not key.data.reply.startswith(expected) or b'"problem":' in key.data.reply:
                        raise RuntimeError(f"unexpected reply: {key.data.reply[:600]!r}")
                    latencies.append(time.perf_counter() - key.data.sent_at)
                    if request := next(waiting, None):
                        key.data.send(request)
        seconds = time.perf_counter() - started
    for connection in opened:
        connection.socket.close()
    return Load(seconds, latencies)


def median_us(port: int, paths: Sequence[str]) -> float:
    """Of GET requests, one at a time."""
    return statistics.median(drive(port, list(map(get, paths)), connections=1, status=200).latencies_s) * 1e6
