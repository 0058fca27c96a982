"""The style sheet, scripts and icon, read once and served from memory."""

import hashlib
import json
from pathlib import Path
from typing import Final, NamedTuple

from ledger.events.predicates import Trait, types_with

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
