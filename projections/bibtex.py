"""Writes a BibTeX entry in which a stranger's text stays text. Cited folders are verified against its exact output."""

import re
from collections.abc import Sequence
from typing import Final

# White space, control characters, and those that reorder their neighbours.
_BLANK: Final = re.compile(r"[\s\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ufeff]+")
# BibTeX counts braces even after a backslash, so they become commands too.
_LATEX: Final = str.maketrans(
    {special: "\\" + special for special in "#$%&_"}
    | {"\\": r"\textbackslash{}", "{": r"\textbraceleft{}", "}": r"\textbraceright{}", "@": "{@}"}
    | {"~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}", '"': r"\textquotedbl{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}"}
    | {"·": r"\textperiodcentered{}", "µ": r"\textmu{}", "™": r"\texttrademark{}"}
)


def entry(
    key: str,
    *,
    authors: Sequence[str],
    title: str,
    year: str,
    publisher: str,
    note: str,
    url: str | None,
    accessed: str | None = None,
) -> str:
    """The inner braces keep a style from splitting a name or changing a title's case. `url` is not escaped."""
    fields = {
        "author": " and ".join(f"{{{latex(name)}}}" for name in authors),
        "title": f"{{{latex(title)}}}",
        "year": year,
        "howpublished": latex(publisher),
        "note": latex(note),
        "url": url,
        "urldate": accessed,
    }
    lines = "".join(f"  {name} = {{{value}}},\n" for name, value in fields.items() if value)
    return f"@misc{{{key},\n{lines}}}"


def latex(text: str) -> str:
    return one_line(text).translate(_LATEX)


def one_line(text: str) -> str:
    return _BLANK.sub(" ", text).strip()
