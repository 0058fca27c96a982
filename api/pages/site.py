"""Serves a page from one snapshot of the ledger, and builds links that stay at that log size."""

from collections.abc import Callable, Collection, Mapping
from typing import Annotated, Any, Final
from urllib.parse import urlencode

import msgspec
from litestar import Response
from litestar.params import QueryParameter

from api.pages.formats import bare
from api.pages.rendering import html_page
from api.problems import AnyRequest
from api.public_url import path_prefix, public_url
from api.worker.service import service_of
from ledger.errors import Invalid
from ledger.limits import SAFE_INTEGER
from projections.queries.reader import LedgerReader

PAGE_ITEMS: Final = 25
Context = dict[str, Any]
Html = Response[str]
# A list that shows the newest event first continues below this log index.
Before = Annotated[int | None, QueryParameter(ge=1, le=SAFE_INTEGER)]


class Site(msgspec.Struct, frozen=True):
    origin: str
    log_key: str
    read_only: bool
    # The address at which the reader reached this server. Citations and commands use it.
    url: str
    path: str
    query: Mapping[str, str]
    size: int
    present_size: int
    # The log size that the reader asked for, which links keep.
    at: int | None

    def link(self, path: str, **query: object) -> str:
        return _url(path, {"at": self.at, **query})

    def here(self, **changes: object) -> str:
        """This page with some parameters changed. None removes one."""
        return _url(self.path, {**self.query, **changes})

    def run(self, digest: str) -> str:
        return self.link(f"/runs/{bare(digest)}")


def _url(path: str, query: Mapping[str, object]) -> str:
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return f"{path}?{urlencode(given)}" if given else path


def choice(name: str, value: str | None, allowed: Collection[str]) -> str | None:
    """Check a parameter from a drop-down list. A form sends "any" as "", which a typed parameter would refuse."""
    if value and value not in allowed:
        raise Invalid("INVALID_PARAMETER", name, f"must be one of {', '.join(allowed)}")
    return value or None


async def show(
    request: AnyRequest,
    template: str,
    gather: Callable[[LedgerReader, Site], Context],
    at: int | None = None,
    *,
    cursor_size: int | None = None,
    searches: bool = False,
) -> Html:
    """Read and render off the event loop. Everything on the page is as of one log size.

    A cursor may fix that size, but only `at` marks the page as showing the past. `gather` may set the HTTP `status`.
    With `searches`, it may go through every run, and so waits its turn among the searches.
    """
    service = service_of(request)
    node, url, query = service.node, public_url(request), dict(request.query_params.items())
    path, prefix = "/" + request.scope["path"].lstrip("/"), path_prefix(request)

    def read(reader: LedgerReader) -> Html:
        # A permalink stands for the whole time that the log had this size, so expiry is judged at the end of it.
        reader.moment = reader.last_moment
        site = Site(
            origin=node.origin,
            log_key=str(reader.log_key),
            read_only=node.read_only,
            url=url,
            path=path,
            query=query,
            size=reader.size,
            present_size=reader.head.size,
            at=reader.size if at else None,
        )
        context = gather(reader, site)
        return html_page(template, {"site": site, **context}, prefix=prefix, status=context.get("status", 200))

    return await (service.readers.search if searches else service.read)(read, cursor_size or at)
