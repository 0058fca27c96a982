"""What a saved KernelIndex run page prints around its manifest."""

import re

import msgspec

from ledger.errors import Tampering
from ledger.events.predicates import Source

_DIGEST = re.compile(r"(comparison key[\W_]{0,20})?(sha256:[0-9a-f]{8,64})", re.IGNORECASE)
_DIGEST_LINE = re.compile(
    r"^[ \t`*\"']*(?:(?:run )?digest[ \t`*:]*)?sha256:[0-9a-f]{8,64}[ \t`*\"'.…]*(?:copy[ \t]*)?$", re.M | re.I
)
_IDENTITY = re.compile(r"^[ \t#*]*Identity[ \t*]*$", re.MULTILINE)
_PRINTED = {
    "external_id": re.compile(r"^[ \t]*external id\s*(\S.{0,499}?)[ \t]*$", re.MULTILINE),
    "upstream_id": re.compile(r"^[ \t]*Run ([0-9a-f]{8})\b", re.MULTILINE),
    "published_at": re.compile(r"^[ \t]*Published ([0-9]{4}-[0-9]{2}-[0-9]{2})", re.MULTILINE),
}


def has_headings(prose: str) -> bool:
    return "Canonical manifest" in prose or "Primary measurement" in prose


def is_page(prose: str) -> bool:
    """An excerpt counts too if it has the Identity heading, or gives a digest a line of its own."""
    return has_headings(prose) or bool(_IDENTITY.search(prose) or _DIGEST_LINE.search(_identity(prose)))


def check_page(prose: str, digest: str) -> None:
    """Copying can put anything around the run's digest, so it is whichever one under Identity is not the key."""
    printed = [found[2].lower() for found in _DIGEST.finditer(_identity(prose)) if not found[1]]
    if printed and not digest.startswith(tuple(printed)):
        why = f"the page prints {printed[0]}…, but its manifest gives {digest}; save the page again, unedited"
        raise Tampering("DIGEST_MISMATCH", "Identity", why)


def with_printed_source(prose: str, source: Source) -> Source:
    printed = {name: line[1] for name, pattern in _PRINTED.items() if (line := pattern.search(prose))}
    return msgspec.structs.replace(source, **printed)


def _identity(prose: str) -> str:
    return re.split(r"^(?:Correctness|Artifacts)[ \t]*$", prose, maxsplit=1, flags=re.MULTILINE)[0]
