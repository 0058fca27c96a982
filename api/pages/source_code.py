"""A run's files for its page, with its kernel's code as highlighted text. The page must not depend on the store."""

import asyncio
from collections.abc import Sequence
from functools import lru_cache
from typing import Final, NamedTuple

from pygments.lexers import CudaLexer, PythonLexer
from pygments.token import Comment, Keyword, Literal, Name, _TokenType, is_token_subtype

from api.worker.artifacts import Artifacts
from ledger.errors import NotFound, Unavailable
from ledger.limits import KIB
from projections.views import RunArtifact

_SHOWN_BYTES: Final = 64 * KIB
STORE_PATIENCE_S: Final = 2
_STYLES: Final[dict[_TokenType, str]] = {
    Comment: "comment",
    Keyword: "keyword",
    Literal: "literal",
    Name.Function: "name",
    Name.Class: "name",
}


class Code(NamedTuple):
    # Each piece of text with its style. The template escapes them like any other text.
    pieces: Sequence[tuple[str | None, str]]
    is_whole: bool


class Files(NamedTuple):
    listed: Sequence[RunArtifact]
    code: Code | None = None
    # Whether the store gave no answer, so that `missing` may be untrue.
    is_unsure: bool = False


async def files_of(artifacts: Artifacts, named: Sequence[RunArtifact]) -> Files:
    if not any(each.state == "missing" for each in named):
        return Files(named)
    try:
        async with asyncio.timeout(STORE_PATIENCE_S):
            listed = await artifacts.of_run(named)
            source = next((each for each in listed if (each.role, each.state) == ("source", "held")), None)
            if source is None:
                return Files(listed)
            start, is_whole = await artifacts.start_of(source.digest, _SHOWN_BYTES)
            return Files(listed, Code(await artifacts.in_thread(lambda: _highlighted(start)), is_whole))
    except (TimeoutError, Unavailable, NotFound):
        return Files(named, is_unsure=True)


@lru_cache(maxsize=32)
def _highlighted(code: bytes) -> list[tuple[str | None, str]]:
    text = code.decode(errors="replace")
    lexer = CudaLexer if text.lstrip().startswith(("#include", "//", "/*", "#pragma")) else PythonLexer
    return [(_style_of(kind), piece) for kind, piece in lexer(stripnl=False).get_tokens(text)]


def _style_of(kind: _TokenType) -> str | None:
    return next((style for family, style in _STYLES.items() if is_token_subtype(kind, family)), None)
