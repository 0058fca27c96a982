"""The two busiest requests, answered as plain ASGI. Litestar's routing and request objects would double their cost.

Each also has an ordinary handler, which describes it in OpenAPI and serves the other forms of its URL.
"""

import re
from collections.abc import Awaitable, Callable
from typing import Any, Final

import msgspec
from litestar import Request

from api.problems import diagnose, problem_headers
from api.routes.events import SUBMIT_PATH, append_one
from api.worker.service import Service
from projections.wire import PROBLEM_TYPE

# A shortcut takes the service, the scope and `receive`, and returns a status and a body.
Shortcut = Callable[[Service, Any, Any], Awaitable[tuple[int, object]]]

_RUN_PATH: Final = re.compile(r"/v1/runs/sha256:[0-9a-f]{64}")
_NO_PARAMETER: Final = re.compile(rb"(?:fresh=\w+)?")  # the client adds `fresh` to bypass caches
_JSON: Final = [(b"content-type", b"application/json")]


def shortcut_for(method: str, scope: Any) -> Shortcut | None:
    """Find the request's shortcut, if it has one, and record the route in the scope as the router would."""
    if method == "POST" and scope["path"] == SUBMIT_PATH:
        scope["path_template"] = SUBMIT_PATH
        return append_one
    if method == "GET" and _NO_PARAMETER.fullmatch(scope["query_string"]) and _RUN_PATH.fullmatch(scope["path"]):
        scope["path_template"] = "/v1/runs/{digest}"
        return _view_run
    return None


async def answer_directly(shortcut: Shortcut, service: Service, scope: Any, receive: Any, send: Any) -> None:
    try:
        status, body = await shortcut(service, scope, receive)
        headers = _JSON
    except Exception as error:
        body = found = diagnose(Request(scope), error)
        status, named = found.status, {"content-type": PROBLEM_TYPE, **problem_headers(found, error)}
        headers = [(name.lower().encode(), value.encode()) for name, value in named.items()]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": msgspec.json.encode(body), "more_body": False})


async def _view_run(service: Service, scope: Any, _: Any) -> tuple[int, object]:
    return 200, await service.readers.run_view(scope["path"].rpartition("/")[2])
