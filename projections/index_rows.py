"""Rows that only serve look-ups. No rule reads them, `stateDigest` omits them, and a release may change them."""

from projections.rows import Row


class ActRow(Row, frozen=True):
    """A use of a maintainer's or admin's authority, to review if the key is stolen."""

    TABLE = "acts"
    signer: str


class ListingRow(Row, frozen=True):
    """How a run is shown and found."""

    TABLE = "listings"
    source: str
    external_id: str | None
    native_id: str | None
    hardware: str
    hardware_words: str
    words: str
    card: str


class TermRow(Row, frozen=True):
    """The search index."""

    TABLE, KEY = "terms", "term"
    term: str


INDEX_ROWS = (ActRow, ListingRow, TermRow)
