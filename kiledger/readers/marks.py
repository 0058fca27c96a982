"""The members and spellings by which a manifest is recognised in a text."""

import re

BUNDLE_MEMBERS = ("run", "protocol", "environment")
SUBMISSION_MEMBERS = ("projects", "operations", "workloads", "implementations", "runs")
TOP_KEY = "|".join(("apiVersion", "kind", "metadata", "spec", *BUNDLE_MEMBERS, *SUBMISSION_MEMBERS))

JSON_START = re.compile(rf'(?:\[\s*)?\{{\s*"(?:{TOP_KEY})"\s*:')
YAML_MARK = re.compile(r"(?:^|[{,])[ \t-]*apiVersion[ \t]*:", re.MULTILINE)
YAML_TOP_KEY = re.compile(rf"^[\"']?(?:{TOP_KEY})[\"']?[ \t]*:", re.MULTILINE)

WEB_ARCHIVE = re.compile(r"^Content-Type: *multipart/related", re.IGNORECASE | re.MULTILINE)
_HTML_DOCUMENT = re.compile(r"(?:\A\s*+|^)<(?:!doctype html|html)[\s>]", re.IGNORECASE | re.MULTILINE)
_TAG_OPENS_LINE = re.compile(r"(?:\A\s*+|^)<[a-z!]", re.IGNORECASE | re.MULTILINE)
_DOCUMENT_IN_PRE = re.compile(
    rf"^[ \t]*+(?=<).*?<pre\b[^<>]*+>(?:\s|<[^<>]*+>){{0,200}}+(?:[{{\[]|(?:{TOP_KEY}):)", re.IGNORECASE | re.MULTILINE
)


def is_html(text: str) -> bool:
    """A whole page, or a piece of one with a document in a `<pre>`. Markdown that uses a few tags is neither."""
    if "<" not in text:
        return False
    whole = WEB_ARCHIVE.search(text) or _HTML_DOCUMENT.search(text)
    return bool(whole or (_TAG_OPENS_LINE.search(text) and _DOCUMENT_IN_PRE.search(text)))


def opens_as_json(text: str) -> bool:
    return text.lstrip().startswith(("{", "["))
