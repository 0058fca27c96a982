"""Indexes for the lists of events, and new tables for finding runs. `kiledger migrate` fills them from the log."""

from alembic import op

from ledger.store.migration_steps import create_table, grant_as_on

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    for column in ("type", "signer"):
        op.create_index(f"history_by_{column}", "history", [column, "log_index"])
    create_table(
        "asides", "log_index:integer type:text signer:text subject:text", key="log_index", **_by("type signer subject")
    )
    op.drop_table("listings")
    create_table(
        "listings",
        "log_index:integer digest:text cohort?:text implementation:text workload:text source:text external_id?:text "
        "native_id?:text benchmark?:text status:text hardware:text hardware_words:text observed:text "
        "nanoseconds:double card:text",
        key="log_index",
        by_digest="digest",
        by_external_id="external_id",
        by_native_id="native_id",
        **_by("cohort implementation workload source status hardware observed nanoseconds"),
    )
    create_table(
        "labels",
        "log_index:integer digest:text names:text metadata_terms:text lasting_terms:text",
        key="log_index",
        **_by("digest"),
    )
    grant_as_on("events", "asides", "listings", "labels")


def _by(columns: str) -> dict[str, str]:
    return {f"by_{column}": f"{column} log_index" for column in columns.split()}
