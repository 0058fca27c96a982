"""Static files."""

from litestar import Response, get
from litestar.exceptions import NotFoundException
from litestar.params import FromPath

from api.pages.assets import ASSETS, VERSION
from api.pages.rendering import ASSET_HEADERS


@get("/static/{version:str}/{name:str}")
async def static_file(version: FromPath[str], name: FromPath[str]) -> Response[bytes]:
    """During an upgrade, a page may ask for another node's version. It gets ours, marked as not cacheable."""
    if name not in ASSETS:
        raise NotFoundException
    return _answer(name, "public, max-age=31536000, immutable" if version == VERSION else "no-store")


@get("/favicon.ico")
async def favicon() -> Response[bytes]:
    """Browsers ask for this when they show JSON."""
    return _answer("icon.svg", "public, max-age=86400")


def _answer(name: str, caching: str) -> Response[bytes]:
    content, media_type = ASSETS[name]
    return Response(content, media_type=media_type, headers={**ASSET_HEADERS, "Cache-Control": caching})
