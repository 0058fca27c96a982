"""Splits text into search words, and recognises the ids that people paste into a search."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Final
from urllib.parse import unquote

ROW_ID: Final = r"[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f-]+"
# KernelIndex's id of a run stays whole, as one word. Long words are cut, in the index and in queries alike.
_WORD: Final = re.compile(rf"{ROW_ID}|[^\W_]+")
_WORD_LENGTH: Final = 64
_INNER_CAPITAL: Final = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_JOINED_WORDS: Final = 4
# People write "RMSNorm on B200", but no title has the "on".
_LINKING_WORDS: Final = frozenset(
    {"a", "an", "and", "at", "by", "for", "from", "in", "of", "on", "the", "using", "with"}
)
_ID: Final = rf"(?:sha256:)?({ROW_ID}|[0-9a-f]{{8,64}})"
_PASTED_IDS: Final = (
    re.compile(rf"(?:(?:serving )?run\s+|comparison key\s*)?{_ID}(?:…|\.\.\.)?(?:\s+·.*)?", re.IGNORECASE),
    re.compile(rf"\S*/(?:runs|cohorts|serving-cohorts)/{_ID}(?:[/?#]\S*)?", re.IGNORECASE),
)


def words_of(text: str) -> list[str]:
    return [word[:_WORD_LENGTH] for word in _WORD.findall(text.casefold().replace("sha256:", " "))]


def terms_of(texts: Iterable[str | None]) -> set[str]:
    """The terms to index. A search word matches any term that starts with it. Neighbouring words are joined, so
    `rmsnorm` finds `rms_norm`. A capital starts a word too, so that `rms norm` finds `RMSNorm`.
    """
    return set().union(*map(_terms_of_text, filter(None, texts)))


@lru_cache(maxsize=256)  # runs repeat their hardware, source, benchmark and authors
def _terms_of_text(text: str) -> frozenset[str]:
    spellings = {text, text if text.islower() else _INNER_CAPITAL.sub(" ", text)}
    return frozenset(term for spelling in spellings for term in _joined(words_of(spelling)))


def _joined(words: Sequence[str]) -> Iterator[str]:
    """Each word with those that follow it, while they are all letters. The last need only start with a letter."""
    for place, term in enumerate(words, 1):
        for word in words[place : place + _JOINED_WORDS - 1]:
            if not (term.isalpha() and word[0].isalpha()):
                break
            term += word
        yield term[:_WORD_LENGTH]


def spellings_of(words: Sequence[str]) -> list[list[str]]:
    """What a run must match for each word of a search: the word, or for `rms norm` also `rmsnorm`.

    A linking word need not match, unless the search has no other.
    """
    joined = ([word, before + word] if before.isalpha() else [word] for before, word in pairwise(["", *words]))
    spellings = list(joined)
    return [each for each in spellings if each[0] not in _LINKING_WORDS] or spellings


def pasted_id(text: str) -> str | None:
    """The digits in a digest, a page's heading such as `Run 01a0352a · KernelIndex`, or a run's or cohort's URL."""
    found = (pattern.fullmatch(unquote(text.strip())) for pattern in _PASTED_IDS)
    return next((match[1].lower() for match in found if match), None)


def external_id_spellings(external_id: str) -> list[str]:
    """Pages print `submission/7003` where some manifests say `7003`, and others say `submission/555004`."""
    bare = external_id.removeprefix("submission/")
    return list(dict.fromkeys((external_id, bare, f"submission/{bare}")))
