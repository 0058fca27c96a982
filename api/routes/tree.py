"""The Merkle tree as C2SP tlog-tiles."""

from typing import Final

from litestar import Response, get
from litestar.params import FromPath

from api.problems import AnyRequest
from api.routes.parameters import DEFAULT_LIMIT, Cursor, Limit
from api.worker.service import service_of
from ledger.errors import NotFound
from ledger.store.log import head_covering
from ledger.tlog.tiles import Tile
from projections.queries.reader import LedgerReader, start_of
from projections.views import Page

_BINARY: Final = "application/octet-stream"


@get("/checkpoint", operation_id="getCheckpoint", media_type="text/plain", summary="The newest signed checkpoint")
async def get_checkpoint(request: AnyRequest) -> Response[str]:
    service = service_of(request)
    head = await service.readers.look_up(lambda reader: service.node.guard.head_for_reader(reader.log))
    return Response(head.checkpoint, media_type="text/plain")


@get("/v1/witnessed", operation_id="getWitnessed", media_type="text/plain", summary="The newest witnessed checkpoint")
async def get_witnessed(request: AnyRequest) -> Response[str]:
    """The newest checkpoint that a quorum of this node's witnesses cosigned, with their cosignatures."""
    head = await service_of(request).readers.look_up(lambda reader: head_covering(reader.session, 1, reader.log_key))
    return Response(head.checkpoint, media_type="text/plain")


@get("/tile/{path:path}", operation_id="getTile", media_type=_BINARY, summary="A hash tile or an entry bundle")
async def get_tile(request: AnyRequest, path: FromPath[str]) -> Response[bytes]:
    tile = Tile.from_path("tile" + path)
    if tile is None:
        raise NotFound("UNKNOWN_TILE", "tile" + path[:80], "is not a tile's path, such as tile/0/x001/234.p/5")
    headers = {"Cache-Control": "public, max-age=31536000, immutable"}
    data = await service_of(request).read(lambda reader: reader.log.tile(tile, reader.size))
    return Response(data, media_type=_BINARY, headers=headers)


@get("/v1/hashes", operation_id="listHashes", summary="The stored tree hashes that proofs are built from")
async def list_hashes(request: AnyRequest, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None) -> Page[bytes]:
    """For each event from the log index `cursor`: its leaf hash, then each subtree root that it completed."""

    def read(reader: LedgerReader) -> Page[bytes]:
        start = start_of(cursor)
        end = min(start + limit, reader.size)
        return Page(reader.log.stored_hashes(start, end), str(end) if end < reader.size else None)

    return await service_of(request).read(read)


ROUTES = [get_checkpoint, get_witnessed, get_tile, list_hashes]
