"""Finds the JSON or YAML documents in a text, and keeps the prose around them apart."""

import re
from typing import Any

import msgspec

from kiledger.readers.found import JSON_START, YAML_MARK, YAML_TOP_KEY, is_html, opens_as_json
from kiledger.readers.json_values import end_of_value, json_values, with_plain_spaces
from kiledger.readers.run_page import has_headings
from ledger.errors import LedgerError, Malformed, Unreadable
from ledger.strict_json import parse_json

_ANY_JSON = re.compile(r"\s*(?:\[\s*)?\{")
_OBJECT = re.compile(r'\{\s*"[^"\n]*"\s*:')
_OBJECT_LINE = re.compile(f"^{_OBJECT.pattern}", re.MULTILINE)
# Browsers indent with no-break spaces. No JSON string spans lines, so these are outside all strings.
_WEB_INDENT = re.compile(r"^[ \t]*\xa0[ \t\xa0]*", re.MULTILINE)


class Documents(msgspec.Struct):
    values: list[tuple[int, Any]]  # each with its first line
    prose: str = ""


def find_documents(text: str) -> Documents:
    return _in_html(text) if is_html(text) else _in_text(text)


def _in_html(text: str) -> Documents:
    from kiledger.readers.run_page import read_html

    page = read_html(text)
    # On a run page the other text includes visitors' notes, which may quote anything.
    if not has_headings(page.prose) and (JSON_START.search(page.prose) or YAML_MARK.search(page.prose)):
        why = "is HTML with a manifest outside <pre>, where spaces are not kept; save the manifest as plain text"
        raise Unreadable("MALFORMED_HTML", "", why)
    values, prose = [], [page.prose]
    for line, block in page.blocks:
        try:
            inside = _in_text(block)
        except LedgerError as error:
            raise error.within(f"the <pre> at line {line}") from None
        values += [(line + offset - 1, value) for offset, value in inside.values]
        prose.append(inside.prose)
    return Documents(values, "\n".join(prose))


def _in_text(text: str) -> Documents:
    text = _WEB_INDENT.sub(lambda indent: " " * len(indent[0]), text)
    if opens_as_json(text):
        try:
            return Documents([(1, parse_json(text.encode(), ""))])
        except Malformed:
            if not JSON_START.search(with_plain_spaces(text)) and not YAML_MARK.search(text):
                # Broken JSON is named as such. JSON Lines, or prose that opens with a bracket, is just not ours.
                return Documents(json_values(text)[:1] if _ANY_JSON.match(text) else [])
    marked = YAML_MARK.search(text)
    if not marked and JSON_START.search(plain := with_plain_spaces(text)):
        return _embedded_json(plain)
    if not marked and not YAML_TOP_KEY.search(text):
        return Documents([], text)
    from kiledger.readers.yaml_documents import parse_yaml, split_blocks

    yaml, rest = split_blocks(text)
    values = parse_yaml(yaml)
    others = _embedded_json(with_plain_spaces(re.sub(r"^[ \t]*#.*", "", rest, flags=re.MULTILINE)))
    return Documents(sorted(values + others.values, key=lambda value: value[0]), others.prose)


def _embedded_json(text: str) -> Documents:
    """An object that is no manifest is read too, so that the reader can name it."""
    found: list[tuple[int, Any]] = []
    prose, position, line = [], 0, 1
    manifest = JSON_START.search(text)
    while start := manifest or (found and _OBJECT_LINE.search(text, position)):
        # An object that opens earlier may be one that we would be starting inside.
        begin = (_OBJECT.search(text, position, start.start()) or start).start()
        prose.append(text[position:begin])
        line += prose[-1].count("\n")
        position = end_of_value(text, begin, line)
        found.append((line, parse_json(text[begin:position].encode(), f"the JSON from line {line}")))
        line += text.count("\n", begin, position)
        if manifest and manifest.start() < position:
            manifest = JSON_START.search(text, position)
    return Documents(found, "\n".join([*prose, text[position:]]).strip())
