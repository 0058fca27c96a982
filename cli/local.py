"""Runs the server's application inside a command's own process, so that --data works without a server."""

import logging
from contextlib import ExitStack
from math import inf

import httpx
from anyio.from_thread import start_blocking_portal

from api.app import create_app
from api.logs import configure_logging
from api.settings import Settings
from projections.node.folder import DataFolder


class LocalTransport(httpx.BaseTransport):
    """If the folder does not hold the private log key, the ledger is read-only."""

    def __init__(self, home: DataFolder) -> None:
        configure_logging(logging.ERROR)  # the command reports outages itself
        app = create_app(
            Settings(
                home,
                read_only=not home.has_log_key(),
                rates=None,
                log_requests=False,
                seal_every_s=None,
                read_budget_s=inf,
            )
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
