"""Parameters that many routes share."""

from typing import Annotated, Final

from litestar.params import PathParameter, QueryParameter

from ledger.limits import PAGE_ITEMS

DEFAULT_LIMIT: Final = 100

Name = Annotated[str, PathParameter(description="A digest, or a unique prefix of 8 or more hex digits")]
At = Annotated[int | None, QueryParameter(ge=1, description="Answer as the ledger stood at this log size")]
Limit = Annotated[int, QueryParameter(ge=1, le=PAGE_ITEMS, description="The most items in a page")]
Cursor = Annotated[str | None, QueryParameter(max_length=100, description="The `next` of the page before")]
Filter = Annotated[str | None, QueryParameter(max_length=500)]
Witnessed = Annotated[bool, QueryParameter(description="Prove under the newest checkpoint that the witnesses cosigned")]
