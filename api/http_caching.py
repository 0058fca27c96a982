"""Cross-origin headers, ETags and gzip, as plain ASGI wrappers so that they also cover `api.shortcuts`."""

import hashlib
import re
from collections.abc import Awaitable, Callable
from typing import Any, Final

from litestar.config.compression import CompressionConfig
from litestar.middleware.compression import CompressionMiddleware

Send = Callable[[Any], Awaitable[None]]

# No answer depends on who asks, and none allows credentials.
CROSS_ORIGIN: Final = (
    (b"access-control-allow-origin", b"*"),
    (b"access-control-expose-headers", b"ETag, Retry-After, X-Request-Id"),
)
_PREFLIGHT: Final = (
    (b"access-control-allow-methods", b"GET, HEAD, POST, PUT"),
    (b"access-control-allow-headers", b"Cache-Control, Content-Type, If-None-Match, X-Request-Id"),
    (b"access-control-max-age", b"86400"),
)
CROSS_ORIGIN_PATH: Final = re.compile(r"/(?:v1|tile)(?:/|$)|/(?:checkpoint|changes\.atom|openapi\.json)$")
# Hashes do not compress.
_HASH_TILE: Final = re.compile(r"/tile/[0-9]")
_TAKES_GZIP: Final = re.compile(rb"gzip(?! *; *q=0(?:\.0*)? *(?:,|$))")
_VARY: Final = (b"vary", b"Accept-Encoding")
_BODY_HEADERS: Final = (b"content-length", b"content-type")
_GZIP: Final = CompressionMiddleware(None, CompressionConfig("gzip", minimum_size=1, gzip_compress_level=1))  # type: ignore[arg-type]


async def answer_preflight(send: Send) -> None:
    await send({"type": "http.response.start", "status": 204, "headers": _PREFLIGHT})
    await send({"type": "http.response.body", "body": b""})


def entity_tag(hashed: "hashlib._Hash") -> tuple[bytes, bytes]:
    """The ETag header. It is weak because the compressed answer has the same tag."""
    return b"etag", b'W/"%b"' % hashed.hexdigest()[:32].encode()


def with_gzip(send: Send, scope: Any, asked: dict[bytes, bytes]) -> Send:
    is_wanted = _TAKES_GZIP.search(asked.get(b"accept-encoding", b"")) and not _HASH_TILE.match(scope["path"])

    async def with_one_vary(message: Any) -> None:
        if "headers" in message:  # `with_etag` and the compression each add it
            others = [each for each in message["headers"] if each[0] != _VARY[0]]
            message["headers"] = [*others, _VARY]
        await send(message)

    return _GZIP.create_compression_send_wrapper(with_one_vary, "gzip", scope) if is_wanted else send


def with_etag(send: Send, asked: dict[bytes, bytes]) -> Send:
    """Add an ETag to a 200 answer that lacks one, and answer 304 if the client already has that version."""
    held: Any = None
    is_unchanged = False

    async def tagged(message: Any) -> None:
        nonlocal held, is_unchanged
        if message.get("status") == 200:
            held = message
            return
        if held:
            start, held, headers = held, None, [*held["headers"], _VARY]
            if not any(name == b"etag" for name, _ in headers):
                headers.append(entity_tag(hashlib.sha256(message["body"])))
            known = [tag.strip().removeprefix(b"W/") for tag in asked.get(b"if-none-match", b"").split(b",")]
            is_unchanged = b"*" in known or dict(headers)[b"etag"].removeprefix(b"W/") in known
            if is_unchanged:
                headers = [each for each in headers if each[0] not in _BODY_HEADERS]
                await send({**start, "status": 304, "headers": headers})
                await send({"type": "http.response.body", "body": b""})
            else:
                await send({**start, "headers": headers})
        if not is_unchanged:
            await send(message)

    return tagged
