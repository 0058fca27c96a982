"""Python's regular expressions, respelt for JSON Schema, whose dialect is JavaScript's."""

import re
from typing import Final

# What Python's \s matches. JavaScript's adds U+FEFF, and lacks U+001C to U+001F and U+0085.
_SPACES: Final = r"\t-\r\x1c-\x20\x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000"
_ESCAPE: Final = re.compile(r"\\.")
_CLASS_OR_ESCAPE: Final = re.compile(r"\[(?:\\.|[^\]\\])*\]|\\.")
_OUTSIDE_A_CLASS: Final = {r"\A": "^", r"\Z": "$", r"\s": f"[{_SPACES}]", r"\S": f"[^{_SPACES}]"}


def portable_pattern(pattern: str) -> str:
    return _CLASS_OR_ESCAPE.sub(_respelt, pattern)


def _respelt(piece: re.Match[str]) -> str:
    if piece[0].startswith("["):
        return _ESCAPE.sub(lambda escape: _SPACES if escape[0] == r"\s" else escape[0], piece[0])
    return _OUTSIDE_A_CLASS.get(piece[0], piece[0])
