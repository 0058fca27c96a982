"""The log, its projections, and the triggers that keep the log append-only."""

import sqlalchemy as sa
from alembic import op

from ledger.store.migration_steps import create_table

revision = "0001"
down_revision = None

# The one permitted change: a note or report loses its payload to a later redaction about the same run.
_IS_ERASURE = """
    NEW.log_index = OLD.log_index AND NEW.hashes = OLD.hashes AND NEW.id = OLD.id AND NEW.leaf = OLD.leaf
    AND NEW.payload IS NULL AND OLD.erased_by IS NULL
    AND {old_type} IN ('attestation.filed', 'report.filed')
    AND EXISTS (
        SELECT 1 FROM events AS redaction
        WHERE redaction.log_index = NEW.erased_by AND redaction.log_index > OLD.log_index
        AND {redaction_type} = 'content.redacted' AND {redaction_subject} = {old_subject}
    )
""".strip()
_REFUSAL = "the log is append-only"


def upgrade() -> None:
    create_table(
        "head", "id:integer size:integer recorded_at:text checkpoint:text frontier:bytes rebuilds:integer", key="id"
    )
    create_table(
        "events", "log_index:integer hashes:bytes id:text erased_by?:integer leaf:bytes payload?:bytes", key="log_index"
    )
    create_table("quotas", "bucket:text resets_at:integer used:integer", key="bucket")
    create_table(
        "keys",
        "log_index:integer id:text public_key?:text role?:text name_json?:text operator?:text host?:text "
        "granted_at?:integer revoked_at?:integer revocation_reason?:text distrust_from?:integer",
        key="id log_index",
        by_role="role",
    )
    create_table(
        "manifests",
        "log_index:integer digest:text kind:text metadata_digest:text facts:text",
        key="log_index",
        by_digest="digest",
    )
    create_table(
        "runs",
        "log_index:integer digest:text status:text observed:text starting_level:text gaps:text "
        "unrankable:text cohort?:text implementation?:text workload?:text protocol?:text "
        "environment?:text metric?:text value?:double low?:integer high?:integer native:boolean",
        key="log_index",
        by_digest="digest",
        by_level="starting_level log_index",
        by_value="cohort unrankable value digest low high log_index",
    )
    create_table(
        "history",
        "log_index:integer run:text type:text signer:text level:text contested:boolean retracted:boolean "
        "superseded_by?:text attestations:integer open_reports:integer reruns:integer events:integer",
        key="run log_index",
    )
    create_table(
        "cohorts",
        "log_index:integer id:text workload:text protocol:text environment:text metric:text "
        "comparison_key?:text size:integer native:integer fallen:integer",
        key="id log_index",
        by_key="comparison_key workload",
    )
    create_table(
        "reruns",
        "log_index:integer requested_at:integer request:text run:text runner:text operator:text host:text "
        "tolerance:double expires_at:text completed_at?:integer result?:text status?:text value?:double "
        "verdict?:text cause?:text voided_at?:integer",
        key="requested_at log_index",
        by_result="result",
        by_run="run",
        by_runner="runner requested_at",
    )
    create_table("reports", "log_index:integer run:text", key="log_index", by_run="run log_index")
    create_table("marks", "log_index:integer target:integer mark:text", key="target log_index")
    create_table("acts", "log_index:integer signer:text", key="signer log_index")
    create_table(
        "listings",
        "log_index:integer source:text external_id?:text native_id?:text hardware:text "
        "hardware_words:text words:text card:text",
        key="log_index",
        by_external_id="external_id",
        by_hardware="hardware log_index",
        by_native_id="native_id",
        by_source="source log_index",
    )
    create_table("terms", "log_index:integer term:text", key="term log_index")
    op.create_index("events_by_id", "events", ["id"], unique=True)
    erased = sa.text("erased_by IS NOT NULL")
    op.create_index(
        "events_by_eraser", "events", ["erased_by"], unique=True, sqlite_where=erased, postgresql_where=erased
    )
    for statement in _postgresql_triggers() if op.get_bind().dialect.name == "postgresql" else _sqlite_triggers():
        op.execute(statement)


def _is_erasure(leaf_member: str) -> str:
    return _IS_ERASURE.format(
        **{
            f"{row.lower()}_{member}": leaf_member.format(row, member)
            for row in ("OLD", "redaction")
            for member in ("type", "subject")
        }
    )


def _sqlite_triggers() -> list[str]:
    refuse = f"BEGIN SELECT RAISE(ABORT, '{_REFUSAL}'); END"
    is_erasure = _is_erasure("json_extract(CAST({}.leaf AS TEXT), '$.{}')")
    # INSERT OR REPLACE deletes a row without firing the delete trigger.
    replaces = (
        "EXISTS (SELECT 1 FROM events WHERE log_index = NEW.log_index) OR NEW.erased_by IS NOT NULL "
        "OR EXISTS (SELECT 1 FROM events WHERE id = NEW.id)"
    )
    reuses = "EXISTS (SELECT 1 FROM events WHERE erased_by = NEW.erased_by)"
    return [
        f"CREATE TRIGGER events_no_update BEFORE UPDATE ON events WHEN ({is_erasure}) IS NOT TRUE OR {reuses} {refuse}",
        f"CREATE TRIGGER events_no_delete BEFORE DELETE ON events {refuse}",
        f"CREATE TRIGGER events_no_replace BEFORE INSERT ON events WHEN {replaces} {refuse}",
        f"CREATE TRIGGER head_no_delete BEFORE DELETE ON head {refuse}",
        f"CREATE TRIGGER head_only_grows BEFORE UPDATE ON head WHEN NEW.size < OLD.size {refuse}",
    ]


def _postgresql_triggers() -> list[str]:
    refuse = f"RAISE EXCEPTION '{_REFUSAL}' USING ERRCODE = 'integrity_constraint_violation';"
    is_erasure = _is_erasure("(CAST(convert_from({}.leaf, 'UTF8') AS json) ->> '{}')")
    # pg_temp comes last, or a temporary table named `events` could pose as the log.
    schema = op.get_bind().scalar(sa.text("SELECT quote_ident(current_schema())"))
    function = f"RETURNS trigger LANGUAGE plpgsql SET search_path = {schema}, pg_temp AS"
    return [
        f"CREATE FUNCTION refuse_change() {function} $$ BEGIN {refuse} END $$",
        f"CREATE FUNCTION allow_erasure() {function} $$ BEGIN IF {is_erasure} THEN RETURN NEW; END IF; {refuse} END $$",
        "CREATE TRIGGER events_no_update BEFORE UPDATE ON events FOR EACH ROW EXECUTE FUNCTION allow_erasure()",
        "CREATE TRIGGER events_no_delete BEFORE DELETE OR TRUNCATE ON events EXECUTE FUNCTION refuse_change()",
        "CREATE TRIGGER head_no_delete BEFORE DELETE OR TRUNCATE ON head EXECUTE FUNCTION refuse_change()",
        "CREATE TRIGGER head_only_grows BEFORE UPDATE ON head FOR EACH ROW WHEN (NEW.size < OLD.size) "
        "EXECUTE FUNCTION refuse_change()",
    ]
