"""Writes CSV in which a stranger's text stays text, whichever separator a spreadsheet then assumes."""

import csv
import re
from collections.abc import Iterable
from decimal import Decimal
from typing import IO, Final, Literal

from ledger.canonical import exact
from ledger.durations import NS_PER_UNIT
from ledger.manifests.comparison import Primary

# Excel needs a byte order mark to read UTF-8, and where decimals have a comma it expects semicolons between cells.
CsvForm = Literal["plain", "excel", "excel-semicolon"]

# What starts a formula, and the apostrophe, so that a reader can take ours out again.
_RISKY: Final = frozenset("=+-@\uff1d\uff0b\uff0d\uff20'")
_PADDING: Final = re.compile(r'[\s"]*')


def encoding_of(form: CsvForm) -> str:
    return "utf-8" if form == "plain" else "utf-8-sig"


def write_csv(file: IO[str], headings: Iterable[str], rows: Iterable[Iterable[object]], form: CsvForm) -> int:
    """Returns the number of rows."""
    writer, count = csv.writer(file, delimiter=";" if form == "excel-semicolon" else ","), 0
    writer.writerow(headings)
    for row in rows:
        writer.writerow(cell(value, form) for value in row)
        count += 1
    return count


def cell(value: object, form: CsvForm = "plain") -> str:
    match value:
        case None:
            return ""
        case str():
            return _as_text(value, r"([;,\t\r\n])" if form == "excel-semicolon" else r"([;\t\r\n])")
        case bool():
            return str(value).lower()
        case tuple():
            return " ".join(map(str, value))
    digits = f"{value:f}" if isinstance(value, Decimal) else str(value)
    return digits.replace(".", ",") if form == "excel-semicolon" else digits


def _as_text(text: str, breaks: str) -> str:
    """Put an apostrophe wherever a formula could start.

    A spreadsheet that assumes another separator does not see our quotes as quotes. For it, a new cell starts at each
    of the `breaks` inside this one.
    """
    pieces = re.split(breaks, text)
    guarded = "".join(f"'{piece}" if _PADDING.sub("", piece, count=1)[:1] in _RISKY else piece for piece in pieces)
    return f"'{guarded}" if text.startswith(("\t", "\r")) else guarded


def value_ns(primary: Primary | None) -> Decimal | None:
    """The primary value in nanoseconds, unrounded. None unless it is a duration."""
    if primary is None or primary.unit not in NS_PER_UNIT:
        return None
    return (exact(primary.value) * NS_PER_UNIT[primary.unit]).normalize()
