"""Reading YAML 1.2 as JSON values, so that a manifest has the same digest here as on KernelIndex.

ruamel.yaml parses the text into nodes. Two things are added to it:

- White space, where it still follows YAML 1.1. In 1.2, U+0085, U+2028 and U+2029 are content and not line breaks
  (section 5.4), and a tab separates like a space everywhere but in indentation (6.1, 6.2).
- Turning nodes into values. Its own constructor would turn timestamps into dates, which changes a digest, and would
  put no limit on how far aliases expand.
"""

import re
from typing import Any, Final

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode
from ruamel.yaml.reader import Reader
from ruamel.yaml.scanner import Scanner

from ledger import limits
from ledger.errors import Malformed, TooLarge, Unreadable
from ledger.strict_json import too_deep

_OLD_BREAK: Final = re.compile("[\x85\u2028\u2029]")
_AFTER_INDENTATION: Final = re.compile(r"[^ \t\n].*")
_UNESCAPED_TAB: Final = re.compile(r"(?<!\\)\t")
_REST_OF_EMPTY_LINE: Final = re.compile(r"\t[ \t]*+(?=[#\n\0])")
_CORE = "tag:yaml.org,2002:"
_DECIMAL = re.compile(r"[-+]?(0|[1-9][0-9]{0,99})")
_FLOAT = re.compile(r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]+)?")


def parse_yaml(text: str) -> list[tuple[int, Any]]:
    """Each document that is not empty, with the line that it starts on."""
    if len(text) > limits.YAML_BYTES:
        raise TooLarge("FILE_TOO_LARGE", "", f"is more than {limits.describe_bytes(limits.YAML_BYTES)} of YAML")
    if deep := re.search(rf"(?:[\[{{]\s*){{{limits.NESTING + 1}}}", text):  # the scanner is quadratic on these
        raise too_deep(f"line {text.count(chr(10), 0, deep.start()) + 1}")
    builder, yaml = _Builder(), YAML(typ="safe", pure=True)
    yaml.Reader, yaml.Scanner = _Reader, _Scanner
    try:
        documents = [(node.start_mark.line + 1, builder.value(node, 1)) for node in yaml.compose_all(text)]
    except MarkedYAMLError as cause:
        raise _explain(cause, text) from None
    except (YAMLError, ValueError, OverflowError, AssertionError) as cause:
        raise Unreadable("MALFORMED_YAML", "", f"is not valid YAML: {str(cause).partition(chr(10))[0]}") from None
    except RecursionError:
        raise too_deep("") from None
    return [(line, document) for line, document in documents if document is not None]


def _explain(cause: MarkedYAMLError, text: str) -> Unreadable:
    """The parser does not name an invisible character that it fails on, and often reports the next line."""
    if pasted := re.search(r"^[ -]*\w+:\xa0", text, re.MULTILINE):
        line = text.count("\n", 0, pasted.start()) + 1
        return Unreadable("MALFORMED_YAML", f"line {line}", "has a no-break space after its colon; type a plain one")
    place = f"line {cause.problem_mark.line + 1}" if cause.problem_mark else ""
    advice = "; indent with spaces, not tabs" if r"'\t'" in str(cause.problem) else ""
    return Unreadable("MALFORMED_YAML", place, f"is not valid YAML: {cause.problem}{advice}")


class _Reader(Reader):
    """The scanner finds structure with `peek` and copies content with `prefix`, so only `peek` sees stand-ins."""

    _structure = ""

    def peek(self, index: int = 0) -> str:
        if not self._structure:
            spaced = _AFTER_INDENTATION.sub(lambda line: _UNESCAPED_TAB.sub(" ", line[0]), self.buffer)
            self._structure = _OLD_BREAK.sub("\ufffd", spaced)
        return self._structure[self.pointer + index]


class _Scanner(Scanner):
    def scan_to_next_token(self) -> Any:
        """A line that is blank or only a comment has no indentation, so it may hold tabs."""
        super().scan_to_next_token()
        while blank := _REST_OF_EMPTY_LINE.match(self.reader.buffer, self.reader.pointer):
            self.reader.forward(len(blank[0]))
            super().scan_to_next_token()


class _Builder:
    """Expands aliases itself, so that it can count what they expand to."""

    def __init__(self) -> None:
        self._values = 0
        self._characters = 0

    def value(self, node: Node, depth: int) -> Any:
        self._values += 1
        if self._values > limits.YAML_VALUES or self._characters > limits.DOCUMENT_BYTES:
            why = f"expands to more than {limits.YAML_VALUES:,} values or too much text; write the aliases out"
            raise TooLarge("YAML_ALIAS_BOMB", _line(node), why)
        if isinstance(node, ScalarNode):
            self._characters += len(node.value)
            return _scalar(node)
        if depth > limits.NESTING:
            raise too_deep(_line(node))
        if isinstance(node, MappingNode):
            return self._mapping(node, depth)
        return [self.value(item, depth + 1) for item in node.value]

    def _mapping(self, node: MappingNode, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                raise Unreadable("MALFORMED_YAML", _line(key), "has a key that is not text")
            self._characters += len(key.value)
            member, name = self.value(value, depth + 1), _text(key)
            if str(key.tag) == _CORE + "merge":
                for defaults in member if isinstance(member, list) else [member]:
                    if not isinstance(defaults, dict):
                        raise Unreadable("MALFORMED_YAML", _line(key), "merges something that is not a mapping")
                    merged = defaults | merged
            elif name in own:
                raise Malformed("DUPLICATE_KEY", _line(key), f"repeats the key {name!r}")
            else:
                own[name] = member
        return merged | own


def _scalar(node: ScalarNode) -> Any:
    kind, text = str(node.tag).removeprefix(_CORE), _text(node)
    if kind in ("str", "timestamp", "value", "merge"):
        return text
    if kind == "null":
        return None
    if kind == "bool" and text.lower() in ("true", "false"):
        return text.lower() == "true"
    if kind not in ("int", "float"):
        raise Unreadable("MALFORMED_YAML", _line(node), f"{text[:40]!r} has the type {kind}, which JSON lacks")
    digits = text.replace("_", "")
    if _DECIMAL.fullmatch(digits):
        return int(digits)
    if _FLOAT.fullmatch(digits):
        return float(digits)
    if re.fullmatch(r"0x[0-9a-fA-F]{1,32}|0o[0-7]{1,32}", digits):
        return int(digits, 0)
    # 010 is eight to YAML 1.1 and ten to YAML 1.2.
    why = f"{text[:40]} is not a plain finite number; drop any leading zeros, or quote it if it is text"
    raise Unreadable("AMBIGUOUS_NUMBER", _line(node), why)


def _text(node: ScalarNode) -> str:
    try:
        # Joins a surrogate pair written as two escapes, and refuses half of one.
        return str(node.value.encode("utf-16", "surrogatepass").decode("utf-16"))
    except UnicodeError:
        raise Malformed("MALFORMED_YAML", _line(node), "holds text that is not valid Unicode") from None


def _line(node: Node) -> str:
    return f"line {node.start_mark.line + 1}"
