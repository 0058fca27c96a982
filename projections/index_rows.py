"""Rows that only serve look-ups. No rule reads them, `stateDigest` omits them, and a release may change them."""

from projections.rows import Row


class ActRow(Row, frozen=True):
    """A use of a maintainer's or admin's authority, to review if the key is stolen."""

    TABLE = "acts"
    signer: str


class AsideRow(Row, frozen=True):
    """An event whose subject is no run. With the runs' histories, these list every event."""

    TABLE = "asides"
    type: str
    signer: str
    subject: str


class ListingRow(Row, frozen=True):
    """How a run is shown, filtered and sorted."""

    TABLE = "listings"
    digest: str
    cohort: str | None
    # For a ServingRun, its model.
    implementation: str
    workload: str
    source: str
    external_id: str | None
    native_id: str | None
    benchmark: str | None
    status: str
    hardware: str
    hardware_words: str
    observed: str
    # The primary measurement. One that is no duration sorts last.
    nanoseconds: float
    card: str


class LabelRow(Row, frozen=True):
    """What a manifest is called, from its ingestion or a correction on, and the terms that find it."""

    TABLE = "labels"
    digest: str
    # A JSON array of its name and title.
    names: str
    metadata_terms: str
    # From what no correction changes, so only an ingestion has any.
    lasting_terms: str


class TermRow(Row, frozen=True):
    """The search index, over the labels."""

    TABLE, KEY = "terms", "term"
    term: str


INDEX_ROWS = (ActRow, AsideRow, ListingRow, LabelRow, TermRow)
