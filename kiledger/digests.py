"""Manifests and their digests, offline."""

import json
from typing import Any

from kiledger.arguments import PathLike, input_file
from kiledger.readers.reader import read_manifests
from ledger.errors import Unreadable
from ledger.files.source import InputFile
from ledger.manifests.manifest import RUN_KINDS, Manifest


def load_manifests(file: PathLike) -> list[Manifest]:
    """Every manifest in a run page, a bundle, a JSON or YAML file or a catalogue, with stated digests checked."""
    return [found.manifest for found in read_manifests(input_file(file))]


def digest(source: PathLike | dict[str, Any]) -> str:
    """The digest of the only run, or else the only manifest, in a file or in parsed JSON."""
    file = (
        InputFile("the manifest", content=json.dumps(source).encode())
        if isinstance(source, dict)
        else input_file(source)
    )
    manifests = [found.manifest for found in read_manifests(file)]
    digests = {each.digest for each in manifests if each.kind in RUN_KINDS} or {each.digest for each in manifests}
    if len(digests) > 1:
        why = f"holds {len(digests)} manifests; use `load_manifests` to get each one with its digest"
        raise Unreadable("NOT_ONE_MANIFEST", file.name, why)
    return digests.pop()
