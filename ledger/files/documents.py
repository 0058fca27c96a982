"""Finds the JSON or YAML documents in a text, and keeps the prose around them apart."""

import re
from typing import Any

import msgspec

from ledger.errors import Malformed
from ledger.files.json_values import end_of_value, json_values, with_plain_spaces
from ledger.strict_json import parse_json

BUNDLE_MEMBERS = ("run", "protocol", "environment")
SUBMISSION_MEMBERS = ("projects", "operations", "workloads", "implementations", "runs")
_TOP_KEY = "|".join(("apiVersion", "kind", "metadata", "spec", *BUNDLE_MEMBERS, *SUBMISSION_MEMBERS))

_JSON_START = re.compile(rf'(?:\[\s*)?\{{\s*"(?:{_TOP_KEY})"\s*:')
_ANY_JSON = re.compile(r"\s*(?:\[\s*)?\{")
_YAML_MARK = re.compile(r"(?:^|[{,])[ \t-]*apiVersion[ \t]*:", re.MULTILINE)
_YAML_START = re.compile(rf"^(?:- +)?(?:{_TOP_KEY})[ \t]*:", re.MULTILINE)
_YAML_KEY_LINE = re.compile(r"^[ \t-]*[a-z]\w*:(?: |$)", re.MULTILINE)
_PROSE_LINE = re.compile(r"^(?![\s#%\]}]|- |---|\.\.\.|[\"']?[a-z]\w*[\"']?[ \t]*:(?: |$)).", re.MULTILINE)
# Browsers indent with no-break spaces. No JSON string spans lines, so these are outside all strings.
_WEB_INDENT = re.compile(r"^[ \t]*\xa0[ \t\xa0]*", re.MULTILINE)


class Documents(msgspec.Struct):
    values: list[tuple[int, Any]]  # each with its first line
    prose: str = ""


def find_documents(text: str) -> Documents:
    text = _WEB_INDENT.sub(lambda indent: " " * len(indent[0]), text)
    looks_like_json = text.lstrip().startswith(("{", "["))
    if looks_like_json:
        try:
            return Documents([(1, parse_json(text.encode(), ""))])
        except Malformed:
            if not _JSON_START.search(with_plain_spaces(text)) and not _YAML_MARK.search(text):
                # Broken JSON is named as such. JSON Lines, or prose that opens with a bracket, is just not ours.
                return Documents(json_values(text)[:1] if _ANY_JSON.match(text) else [])
    if not _YAML_MARK.search(text) and _JSON_START.search(plain := with_plain_spaces(text)):
        return _embedded_json(plain)
    if not _YAML_MARK.search(text) and not re.search(rf"^[\"']?(?:{_TOP_KEY})[\"']?[ \t]*:", text, re.MULTILINE):
        return Documents([], text)
    from ledger.files.yaml_documents import parse_yaml  # slow to import

    body, prose = (text, "") if looks_like_json else _split_yaml(text)
    return Documents(parse_yaml(body), prose)


def _embedded_json(text: str) -> Documents:
    found, prose, position, line = [], [], 0, 1
    while start := _JSON_START.search(text, position):
        prose.append(text[position : start.start()])
        line += prose[-1].count("\n")
        if opened := re.search(r'\{\s*"[^"\n]*"\s*:', prose[-1]):  # we would be starting inside that object
            line -= prose[-1].count("\n", opened.start())
            prose[-1] = prose[-1][: opened.start()]
        begin = position + len(prose[-1])
        position = end_of_value(text, begin, line)
        found.append((line, parse_json(text[begin:position].encode(), f"the JSON from line {line}")))
        line += text.count("\n", begin, position)
    return Documents(found, "\n".join([*prose, text[position:]]).strip())


def _split_yaml(text: str) -> tuple[str, str]:
    """Blank out text before and after the YAML, unless it might itself hold fields. Line numbers are kept."""
    start = _YAML_START.search(text)
    if start is None:
        return text, ""
    before = text[: start.start()]
    if _YAML_KEY_LINE.search(before):
        before = ""
    end = _PROSE_LINE.search(text, start.end())
    after = text[end.start() :] if end and not _YAML_KEY_LINE.search(text, end.start()) else ""
    return "\n" * before.count("\n") + text[len(before) : len(text) - len(after)], before + after
