"""HTTP requests to one ledger.

Replies are typed, never come from a cache, and are limited in size and in how slowly they may arrive. Every failure
becomes a `LedgerError`, and a request is retried during an outage.
"""

import re
import secrets
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from email.utils import parsedate_to_datetime
from typing import IO, Any, Final, TypeVar

import httpx
import msgspec
import tenacity

from keys.note import VerifierKey
from kiledger.saving import Sink
from ledger.errors import LedgerError, NotFound, Tampering, Unavailable, Unreadable, at_event
from ledger.limits import KIB, LINE_BYTES, MIB, PAGE_ITEMS, describe_bytes
from ledger.tlog.checkpoint import Checkpoint, open_checkpoint
from ledger.tlog.export import header_checkpoint
from projections.views import LedgerView, Page
from projections.wire import Problem, error_of

T = TypeVar("T")

REPLY_BYTES: Final = 64 * MIB
PROBLEM_BYTES: Final = 64 * KIB
# A download goes straight to disk. `copy_export` also limits an export to the events that its checkpoint signs.
DOWNLOAD_BYTES: Final = 256 * 1024 * MIB
URL_BYTES: Final = 16 * KIB
CURSOR_CHARACTERS: Final = 1000
LIST_PAGES: Final = 100_000
# From this many pages on, a list may have no more items than the log has events.
SHORT_LIST_PAGES: Final = 100
# For a request to another address of the log, which may no longer exist.
ELSEWHERE_TIMEOUT_S: Final = 3

_BACK_OFF: Final = tenacity.wait_random_exponential(0.1, max=2, min=0.05)
# The only compression that is accepted. It expands about 1,000 times at most, so a slice gives at most 4 MiB.
ENCODING: Final = "gzip"
_SLICE_BYTES: Final = 4 * KIB
# The headers may take this long. So may a body, and a second more for each SLOWEST_BYTES_PER_S bytes that have come.
GRACE_S: Final = 120
SLOWEST_BYTES_PER_S: Final = 4 * KIB
# Retrying does not help with these errors.
_PERMANENT_CODES: Final = frozenset(
    {"READ_ONLY", "LOG_UNSAFE", "LOG_KEY_CHANGED", "CLOCK_LEAP", "PROJECTION_DAMAGED", "MISSING_EVENT"}  # of the node
    | {"INTERNAL_ERROR", "NOT_A_LEDGER", "REPLY_TOO_LARGE"}  # of the request
)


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
        self._http = httpx.Client(
            base_url=self.url,
            headers={"Accept-Encoding": ENCODING, "User-Agent": "kiledger"},
            timeout=httpx.Timeout(120, connect=5),
            transport=transport,
        )

    def close(self) -> None:
        self._http.close()

    def request(
        self,
        method: str,
        path: str,
        *,
        body: bytes | None = None,
        most_bytes: int | None = None,
        uncached: bool = False,
        **query: Any,
    ) -> httpx.Response:
        """With `uncached`, a reply whose `Age` header shows that it came from a cache is refused."""
        return self._with_retries(lambda: self._read(self._build(method, path, body, query), most_bytes, uncached))

    def get(self, path: str, shape: type[T], **query: Any) -> T:
        return self.decode(self.request("GET", path, **query), shape)

    def post(self, path: str, body: Any, shape: type[T]) -> T:
        return self.decode(self.request("POST", path, body=msgspec.json.encode(body)), shape)

    def items(
        self, path: str, shape: type[T], *, cursor: str | None = None, one_per_event: bool = True, **query: Any
    ) -> Iterator[T]:
        """Every item of a paged list. Without `one_per_event`, the list may be longer than the log."""
        limit, followed, count, log_size = query.pop("limit", PAGE_ITEMS), {cursor}, 0, 0
        while len(followed) <= LIST_PAGES:
            try:
                page = self.get(path, Page[shape], **query, limit=limit, cursor=cursor)  # type: ignore[valid-type]
            except Unavailable as failure:
                if failure.code not in ("REPLY_TOO_LARGE", "READ_TOO_SLOW") or limit == 1:
                    raise
                limit = max(1, int(limit or PAGE_ITEMS) // 8)  # an honest page of large events can be too big
                continue
            yield from page.items
            if page.next is None:
                return
            # Each item, and each page even if it is empty, stands for at least one event.
            count += max(1, len(page.items))
            if one_per_event and len(followed) >= SHORT_LIST_PAGES and count > log_size:
                log_size = self.get("/v1/ledger", LedgerView).size
                if count > log_size:
                    break
            if page.next in followed or len(page.next) > CURSOR_CHARACTERS:
                break
            followed.add(cursor := page.next)
        raise Unavailable("ENDLESS_LIST", self.url + path, f"shows no sign of ending, after {len(followed):,} pages")

    def upload(self, path: str, open_body: Callable[[], IO[bytes]]) -> None:
        """Stream a file as the body of a PUT."""

        def attempt() -> httpx.Response:
            with open_body() as body:
                return self._read(self._http.build_request("PUT", path, content=body), None, uncached=False)

        self._with_retries(attempt)

    def download(self, path: str, *, most_bytes: int | None = None) -> Iterator[bytes]:
        """Stream a large reply. A cached copy is refused, because an audit would mistake it for a rollback."""
        response = self._with_retries(lambda: self._open(self._build("GET", path, None, {}), uncached=True))
        with closing(response), self._network_errors():
            yield from body_chunks(response, most_bytes or DOWNLOAD_BYTES, _place(response.request))

    def get_elsewhere(self, url: str, most_bytes: int) -> bytes:
        """Fetch a full URL from another address, with a short timeout and no retry."""
        with self._network_errors():
            request = self._http.build_request("GET", url, timeout=ELSEWHERE_TIMEOUT_S)
        return self._read(request, most_bytes, uncached=False).content

    def decode(self, response: httpx.Response, shape: type[T]) -> T:
        try:
            return msgspec.json.decode(response.content, type=shape)
        except (msgspec.DecodeError, ValueError, RecursionError) as cause:
            why = f"did not answer as a ledger does: {cause}"
            raise Unavailable("NOT_A_LEDGER", _place(response.request), why) from None

    def _build(self, method: str, path: str, body: bytes | None, query: dict[str, Any]) -> httpx.Request:
        parameters = {name: value for name, value in query.items() if value is not None}
        headers = {"Content-Type": "application/json"} if body else {}
        if method == "GET" and not path.startswith("/tile/"):  # only tiles never change
            # Many caches ignore the header, but none holds a URL that was never asked for.
            headers["Cache-Control"], parameters["fresh"] = "no-cache, no-store", secrets.token_hex(8)
        with suppress(httpx.InvalidURL):
            request = self._http.build_request(method, path, content=body, params=parameters, headers=headers)
            if len(request.url.raw_path) <= URL_BYTES:
                return request
        why = f"has a control character, or makes a URL of over {describe_bytes(URL_BYTES)}"
        raise Unreadable("BAD_ARGUMENT", "a name or a filter", why)

    def _with_retries(self, attempt: Callable[[], httpx.Response]) -> httpx.Response:
        """Every request here is safe to repeat, since an event that is in the log is not appended twice."""
        attempts = tenacity.Retrying(
            # An address that never answered is more likely mistyped than down.
            retry=tenacity.retry_if_exception(lambda error: self._answered and _is_temporary(error)),
            wait=_pause_s,
            stop=tenacity.stop_before_delay(self._patience_s),
            reraise=True,
        )
        return attempts(attempt)

    def _read(self, request: httpx.Request, most_bytes: int | None, uncached: bool) -> httpx.Response:
        with closing(self._open(request, uncached)) as response, self._network_errors():
            content = b"".join(body_chunks(response, most_bytes or REPLY_BYTES, _place(request)))
        response.headers.pop("Content-Encoding", None)
        return httpx.Response(response.status_code, headers=response.headers, content=content, request=request)

    def _open(self, request: httpx.Request, uncached: bool) -> httpx.Response:
        """A successful response whose body is yet to be read."""
        request.extensions["trace"] = _watch_connections
        limit_s = min(GRACE_S, request.extensions["timeout"]["read"])
        with self._network_errors(), _arriving_within(limit_s, _place(request)):
            response = self._http.send(request, stream=True)
        self._answered = True
        if response.is_success and not (uncached and response.headers.get("Age", "0") != "0"):
            return response
        with closing(response), self._network_errors():
            if response.is_success:
                why = "comes from a cache that will not fetch a fresh copy; have it pass /checkpoint and /v1 through"
                raise Unavailable("STALE_REPLY", _place(request), why)
            body = b""
            with suppress(Unavailable):  # an unreadable body is not the ledger's error, so the status decides
                body = b"".join(body_chunks(response, PROBLEM_BYTES, _place(request)))
        raise failure_of(response, body, _place(request))

    @contextmanager
    def _network_errors(self) -> Iterator[None]:
        try:
            yield
        except (httpx.RequestError, httpx.InvalidURL) as cause:
            why = f"cannot be reached ({cause or type(cause).__name__}); start `kiledger serve`, or check --url"
            raise Unavailable("UNREACHABLE", self.url, why) from None


def copy_export(
    chunks: Iterable[bytes],
    file: Sink,
    log_key: VerifierKey,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Checkpoint:
    """Copy an export as it arrives. Only its checkpoint and its length are checked; an audit checks the rest."""
    start, lines, line_bytes, checkpoint = b"", 0, 0, None
    for chunk in chunks:
        lines += chunk.count(b"\n")
        line_bytes = len(chunk) - chunk.rfind(b"\n") - 1 if b"\n" in chunk else line_bytes + len(chunk)
        if line_bytes > LINE_BYTES:
            raise too_large(f"line {lines + 1} of the export", LINE_BYTES)
        if checkpoint is None:
            start += chunk
            if lines:
                checkpoint = open_checkpoint(header_checkpoint(start.partition(b"\n")[0]), log_key)
        if checkpoint and lines - 1 > checkpoint.size:
            why = f"is beyond the {checkpoint.size} events that the checkpoint signs, so no file was written"
            raise Tampering("UNSIGNED_EVENT", at_event(checkpoint.size), why)
        file.write(chunk)
        progress(lines, checkpoint.size if checkpoint else 0)
    if checkpoint is None or lines - 1 < checkpoint.size:
        raise Tampering("TRUNCATED", at_event(max(0, lines - 1)), "was not sent, so no file was written")
    return checkpoint


class ProxyOutage(Unavailable):
    """A proxy in front of the ledger turned the request away, so the ledger itself has not refused it."""

    def __init__(self, code: str, where: str, why: str, retry_after_s: float = 0) -> None:
        super().__init__(code, where, why)
        self.retry_after_s = retry_after_s


def _is_temporary(error: BaseException) -> bool:
    return isinstance(error, Unavailable) and error.code not in _PERMANENT_CODES


def failure_of(response: httpx.Response, body: bytes, where: str) -> LedgerError:
    with suppress(msgspec.DecodeError, ValueError, RecursionError):
        return error_of(msgspec.json.decode(body, type=Problem))
    status, wait_s = response.status_code, _retry_after_s(response)
    if status == 404 and "/tile/" in where:  # a static copy of the log
        return NotFound("UNKNOWN_TILE", where, "is not there")
    if status == 429:
        when = f"in {wait_s:,.0f} s" if wait_s else "later"
        why = f"a proxy in front of the ledger limits requests (HTTP 429); try again {when}, or raise --retry-for"
        return ProxyOutage("PROXY_RATE_LIMITED", where, why, wait_s)
    why = f"answered HTTP {status}, and not as a ledger does; check --url"
    if status in (502, 503, 504):
        return ProxyOutage("UNREACHABLE", where, why, wait_s if status == 503 else 0)
    return Unavailable("NOT_A_LEDGER", where, why)


def _retry_after_s(response: httpx.Response) -> float:
    """RFC 9110 §10.2.3: seconds or a date. Anything else is ignored."""
    stated = response.headers.get("Retry-After", "")
    try:
        wait_s = float(stated) if stated.isdecimal() else parsedate_to_datetime(stated).timestamp() - time.time()
        return max(0.0, wait_s)
    except (ValueError, OverflowError):
        return 0


def body_chunks(response: httpx.Response, most_bytes: int, where: str) -> Iterator[bytes]:
    """The decompressed body of a streamed response."""
    encoding = response.headers.get("Content-Encoding", "").lower() or "identity"
    if encoding not in ("identity", ENCODING):
        raise Unavailable("NOT_A_LEDGER", where, f"answered in the encoding {encoding[:40]}, which was not asked for")
    assert isinstance(response.stream, httpx.SyncByteStream)
    response.stream = _BoundedStream(response.stream, most_bytes, where, sliced=encoding == ENCODING)
    return _at_most(response.iter_bytes(), most_bytes, where)


def too_large(where: str, most_bytes: int) -> Unavailable:
    return Unavailable("REPLY_TOO_LARGE", where, f"is longer than the client's limit of {describe_bytes(most_bytes)}")


class _BoundedStream(httpx.SyncByteStream):
    """The bytes as they arrive. They need a bound of their own, since endless gzip can decompress to nothing."""

    def __init__(self, stream: httpx.SyncByteStream, most_bytes: int, where: str, *, sliced: bool) -> None:
        self._stream, self._most_bytes, self._where, self._sliced = stream, most_bytes, where, sliced

    def __iter__(self) -> Iterator[bytes]:
        left_s, asked = float(GRACE_S), time.monotonic()
        for chunk in _at_most(self._chunks(), self._most_bytes, self._where):
            left_s += len(chunk) / SLOWEST_BYTES_PER_S - (time.monotonic() - asked)
            if left_s < 0:
                why = f"arrives at less than {describe_bytes(SLOWEST_BYTES_PER_S)} a second"
                raise Unavailable("REPLY_TOO_SLOW", self._where, why)
            if self._sliced:
                yield from (chunk[start : start + _SLICE_BYTES] for start in range(0, len(chunk), _SLICE_BYTES))
            else:
                yield chunk
            asked = time.monotonic()  # the reader's own time does not count

    def _chunks(self) -> Iterator[bytes]:
        """A chunk's own header, or the trailers, can be dripped without giving a byte of the body."""
        chunks = iter(self._stream)
        while True:
            with _arriving_within(GRACE_S, self._where):
                chunk = next(chunks, None)
            if chunk is None:
                return
            yield chunk

    def close(self) -> None:
        self._stream.close()


class _Wait:
    """A time limit on a reply that keeps arriving, byte by byte, without ever amounting to anything.

    httpx limits each read from the socket, but not their sum. It reads on by itself until it has all the headers, or
    the next piece of a body, so the limit has to be checked between those reads.
    """

    def __init__(self, limit_s: float, where: str) -> None:
        self._limit_s, self._where = limit_s, where
        self._deadline: float | None = None

    def check(self) -> None:
        """The time counts from the first read, and so leaves out the sending of the request."""
        self._deadline = self._deadline or time.monotonic() + self._limit_s
        if time.monotonic() > self._deadline:
            raise Unavailable("REPLY_TOO_SLOW", self._where, f"sent nothing usable for {self._limit_s:g} s")


_wait: Final[ContextVar[_Wait | None]] = ContextVar("wait", default=None)


@contextmanager
def _arriving_within(limit_s: float, where: str) -> Iterator[None]:
    """Limit the block's reads from connections that `_watch_connections` has seen."""
    token = _wait.set(_Wait(limit_s, where))
    try:
        yield
    finally:
        _wait.reset(token)


def _watch_connections(event: str, details: dict[str, Any]) -> None:
    """A request's `trace` extension, which is the only place where httpx shows a connection before its reply."""
    if event.endswith((".connect_tcp.complete", ".start_tls.complete")):
        stream = details["return_value"]
        read = stream.read

        def checked_read(max_bytes: int, timeout: float | None = None) -> Any:
            if wait := _wait.get():
                wait.check()
            return read(max_bytes, timeout)

        stream.read = checked_read


def _at_most(chunks: Iterable[bytes], most_bytes: int, where: str) -> Iterator[bytes]:
    count = 0
    for chunk in chunks:
        count += len(chunk)
        if count > most_bytes:
            raise too_large(where, most_bytes)
        yield chunk


def _pause_s(state: tenacity.RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    return max(_BACK_OFF(state), error.retry_after_s if isinstance(error, ProxyOutage) else 0)


def _place(request: httpx.Request) -> str:
    return re.sub(r"[?&]fresh=\w+$", "", str(request.url))
