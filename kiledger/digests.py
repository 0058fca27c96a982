"""Manifests and their digests, offline."""

import copy
import os
from typing import Any

from kiledger.credentials import PathLike
from kiledger.readers.reader import read_manifests
from ledger.errors import Unreadable
from ledger.files.source import InputFile
from ledger.manifests.manifest import RUN_KINDS, Manifest, parse_manifest


def load_manifests(file: PathLike) -> list[Manifest]:
    """Every manifest in a run page, a bundle, a JSON or YAML file or a catalogue, with stated digests checked."""
    return [found.manifest for found in read_manifests(InputFile(os.fspath(file)))]


def digest(source: PathLike | dict[str, Any]) -> str:
    """The digest of a parsed manifest, or of a file's only run or only manifest."""
    if isinstance(source, dict):
        return parse_manifest(copy.deepcopy(source)).digest
    manifests = load_manifests(source)
    digests = {each.digest for each in manifests if each.kind in RUN_KINDS} or {each.digest for each in manifests}
    if len(digests) > 1:
        why = f"holds {len(digests)} manifests that could be meant; `load_manifests` gives each with its digest"
        raise Unreadable("NOT_ONE_MANIFEST", os.fspath(source), why)
    return digests.pop()
