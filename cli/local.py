"""Runs the server's application inside a command's own process, so that --data works without a server."""

import logging
import os
from contextlib import ExitStack
from math import inf

import httpx
from anyio.from_thread import start_blocking_portal
from msgspec.structs import replace

from api.app import create_app
from api.logs import configure_logging
from api.settings import Settings
from projections.node.folder import DataFolder
from projections.node.node import Node


class LocalTransport(httpx.BaseTransport):
    """If the folder does not hold the private log key, the ledger is read-only."""

    def __init__(self, home: DataFolder) -> None:
        configure_logging(logging.ERROR)  # the command reports outages itself
        settings = Settings(
            home, read_only=not _can_sign(home), rates=None, log_requests=False, seal_every_s=None, read_budget_s=inf
        )
        # A mirror's folder has its own artifacts, wherever the ledger's are.
        app = create_app(
            replace(settings, artifacts=None if settings.read_only else os.environ.get("KILEDGER_ARTIFACTS"))
        )
        self._stack = ExitStack()
        self._portal = self._stack.enter_context(start_blocking_portal())
        self._stack.enter_context(self._portal.wrap_async_context_manager(app.app.lifespan()))
        self._inner = httpx.ASGITransport(app)

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        async def answer() -> httpx.Response:
            response = await self._inner.handle_async_request(request)
            body = b"".join([chunk async for chunk in response.aiter_raw()])
            return httpx.Response(response.status_code, headers=response.headers, content=body)

        request.read()
        request.headers.pop("Accept-Encoding", None)
        return self._portal.call(answer)

    def close(self) -> None:
        self._stack.close()


def _can_sign(home: DataFolder) -> bool:
    """With log.key lost, a new key that waits in `rekey/` counts only once it is in force."""
    if not home.has_log_key() or home.log_key_file.exists():
        return home.has_log_key()
    with Node(home, read_only=True) as node:
        return home.private_half(node.log_key) is not None
