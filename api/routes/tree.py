"""The Merkle tree as C2SP tlog-tiles."""

import gzip
from typing import Final

from litestar import Response, get
from litestar.params import FromPath

from api.problems import AnyRequest
from api.routes.parameters import DEFAULT_LIMIT, Cursor, Limit
from api.worker.service import service_of
from ledger.errors import NotFound
from ledger.tlog.tiles import Tile
from projections.queries.reader import LedgerReader, start_of
from projections.views import Page

_BINARY: Final = "application/octet-stream"
_PUBLIC: Final = {"Access-Control-Allow-Origin": "*"}


@get("/checkpoint", operation_id="getCheckpoint", media_type="text/plain", summary="The newest signed checkpoint")
async def get_checkpoint(request: AnyRequest) -> Response[str]:
    service = service_of(request)
    head = await service.read(lambda reader: service.node.guard.give_out(reader.log))
    return Response(head.checkpoint, media_type="text/plain", headers={"Cache-Control": "no-cache", **_PUBLIC})


@get("/tile/{path:path}", operation_id="getTile", media_type=_BINARY, summary="A hash tile or an entry bundle")
async def get_tile(request: AnyRequest, path: FromPath[str]) -> Response[bytes]:
    tile = Tile.from_path("tile" + path)
    if tile is None:
        raise NotFound("UNKNOWN_TILE", "tile" + path[:80], "is not a tile's path, such as tile/0/x001/234.p/5")
    headers = {"Cache-Control": "public, max-age=31536000, immutable", **_PUBLIC}
    if tile.level is None:
        headers["Vary"] = "Accept-Encoding"
        if _accepts_gzip(request.headers.get("accept-encoding", "")):
            headers["Content-Encoding"] = "gzip"

    def read(reader: LedgerReader) -> bytes:
        data = reader.log.tile(tile, reader.size)
        return gzip.compress(data, 1, mtime=0) if "Content-Encoding" in headers else data

    return Response(await service_of(request).read(read), media_type=_BINARY, headers=headers)


@get("/v1/hashes", operation_id="listHashes", summary="The stored tree hashes that proofs are built from")
async def list_hashes(request: AnyRequest, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None) -> Page[bytes]:
    """For each event from the log index `cursor`: its leaf hash, then each subtree root that it completed."""

    def read(reader: LedgerReader) -> Page[bytes]:
        start = start_of(cursor)
        end = min(start + limit, reader.size)
        return Page(reader.log.stored_hashes(start, end), str(end) if end < reader.size else None)

    return await service_of(request).read(read)


def _accepts_gzip(header: str) -> bool:
    offers = (offer.replace(" ", "").partition(";q=") for offer in header.lower().split(","))
    return any(name == "gzip" and (not weight or weight.strip("0.")) for name, _, weight in offers)


ROUTES = [get_checkpoint, get_tile, list_hashes]
