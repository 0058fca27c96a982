"""Finds the JSON or YAML documents in a text, and keeps the prose around them apart."""

import re
from typing import Any

import msgspec

from kiledger.readers.found import TOP_KEY
from kiledger.readers.json_values import end_of_value, json_values, with_plain_spaces
from kiledger.readers.run_page import has_headings, is_html, read_html
from ledger.errors import LedgerError, Malformed, Unreadable
from ledger.strict_json import parse_json

_ANY_JSON = re.compile(r"\s*(?:\[\s*)?\{")
_OBJECT = re.compile(r'\{\s*"[^"\n]*"\s*:')
_OBJECT_LINE = re.compile(f"^{_OBJECT.pattern}", re.MULTILINE)
# Browsers indent with no-break spaces. No JSON string spans lines, so these are outside all strings.
_WEB_INDENT = re.compile(r"^[ \t]*\xa0[ \t\xa0]*", re.MULTILINE)
_JSON_START = re.compile(rf'(?:\[\s*)?\{{\s*"(?:{TOP_KEY})"\s*:')
_YAML_MARK = re.compile(r"(?:^|[{,])[ \t-]*apiVersion[ \t]*:", re.MULTILINE)
_YAML_TOP_KEY = re.compile(rf"^[\"']?(?:{TOP_KEY})[\"']?[ \t]*:", re.MULTILINE)
_YAML_START = re.compile(rf"^(?:-[ \t]+)?(?:{TOP_KEY})[ \t]*:", re.MULTILINE)
_YAML_MANIFEST = re.compile(rf"{_YAML_MARK.pattern}|^(?:kind|spec)[ \t]*:", re.MULTILINE)
_YAML_KEY_LINE = re.compile(r"^[ \t-]*[a-z]\w*:(?:[ \t]|$)", re.MULTILINE)
_PROSE_LINE = re.compile(r"^(?![\s#%\]}]|-[ \t]|---|\.\.\.|[\"']?[a-z]\w*[\"']?[ \t]*:(?:[ \t]|$)).", re.MULTILINE)
# A line that cannot continue on the next one: blank, a marker, a comment, or a value that is plainly whole.
_FINISHED_LINE = re.compile(
    r"""|---|\.\.\.|(?:.*\s)?#.*|[\s\]}]+|[ \t-]*+(?:\S+:[ \t]+)?"""
    r"""(?:".*"|'.*'|[\[{].*[\]}]|sha256:\w{64}|[0-9-]{10}T\S+Z|true|false)"""
)
_FENCE = re.compile(r"^(?:`{3,}|~{3,})[\w \t]*$", re.MULTILINE)


class Documents(msgspec.Struct):
    values: list[tuple[int, Any]]  # each with its first line
    prose: str = ""


def find_documents(text: str) -> Documents:
    return _in_html(text) if is_html(text) else _in_text(text)


def _in_html(text: str) -> Documents:
    page = read_html(text)
    # On a run page the other text includes visitors' notes, which may quote anything.
    if not has_headings(page.prose) and (_JSON_START.search(page.prose) or _YAML_MARK.search(page.prose)):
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
    if _opens_as_json(text):
        try:
            return Documents([(1, parse_json(text.encode(), ""))])
        except Malformed:
            if not _JSON_START.search(with_plain_spaces(text)) and not _YAML_MARK.search(text):
                # Broken JSON is named as such. JSON Lines, or prose that opens with a bracket, holds no manifest.
                return Documents(json_values(text)[:1] if _ANY_JSON.match(text) else [])
    marked = _YAML_MARK.search(text)
    if not marked and _JSON_START.search(plain := with_plain_spaces(text)):
        return _embedded_json(plain)
    if not marked and not _YAML_TOP_KEY.search(text):
        return Documents([], text)
    from kiledger.readers.yaml_documents import parse_yaml  # slow to import, and JSON needs none of it

    yaml, rest = _split_blocks(text)
    values = parse_yaml(yaml)
    others = _embedded_json(with_plain_spaces(re.sub(r"^[ \t]*#.*", "", rest, flags=re.MULTILINE)))
    return Documents(sorted(values + others.values, key=lambda value: value[0]), others.prose)


def _embedded_json(text: str) -> Documents:
    """An object that is no manifest is read too, so that the reader can name it."""
    found: list[tuple[int, Any]] = []
    prose, position, line = [], 0, 1
    manifest = _JSON_START.search(text)
    while start := manifest or (found and _OBJECT_LINE.search(text, position)):
        # The match may lie inside a larger object, so start at any object that opens before it.
        begin = (_OBJECT.search(text, position, start.start()) or start).start()
        prose.append(text[position:begin])
        line += prose[-1].count("\n")
        position = end_of_value(text, begin, line)
        found.append((line, parse_json(text[begin:position].encode(), f"the JSON from line {line}")))
        line += text.count("\n", begin, position)
        if manifest and manifest.start() < position:
            manifest = _JSON_START.search(text, position)
    return Documents(found, "\n".join([*prose, text[position:]]).strip())


def _split_blocks(text: str) -> tuple[str, str]:
    """The YAML and all the rest, each on its original lines. A code fence ends a document."""
    mark = _YAML_MANIFEST if _YAML_MARK.search(text) else _YAML_TOP_KEY
    yaml, rest, line = [], [], 1
    for block in _FENCE.split(text):
        before, body, after = _split_yaml(block, line) if mark.search(block) else (block, "", "")
        yaml.append(_blank(before) + body + ("---" + _blank(after) if "\n" in after else ""))
        rest.append(before + _blank(body) + after)
        line += block.count("\n")
    return "---".join(yaml), "".join(rest)


def _split_yaml(text: str, line: int) -> tuple[str, str, str]:
    """The prose before the YAML, the YAML, and the prose after. Text that might itself hold fields is not prose."""
    start = _YAML_START.search(text)
    if start is None or _opens_as_json(text):
        return "", text, ""
    first = 0 if _has_fields(text[: start.start()]) else start.start()
    end = _PROSE_LINE.search(text, start.end())
    if end is None or _has_fields(text[end.start() :]):
        return text[:first], text[first:], ""
    body, after = text[first : end.start()], text[end.start() :]
    if not _FINISHED_LINE.fullmatch(body[:-1].rpartition("\n")[2].rstrip()) and not _JSON_START.match(after):
        line += text.count("\n", 0, end.start())
        why = "may be the rest of the value above; indent it if so, or else put a blank line before it"
        raise Unreadable("MALFORMED_YAML", f"line {line}", why)
    return text[:first], body, after


def _has_fields(text: str) -> bool:
    return bool(_YAML_KEY_LINE.search(text) or _YAML_MARK.search(text))


def _blank(text: str) -> str:
    return "\n" * text.count("\n")


def _opens_as_json(text: str) -> bool:
    return text.lstrip().startswith(("{", "["))
