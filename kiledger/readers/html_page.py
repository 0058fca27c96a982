"""A web page as a server sends it or a browser saves it, split into its `<pre>` blocks and its other text.

Only `<pre>` keeps every space, so only there can a manifest have come through unchanged.
"""

import email
import re
from html.parser import HTMLParser
from typing import Final

import msgspec

from kiledger.readers.marks import WEB_ARCHIVE
from ledger.errors import Unreadable

_UNSEEN: Final = frozenset(("script", "style", "textarea"))
_INLINE: Final = frozenset(("a", "b", "bdi", "code", "em", "font", "i", "small", "span", "strong", "time", "wbr"))


class HtmlPage(msgspec.Struct, frozen=True):
    blocks: list[tuple[int, str]]  # each with the line of its `<pre>`
    prose: str


def read_html(text: str) -> HtmlPage:
    splitter, archive = _Splitter(), WEB_ARCHIVE.search(text)
    try:
        splitter.feed(_unpacked(text[archive.start() :]) if archive else text)
        splitter.close()
    # html.parser asserts on a broken `<![`; the others are an archive's unknown charset, bad bytes and nested parts.
    except (AssertionError, LookupError, ValueError, RecursionError):
        raise Unreadable("MALFORMED_HTML", "", "is damaged HTML; save the page again") from None
    lines = (" ".join(line.split()) for line in "".join(splitter.prose).split("\n"))
    return HtmlPage([(line, "".join(pieces)) for line, pieces in splitter.blocks], "\n".join(filter(None, lines)))


def _unpacked(archive: str) -> str:
    """The page in an MHTML file, which is what browsers write for "Webpage, Single File"."""
    for part in email.message_from_bytes(archive.encode()).walk():
        if part.get_content_type() == "text/html" and isinstance(content := part.get_payload(decode=True), bytes):
            return content.decode(part.get_content_charset("utf-8")).replace("\r\n", "\n")
    return ""


class _Splitter(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.blocks: list[tuple[int, list[str]]] = []
        self.prose: list[str] = []
        self._in_block = self._unseen = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "pre":
            self.blocks.append((self.getpos()[0], []))
        elif tag == "br" and self._in_block:
            self.handle_data("\n")
        self._cross(tag, opening=True)

    def handle_endtag(self, tag: str) -> None:
        self._cross(tag, opening=False)

    def handle_data(self, data: str) -> None:
        if self._unseen:
            return
        if self._in_block:
            self.blocks[-1][1].append(data)
        else:
            self.prose.append(re.sub(r"\s+", " ", data))

    def _cross(self, tag: str, *, opening: bool) -> None:
        if tag == "pre":
            self._in_block = opening
        if tag in _UNSEEN:
            self._unseen = opening
        if tag not in _INLINE:
            self.prose.append("\n")
