"""What a saved KernelIndex run page prints around its manifest."""

import re

import msgspec

from ledger.errors import Tampering
from ledger.events.predicates import Source

_RUN_DIGEST = re.compile(r"^[ \t]*(comparison key\s*)?(sha256:[0-9a-f]{8,64})(?:…|\.\.\.)?[ \t]*$", re.M | re.I)
_PRINTED = {
    "external_id": re.compile(r"^[ \t]*external id\s*(\S.{0,499}?)[ \t]*$", re.MULTILINE),
    "upstream_id": re.compile(r"^[ \t]*Run ([0-9a-f]{8})\b", re.MULTILINE),
    "published_at": re.compile(r"^[ \t]*Published ([0-9]{4}-[0-9]{2}-[0-9]{2})", re.MULTILINE),
}


def is_page(prose: str) -> bool:
    return "Canonical manifest" in prose or "Primary measurement" in prose or printed_digest(prose) is not None


def printed_digest(prose: str) -> str | None:
    """The start of the run's digest, as it stands on a line of its own under Identity."""
    identity = re.split(r"^(?:Correctness|Artifacts)[ \t]*$", prose, maxsplit=1, flags=re.MULTILINE)[0]
    return next((line[2].lower() for line in _RUN_DIGEST.finditer(identity) if not line[1]), None)


def check_page(prose: str, digest: str) -> None:
    printed = printed_digest(prose)
    if printed and not digest.startswith(printed):
        why = f"the page prints {printed}…, but its manifest gives {digest}; save the page again, unedited"
        raise Tampering("DIGEST_MISMATCH", "Identity", why)


def with_printed_source(prose: str, source: Source) -> Source:
    printed = {name: line[1] for name, pattern in _PRINTED.items() if (line := pattern.search(prose))}
    return msgspec.structs.replace(source, **printed)
