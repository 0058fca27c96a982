"""Holds ruamel.yaml to YAML 1.2 on white space, where it keeps the habits of 1.1.

In 1.2, U+0085, U+2028 and U+2029 are content and not line breaks (section 5.4), and a tab separates like a space
everywhere but in indentation (6.1, 6.2).
"""

import re
from collections.abc import Iterator
from typing import Any, Final

from ruamel.yaml import YAML
from ruamel.yaml.nodes import Node
from ruamel.yaml.reader import Reader
from ruamel.yaml.scanner import Scanner

_OLD_BREAK: Final = re.compile("[\x85\u2028\u2029]")
_AFTER_INDENTATION: Final = re.compile(r"[^ \t\n].*")
_UNESCAPED_TAB: Final = re.compile(r"(?<!\\)\t")
_REST_OF_EMPTY_LINE: Final = re.compile(r"\t[ \t]*+(?=[#\n\0])")


def compose_all(text: str) -> Iterator[Node]:
    yaml = YAML(typ="safe", pure=True)
    yaml.Reader, yaml.Scanner = _Reader, _Scanner
    nodes: Iterator[Node] = yaml.compose_all(text)
    return nodes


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
