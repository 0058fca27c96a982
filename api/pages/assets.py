"""The style sheet, scripts and icon, read once and served from memory."""

import hashlib
import json
from pathlib import Path
from typing import Final, NamedTuple

from litestar import Response, get
from litestar.exceptions import NotFoundException
from litestar.params import FromPath

from ledger.events.predicates import Trait, types_with

# Every Content-Security-Policy starts with this. A page adds what it needs.
NOTHING_ELSE: Final = "default-src 'none'; base-uri 'none'; frame-ancestors 'none'"
ASSET_HEADERS: Final = {"Content-Security-Policy": f"{NOTHING_ELSE}; form-action 'none'"}
_MEDIA_TYPES: Final = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


class Asset(NamedTuple):
    content: bytes
    media_type: str


ASSETS: Final = {
    file.name: Asset(file.read_bytes(), _MEDIA_TYPES[file.suffix])
    for file in sorted((Path(__file__).parent / "static").iterdir())
    if file.suffix in _MEDIA_TYPES
}
# The scripts learn from this module which types of event have each trait.
_TYPES: Final = json.dumps({trait.name: types_with(trait) for trait in Trait})
ASSETS["event_types.js"] = Asset(f"export const TYPES = {_TYPES};\n".encode(), _MEDIA_TYPES[".js"])
# All files share one version, in their path, so a script that imports another by name never gets an older one.
VERSION: Final = hashlib.sha256(b"\0".join(asset.content for asset in ASSETS.values())).hexdigest()[:12]


def asset_path(name: str) -> str:
    return f"/static/{VERSION}/{name}"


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
