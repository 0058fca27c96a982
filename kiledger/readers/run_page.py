"""Reading a saved KernelIndex run page: its HTML, and what it prints around its manifest.

Manifests are taken only from `<pre>` blocks, because HTML keeps every space nowhere else.
"""

import email
import re
from html.parser import HTMLParser
from typing import Final

import msgspec

from kiledger.readers.found import TOP_KEY
from ledger.errors import Tampering, Unreadable
from ledger.events.predicates import Source

_UNSEEN: Final = frozenset(("script", "style", "textarea"))
_INLINE: Final = frozenset(("a", "b", "bdi", "code", "em", "font", "i", "small", "span", "strong", "time", "wbr"))
_WEB_ARCHIVE = re.compile(r"^Content-Type: *multipart/related", re.IGNORECASE | re.MULTILINE)
_HTML_DOCUMENT = re.compile(r"(?:\A\s*+|^)<(?:!doctype html|html)[\s>]", re.IGNORECASE | re.MULTILINE)
_TAG_OPENS_LINE = re.compile(r"(?:\A\s*+|^)<[a-z!]", re.IGNORECASE | re.MULTILINE)
_DOCUMENT_IN_PRE = re.compile(
    rf"^[ \t]*+(?=<).*?<pre\b[^<>]*+>(?:\s|<[^<>]*+>){{0,200}}+(?:[{{\[]|(?:{TOP_KEY}):)", re.IGNORECASE | re.MULTILINE
)

_DIGEST = re.compile(r"(comparison key[\W_]{0,20})?(sha256:[0-9a-f]{8,64})", re.IGNORECASE)
_DIGEST_LINE = re.compile(
    r"^[ \t`*\"']*(?:(?:run )?digest[ \t`*:]*)?sha256:[0-9a-f]{8,64}[ \t`*\"'.…]*(?:copy[ \t]*)?$", re.M | re.I
)
_IDENTITY = re.compile(r"^[ \t#*]*Identity[ \t*]*$", re.MULTILINE)
_PRINTED = {
    "external_id": re.compile(r"^[ \t]*external id\s*(\S.{0,499}?)[ \t]*$", re.MULTILINE),
    "upstream_id": re.compile(r"^[ \t]*Run ([0-9a-f]{8})\b", re.MULTILINE),
    "published_at": re.compile(r"^[ \t]*Published ([0-9]{4}-[0-9]{2}-[0-9]{2})", re.MULTILINE),
}


class HtmlPage(msgspec.Struct, frozen=True):
    blocks: list[tuple[int, str]]  # each with the line of its `<pre>`
    prose: str


def is_html(text: str) -> bool:
    """A whole page, or a piece of one with a document in a `<pre>`. Markdown that uses a few tags is neither."""
    if "<" not in text:
        return False
    whole = _WEB_ARCHIVE.search(text) or _HTML_DOCUMENT.search(text)
    return bool(whole or (_TAG_OPENS_LINE.search(text) and _DOCUMENT_IN_PRE.search(text)))


def read_html(text: str) -> HtmlPage:
    splitter, archive = _Splitter(), _WEB_ARCHIVE.search(text)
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
        self._track_tag(tag, opening=True)

    def handle_endtag(self, tag: str) -> None:
        self._track_tag(tag, opening=False)

    def handle_data(self, data: str) -> None:
        if self._unseen:
            return
        if self._in_block:
            self.blocks[-1][1].append(data)
        else:
            self.prose.append(re.sub(r"\s+", " ", data))

    def _track_tag(self, tag: str, *, opening: bool) -> None:
        if tag == "pre":
            self._in_block = opening
        if tag in _UNSEEN:
            self._unseen = opening
        if tag not in _INLINE:
            self.prose.append("\n")


def has_headings(prose: str) -> bool:
    return "Canonical manifest" in prose or "Primary measurement" in prose


def is_page(prose: str) -> bool:
    """An excerpt counts too if it has the Identity heading, or gives a digest a line of its own."""
    return has_headings(prose) or bool(_IDENTITY.search(prose) or _DIGEST_LINE.search(_identity(prose)))


def check_page(prose: str, digest: str) -> None:
    """Require the digest printed under Identity to be the run's. The comparison key printed there is ignored."""
    printed = [found[2].lower() for found in _DIGEST.finditer(_identity(prose)) if not found[1]]
    if printed and not digest.startswith(tuple(printed)):
        why = f"the page prints {printed[0]}…, but its manifest gives {digest}; save the page again, unedited"
        raise Tampering("DIGEST_MISMATCH", "Identity", why)


def with_printed_source(prose: str, source: Source) -> Source:
    printed = {name: line[1] for name, pattern in _PRINTED.items() if (line := pattern.search(prose))}
    return msgspec.structs.replace(source, **printed)


def _identity(prose: str) -> str:
    return re.split(r"^(?:Correctness|Artifacts)[ \t]*$", prose, maxsplit=1, flags=re.MULTILINE)[0]
