"""Parameters that only pages take."""

from collections.abc import Collection
from typing import Annotated

from litestar.params import QueryParameter

from ledger.errors import Invalid
from ledger.limits import SAFE_INTEGER

# Lists that run from the newest event backwards go on below this log index.
Before = Annotated[int | None, QueryParameter(ge=1, le=SAFE_INTEGER)]


def choice(name: str, value: str | None, allowed: Collection[str]) -> str | None:
    """A form sends "any" as an empty value, which a typed parameter would refuse."""
    if value and value not in allowed:
        raise Invalid("INVALID_PARAMETER", name, f"must be one of {', '.join(allowed)}")
    return value or None
