"""Wraps the application, so that every request gets an id, safe headers, a log line, metrics and support for HEAD."""

import random
import re
import time
from contextlib import suppress
from typing import Any, Final

from litestar import Litestar
from litestar.exceptions import HTTPException
from litestar.utils import normalize_path

from api import http_caching, metrics
from api.logs import log
from api.shortcuts import answer_directly, shortcut_for
from api.worker.outbox import STALL_BYTES
from api.worker.visits import Visit, current_visit

_METHODS: Final = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
_GIVEN_ID = re.compile(rb"[A-Za-z0-9._-]{1,64}")
_NO_SNIFF: Final = (b"x-content-type-options", b"nosniff")
# An old answer from a cache would look like a rollback, or bring back erased text.
_ALWAYS_ASK: Final = (b"cache-control", b"no-cache")


class Edge:
    """An ASGI app around the Litestar app. Middleware would not do, because it misses requests that match no route."""

    def __init__(self, app: Litestar, *, log_requests: bool) -> None:
        self.app: Final = app
        self._service, self._log_requests = app.state["service"], log_requests

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        started, method, status = time.perf_counter(), scope["method"], 0
        asked, is_cross_origin = dict(scope["headers"]), http_caching.CROSS_ORIGIN_PATH.match(scope["path"])
        given = asked.get(b"x-request-id", b"")
        request_id = scope["request_id"] = (
            given.decode() if _GIVEN_ID.fullmatch(given) else f"{random.getrandbits(64):016x}"
        )
        if method == "HEAD":
            scope["method"] = "GET"
        current_visit.set(Visit(scope, receive))
        large_bodies: list[bytes] = []

        async def answer(message: Any) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                if message["status"] == 405 or method == "OPTIONS":
                    message["headers"] = [
                        (name, self._allowed_methods(scope["path"]) if name.lower() == b"allow" else value)
                        for name, value in message["headers"]
                    ]
                status = message["status"]
                headers = message["headers"] = [*message["headers"], (b"x-request-id", request_id.encode()), _NO_SNIFF]
                headers += http_caching.CROSS_ORIGIN if is_cross_origin else ()
                if not any(name.lower() == b"cache-control" for name, _ in headers):
                    headers.append(_ALWAYS_ASK)
            elif method == "HEAD":
                if message.get("more_body"):
                    return
                message["body"] = b""
            elif len(message["body"]) > STALL_BYTES and not message.get("more_body"):
                large_bodies.append(message["body"])  # sent once the application has let go of its objects
                return
            await send(message)

        try:
            reply: http_caching.Send = answer
            if scope["method"] == "GET":
                reply = http_caching.with_etag(http_caching.with_gzip(answer, scope, asked), asked)
            if method == "OPTIONS" and is_cross_origin and b"access-control-request-method" in asked:
                await http_caching.answer_preflight(reply)
            elif shortcut := shortcut_for(method, scope):
                await answer_directly(shortcut, self._service, scope, receive, reply)
            else:
                await self.app(scope, receive, reply)
            if large_bodies:
                await self._service.outbox.deliver(large_bodies.pop(), scope, send)
        finally:
            seconds, route = time.perf_counter() - started, scope.get("path_template") or "unknown"
            metrics.observe_request(method, route, status, seconds)
            if self._log_requests:
                fields = {"code": scope["problem_code"]} if "problem_code" in scope else {}
                ms = round(seconds * 1000, 1)
                log.info("request", request_id=request_id, method=method, route=route, status=status, ms=ms, **fields)

    def _allowed_methods(self, path: str) -> bytes:
        """Litestar's own `Allow` header omits HEAD, and on OPTIONS it names only one of a path's handlers."""
        allowed = []
        for method in _METHODS:
            with suppress(HTTPException):
                self.app.asgi_router.handle_routing(path=normalize_path(path), method=method.replace("HEAD", "GET"))
                allowed.append(method)
        return ", ".join(allowed).encode()
