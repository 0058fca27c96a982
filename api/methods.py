"""The `Allow` header. Litestar's omits HEAD, and on OPTIONS names only one of a path's handlers."""

from contextlib import suppress
from typing import Final

from litestar import Litestar
from litestar.exceptions import HTTPException
from litestar.utils import normalize_path

_METHODS: Final = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")

Headers = list[tuple[bytes, bytes]]


def with_complete_allow(headers: Headers, app: Litestar, path: str) -> Headers:
    """The same headers, where any `Allow` lists each method that the router would take."""
    return [(name, _allowed(app, path) if name.lower() == b"allow" else value) for name, value in headers]


def _allowed(app: Litestar, path: str) -> bytes:
    allowed = []
    for method in _METHODS:
        with suppress(HTTPException):
            app.asgi_router.handle_routing(path=normalize_path(path), method="GET" if method == "HEAD" else method)
            allowed.append(method)
    return ", ".join(allowed).encode()
