"""HTTP to one ledger: typed replies, errors as `LedgerError`, and patience during an outage."""

from collections.abc import Iterator
from typing import Any, Final, TypeVar

import httpx
import msgspec
import tenacity

from ledger.errors import LedgerError, NotFound, Unavailable, Unreadable
from ledger.limits import PAGE_ITEMS
from projections.views import Page
from projections.wire import Problem, error_of

T = TypeVar("T")

# Waiting does not mend these.
_LASTING: Final = frozenset({"READ_ONLY", "LOG_UNSAFE", "INTERNAL_ERROR", "NOT_A_LEDGER"})


class Connection:
    def __init__(self, url: str, *, patience_s: float = 30, transport: httpx.BaseTransport | None = None) -> None:
        self.url: Final = url.rstrip("/")
        self._patience_s, self._answered = patience_s, False
        try:
            parsed = httpx.URL(self.url)
        except httpx.InvalidURL:
            parsed = httpx.URL()
        if parsed.scheme not in ("http", "https") or not parsed.host or (parsed.port or 0) > 65535:
            raise Unreadable("BAD_URL", "--url", "must look like https://ledger.example.org")
        self._http = httpx.Client(base_url=self.url, timeout=httpx.Timeout(120, connect=5), transport=transport)

    def close(self) -> None:
        self._http.close()

    def request(
        self, method: str, path: str, *, body: bytes | None = None, stream: bool = False, **query: Any
    ) -> httpx.Response:
        """Every request here is safe to repeat, since an event that is in the log is not appended twice."""
        parameters = {name: value for name, value in query.items() if value is not None}
        headers = {"Content-Type": "application/json"} if body else None
        request = self._http.build_request(method, path, content=body, params=parameters, headers=headers)
        attempts = tenacity.Retrying(
            retry=tenacity.retry_if_exception(self._may_pass),
            wait=tenacity.wait_random_exponential(0.1, max=2, min=0.05),
            stop=tenacity.stop_before_delay(self._patience_s),
            reraise=True,
        )
        return attempts(self._send, request, stream)

    def get(self, path: str, shape: type[T], **query: Any) -> T:
        return self.decode(self.request("GET", path, **query), shape)

    def post(self, path: str, body: Any, shape: type[T]) -> T:
        return self.decode(self.request("POST", path, body=msgspec.json.encode(body)), shape)

    def items(self, path: str, shape: type[T], *, cursor: str | None = None, **query: Any) -> Iterator[T]:
        """Every item of a paged list."""
        while True:
            page = self.get(path, Page[shape], **{"limit": PAGE_ITEMS, **query}, cursor=cursor)  # type: ignore[valid-type]
            yield from page.items
            if page.next in (None, cursor):
                return
            cursor = page.next

    def download(self, path: str) -> Iterator[bytes]:
        response = self.request("GET", path, stream=True)
        try:
            yield from response.iter_bytes()
        except httpx.RequestError as cause:
            raise self._unreachable(cause) from None
        finally:
            response.close()

    def decode(self, response: httpx.Response, shape: type[T]) -> T:
        try:
            return msgspec.json.decode(response.content, type=shape)
        except (msgspec.DecodeError, ValueError, RecursionError) as cause:
            raise Unavailable("NOT_A_LEDGER", str(response.url), f"did not answer as a ledger does: {cause}") from None

    def _may_pass(self, error: BaseException) -> bool:
        """An address that never answered is more likely mistyped than down."""
        return self._answered and isinstance(error, Unavailable) and error.code not in _LASTING

    def _send(self, request: httpx.Request, stream: bool) -> httpx.Response:
        try:
            response = self._http.send(request, stream=stream)
            self._answered = True
            if response.is_success:
                return response
            response.read()
        except httpx.RequestError as cause:
            raise self._unreachable(cause) from None
        raise self._error(response)

    def _error(self, response: httpx.Response) -> LedgerError:
        try:
            return error_of(self.decode(response, Problem))
        except Unavailable:
            status, where = response.status_code, str(response.url)
        if status == 404 and "/tile/" in where:  # a static copy of the log
            return NotFound("UNKNOWN_TILE", where, "is not there")
        code = "UNREACHABLE" if status in (502, 503, 504) else "NOT_A_LEDGER"
        return Unavailable(code, where, f"answered HTTP {status}, and not as a ledger does; check --url")

    def _unreachable(self, cause: Exception) -> Unavailable:
        why = f"cannot be reached ({cause or type(cause).__name__}); start `kiledger serve`, or check --url"
        return Unavailable("UNREACHABLE", self.url, why)
