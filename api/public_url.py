"""The address at which readers reach this server, which behind a proxy is not the one that it listens on.

Under a path prefix, the proxy removes the prefix from each request, and the server adds it to each link that it sends.
"""

import re
from typing import Any, Final

from litestar import Request

from ledger.errors import Unreadable

_HOST: Final = r"(?:[A-Za-z0-9._-]{1,253}|\[[0-9A-Fa-f:.]{2,45}\])(?::[0-9]{1,5})?"
# The prefix has only characters that need no escaping in HTML, in a header or in a shell.
_URL: Final = re.compile(rf"(https?://{_HOST})((?:/[A-Za-z0-9_-][A-Za-z0-9._~-]*)*)/?")
# Templates escape the quotes in all text, so this finds only attributes that a template wrote.
_LINK_FROM_ROOT: Final = re.compile(r"""\s(?:href|src|action|formaction)=["'](?=/(?!/))""")


def parse_public_url(given: str) -> str:
    """The URL without a final slash."""
    if not _URL.fullmatch(given):
        why = "must look like https://ledger.example.org or https://example.org/ledger, with no user, query or escape"
        raise Unreadable("BAD_URL", "--public-url", why)
    return given.removesuffix("/")


def public_url(request: Request[Any, Any, Any]) -> str:
    """The configured address, or else the one that the request names."""
    if configured := _configured(request):
        return configured
    host = request.headers.get("host", "")
    # Anyone may claim https: it only changes the links in their own answer.
    secure = "https" in (request.scope["scheme"], request.headers.get("x-forwarded-proto"))
    return f"{'https' if secure else 'http'}://{host if re.fullmatch(_HOST, host) else 'localhost'}"


def path_prefix(request: Request[Any, Any, Any]) -> str:
    """Such as `/ledger`, or nothing."""
    parts = _URL.fullmatch(_configured(request) or "")
    return parts[2] if parts else ""


def under_prefix(html: str, prefix: str) -> str:
    """Move a finished page's links under the prefix. So templates link from the root, and cannot forget it."""
    return _LINK_FROM_ROOT.sub(lambda attribute: attribute[0] + prefix, html) if prefix else html


def _configured(request: Request[Any, Any, Any]) -> str | None:
    url: str | None = request.app.state["service"].settings.public_url
    return url
