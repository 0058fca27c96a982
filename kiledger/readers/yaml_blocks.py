"""Tells YAML from the prose and code fences around it."""

import re

from kiledger.readers.marks import JSON_START, TOP_KEY, YAML_MARK, YAML_TOP_KEY, opens_as_json
from ledger.errors import Unreadable

_YAML_START = re.compile(rf"^(?:-[ \t]+)?(?:{TOP_KEY})[ \t]*:", re.MULTILINE)
_YAML_MANIFEST = re.compile(rf"{YAML_MARK.pattern}|^(?:kind|spec)[ \t]*:", re.MULTILINE)
_YAML_KEY_LINE = re.compile(r"^[ \t-]*[a-z]\w*:(?:[ \t]|$)", re.MULTILINE)
_PROSE_LINE = re.compile(r"^(?![\s#%\]}]|-[ \t]|---|\.\.\.|[\"']?[a-z]\w*[\"']?[ \t]*:(?:[ \t]|$)).", re.MULTILINE)
# A line that the next cannot be a wrapped part of: blank, a marker, a comment, or a value that is plainly whole.
_FINISHED_LINE = re.compile(
    r"""|---|\.\.\.|(?:.*\s)?#.*|[\s\]}]+|[ \t-]*+(?:\S+:[ \t]+)?"""
    r"""(?:".*"|'.*'|[\[{].*[\]}]|sha256:\w{64}|[0-9-]{10}T\S+Z|true|false)"""
)
_FENCE = re.compile(r"^(?:`{3,}|~{3,})[\w \t]*$", re.MULTILINE)


def split_blocks(text: str) -> tuple[str, str]:
    """The YAML and all the rest, each on its original lines. A code fence ends a document."""
    mark = _YAML_MANIFEST if YAML_MARK.search(text) else YAML_TOP_KEY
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
    if start is None or opens_as_json(text):
        return "", text, ""
    first = 0 if _has_fields(text[: start.start()]) else start.start()
    end = _PROSE_LINE.search(text, start.end())
    if end is None or _has_fields(text[end.start() :]):
        return text[:first], text[first:], ""
    body, after = text[first : end.start()], text[end.start() :]
    if not _FINISHED_LINE.fullmatch(body[:-1].rpartition("\n")[2].rstrip()) and not JSON_START.match(after):
        line += text.count("\n", 0, end.start())
        why = "may be the rest of the value above; indent it if so, or else put a blank line before it"
        raise Unreadable("MALFORMED_YAML", f"line {line}", why)
    return text[:first], body, after


def _has_fields(text: str) -> bool:
    return bool(_YAML_KEY_LINE.search(text) or YAML_MARK.search(text))


def _blank(text: str) -> str:
    return "\n" * text.count("\n")
