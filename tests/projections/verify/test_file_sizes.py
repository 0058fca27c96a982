"""Each kind of proof has its own size limit, which holds before the file is parsed."""

import json
import tracemalloc

import pytest

from ledger.errors import Malformed, TooLarge
from ledger.files.source import InputFile
from ledger.limits import KIB, MIB
from projections.verify.files import read_proof
from tests.support.shared import ROOT

FROZEN = ROOT / "tests/frozen/1.1.0"


def read(text):
    return read_proof(InputFile("proof", content=text.encode()))


@pytest.mark.parametrize(
    ("name", "size", "said"),
    [("certificate", 300 * KIB, "256 KiB"), ("receipt", 5 * MIB, "4 MiB"), ("dossier", 2 * MIB, "more JSON values")],
)
def test_a_padded_file_is_refused_without_being_parsed(name, size, said):
    honest = (FROZEN / f"{name}.json").read_text()
    assert type(read(honest)).__name__.lower() == name
    padded = '{"padding":[' + "[]," * (size // 3) + "[]]," + honest.lstrip()[1:]
    tracemalloc.start()
    try:
        with pytest.raises(TooLarge, match=f"^proof: .*{said}.*FILE_TOO_LARGE"):
            read(padded)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * size


def test_a_padded_checkpoint_is_refused():
    checkpoint = json.loads((FROZEN / "dossier.json").read_text())["checkpoint"]
    assert read(checkpoint) == checkpoint
    with pytest.raises(TooLarge, match="1 MiB"):
        read(checkpoint + "— name AAAA\n" * 100_000)


def test_a_dossier_may_be_larger_than_any_other_proof_and_a_cut_one_is_named_as_such():
    dossier = json.loads((FROZEN / "dossier.json").read_text())
    dossier["events"] *= 5 * MIB // len(json.dumps(dossier["events"])) + 1
    text = json.dumps(dossier, separators=(",", ":"))
    assert len(read(text).events) == len(dossier["events"])
    with pytest.raises(Malformed, match="MALFORMED_JSON"):
        read(text[:-100])
