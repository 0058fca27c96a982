"""Serving the app with Granian."""

import gc
import os
import resource
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, Final

import msgspec
from granian import Granian
from granian.constants import HTTPModes, Interfaces, Loops, RuntimeModes
from granian.http import HTTP1Settings
from granian.log import LogLevels

from api import metrics
from api.logs import STDLIB_LOGGING, configure_logging
from api.settings import Settings
from ledger.errors import Unreadable
from ledger.limits import KIB
from ledger.processes import exit_with_parent

DRAIN_S: Final = 20
_CONNECTIONS: Final = 8192  # for each worker
# What Granian and the kernel may each buffer for one connection, and how long that connection may take none of it.
_BUFFER_BYTES: Final = 128 * KIB
_UNREAD_S: Final = 20


def claim_port(host: str, port: int) -> tuple[str, int]:
    """Check that the port is free, since Granian would silently share it with another Granian. Port 0 picks one."""
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        with socket.create_server(address[:2], family=family) as probe:
            return str(address[0]), probe.getsockname()[1]
    except OSError as cause:
        why = f"cannot be listened on ({cause.strerror}); choose another --host or --port"
        raise Unreadable("CANNOT_LISTEN", f"{host}:{port}", why) from None


def serve(
    settings: Settings, *, address: str, port: int, workers: int, on_listening: Callable[[], object] = lambda: None
) -> None:
    """Serve until SIGTERM or Ctrl-C, then finish the requests in progress."""
    configure_logging()
    _allow_many_connections()
    with metrics.shared_folder() if workers > 1 else nullcontext() as shared:
        settings = msgspec.structs.replace(settings, metrics_folder=shared)
        run_granian(
            partial(_load_worker, settings, port),
            address=address,
            port=port,
            workers=workers,
            on_listening=on_listening,
        )


def _allow_many_connections() -> None:
    """Raise the limit on open files, or 1,024 idle connections would be enough to shut everybody out."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 2 * _CONNECTIONS
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted if hard < 0 else min(wanted, hard)), hard))


def run_granian(
    load_app: Callable[[], Any],
    *,
    address: str,
    port: int,
    workers: int,
    on_listening: Callable[[], object] = lambda: None,
) -> None:
    server = Granian(
        "kiledger",
        address=address,
        port=port,
        workers=workers,
        interface=Interfaces.ASGI,
        loop=Loops.uvloop,
        runtime_mode=RuntimeModes.st,
        http=HTTPModes.http1,
        http1_settings=HTTP1Settings(header_read_timeout=10_000, max_buffer_size=_BUFFER_BYTES),
        backpressure=_CONNECTIONS,
        websockets=False,
        respawn_failed_workers=True,
        workers_kill_timeout=DRAIN_S,
        log_level=LogLevels.warning,
        log_dictconfig=STDLIB_LOGGING,
    )
    server.on_startup(threading.Thread(target=_when_listening, args=(address, port, on_listening), daemon=True).start)
    server.serve(target_loader=load_app, wrap_loader=False)


def _when_listening(address: str, port: int, then: Callable[[], object]) -> None:
    """Granian's workers open the port themselves, after they have loaded the app, and tell nobody."""
    reachable = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
    while True:
        time.sleep(0.02)
        with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as probe:
            if probe.connect_ex((reachable, port)) == 0:
                break
    then()


def _load_worker(settings: Settings, port: int) -> Any:
    from api.app import create_app

    exit_with_parent()
    # With the default interval, the writer could wait 5 ms for the GIL after each statement while it holds the lock.
    sys.setswitchinterval(0.0002)
    # Under SCHED_BATCH, a thread that wakes up does not preempt the one that woke it, which still holds the GIL.
    with suppress(OSError):
        if sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    configure_logging()
    app = create_app(settings)
    # The garbage collector then skips objects made at start-up, and walks each batch's parsed JSON less often.
    gc.freeze()
    gc.set_threshold(50_000)

    async def worker(scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] == "http":  # only now is it certain that Granian has opened its socket
            _limit_unread_time(port)
        await app(scope, receive, send)

    return worker


@cache
def _limit_unread_time(port: int) -> None:
    """Have Linux close connections that read nothing, since Granian cannot. New ones inherit this from the listener."""
    if sys.platform != "linux":
        return
    for descriptor in Path("/proc/self/fd").glob("*"):
        with suppress(OSError):  # not a TCP socket, or closed by now
            # Borrowed and not duplicated, since closing a copy of SQLite's file would release its locks.
            borrowed = socket.socket(fileno=int(descriptor.name))
            try:
                if borrowed.family in (socket.AF_INET, socket.AF_INET6) and borrowed.getsockname()[1] == port:
                    borrowed.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _UNREAD_S * 1000)
                    # Or the kernel would itself take megabytes for each connection, unseen by the outbox.
                    borrowed.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _BUFFER_BYTES)
            finally:
                borrowed.detach()
