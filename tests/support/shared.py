"""Real records and public vectors. They lie outside the repository, so tests that need them can skip."""

import os
from functools import cache
from pathlib import Path

import pytest

from kiledger.readers.reader import read_manifests
from ledger.files.source import InputFile

ROOT = Path(__file__).resolve().parents[2]
DATA = Path(os.environ.get("KILEDGER_TEST_DATA", ROOT.parent / "shared" / "data"))
EXAMPLES = ROOT / "examples" / "runs"

needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the sample data is absent; set KILEDGER_TEST_DATA")

PAGES = {
    "sol-7003": "sha256:afae1abe24862f0e904aad3669cbac987e8026f7416f520eded3cb5024a39a1a",
    "sol-39014": "sha256:2fb889010ea5f97bf685b00d10b49258c2f0c3ec682d7d8d34b1a2d674516d81",
    "sol-19281": "sha256:519f04b9def367a75e2bc6d3d6e47b737e307da0a477888b83898b6ea8a5d156",
    "kernelbench-matmul-diagonal": "sha256:8f038b46ba42e00347127d22f92dabc95500db389147b1ca57302bf57a0909df",
}


def page(name):
    return DATA / "run-pages" / f"{name}.txt"


def catalogue():
    return next((DATA / "catalog").glob("*.zst"))


@cache
def catalogue_manifests():
    """By digest. Reading them takes seconds, so tests share them."""
    return {each.manifest.digest: each.manifest for each in read_manifests(InputFile(catalogue()))}
