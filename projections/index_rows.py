"""Rows that only serve look-ups. No rule reads them, `stateDigest` omits them, and a release may change them."""

from projections.rows import Row


class ActRow(Row, frozen=True):
    """A use of a maintainer's or admin's authority, to review if the key is stolen."""

    TABLE = "acts"
    signer: str


class NonRunEventRow(Row, frozen=True):
    """An event whose subject is not a run. These and the runs' histories together list every event."""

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
    # The primary measurement. It sorts last if it is not a duration.
    nanoseconds: float
    card: str
    # Its protocol, or for a ServingRun its configuration.
    setup: str
    # The primary measurement if it is a throughput, and else 0.
    rate: float


class ServingRow(Row, frozen=True):
    """What a ServingRun adds to its listing."""

    TABLE = "servings"
    digest: str
    # The digest of its `ServingTerms`. Runs that share it have one cohort key, as soon as that can be known.
    peers: str
    card: str


class PartRow(Row, frozen=True):
    """A manifest of a kind that many runs share: a protocol, or a serving model, workload, configuration or stack."""

    TABLE = "parts"
    digest: str
    kind: str
    # The one value that serving runs need from it: its tokenizer, load pattern, dtype or name.
    fact_json: str
    # A configuration's stack.
    stack: str | None


class LabelRow(Row, frozen=True):
    """A manifest's name and title, as ingested or corrected, and the search terms that find it."""

    TABLE = "labels"
    digest: str
    # A JSON array of its name and title.
    names: str
    metadata_terms: str
    # Terms that no correction changes, such as ids. Only an ingestion's row has any.
    lasting_terms: str


class TermRow(Row, frozen=True):
    """The search index, over the labels."""

    TABLE, KEY = "terms", "term"
    term: str


class MentionRow(Row, frozen=True):
    """A manifest names a file by its digest."""

    TABLE, KEY = "mentions", "digest"
    digest: str
    manifest: str
    role: str
    # For a kernel's source, the licence that its manifest states.
    license: str | None


INDEX_ROWS = (ActRow, NonRunEventRow, ListingRow, ServingRow, PartRow, LabelRow, TermRow, MentionRow)
