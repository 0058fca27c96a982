"""Opening a file: compressed, in any encoding, and never silently short."""

import gzip

import pytest
import zstandard

from ledger.errors import Unreadable
from ledger.files.source import InputFile

TEXT = "".join(f"línea {number}\n" for number in range(30_000))
PACKERS = {"gzip": gzip.compress, "zstd": zstandard.compress}


@pytest.mark.parametrize("pack", [bytes, *PACKERS.values()])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_every_form_reads_alike_and_again(pack, encoding, line_end):
    file = InputFile("sample", content=pack(TEXT.replace("\n", line_end).encode(encoding)))
    assert file.text() == TEXT
    assert list(file.lines(None))[-1] == (30_000, "línea 29999".encode())


@pytest.mark.parametrize("name", PACKERS)
def test_frames_are_joined_and_a_cut_is_named(name):
    packed = PACKERS[name](TEXT.encode())
    assert InputFile("sample", content=packed * 2).text() == TEXT * 2
    for length in (len(packed) // 2, len(packed) - 1):
        with pytest.raises(Unreadable, match="sample: the compressed data is cut short"):
            InputFile("sample", content=packed[:length]).text()
