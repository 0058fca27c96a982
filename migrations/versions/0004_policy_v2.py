"""The tables of policy v2, and a trigger that keeps release 1.0 from appending once a ledger is upgraded."""

import sqlalchemy as sa
from alembic import op

from ledger.store.migration_steps import INTEGER, create_table, grant_as_on

revision = "0004"
down_revision = "0003"

_UNCOUNTED = "NEW.size > OLD.size AND NEW.commits = OLD.commits"
_IS_UPGRADED = "EXISTS (SELECT 1 FROM charters)"
_REFUSAL = "this ledger is under a later policy; upgrade kiledger"


def upgrade() -> None:
    create_table("charters", "log_index:integer policy:text log_key:text quorum:integer", key="log_index")
    create_table("corrections", "log_index:integer digest:text metadata_digest:text", key="digest log_index")
    create_table("vouches", "log_index:integer id:text name_json:text url?:text", key="id log_index")
    create_table("approvals", "log_index:integer act:text admin:text expires_at:text", key="act log_index")
    grant_as_on("events", "charters", "corrections", "vouches", "approvals")
    op.add_column("head", sa.Column("commits", INTEGER, nullable=False, server_default="0"))
    trigger = "CREATE TRIGGER head_needs_upgrade BEFORE UPDATE ON head"
    if op.get_bind().dialect.name == "postgresql":
        schema = op.get_bind().scalar(sa.text("SELECT quote_ident(current_schema())"))
        op.execute(
            f"CREATE FUNCTION refuse_release_1_0() RETURNS trigger LANGUAGE plpgsql "
            f"SET search_path = {schema}, pg_temp AS $$ BEGIN "
            f"IF {_IS_UPGRADED} THEN RAISE EXCEPTION '{_REFUSAL}'; END IF; RETURN NEW; END $$"
        )
        op.execute(f"{trigger} FOR EACH ROW WHEN ({_UNCOUNTED}) EXECUTE FUNCTION refuse_release_1_0()")
    else:
        op.execute(f"{trigger} WHEN {_UNCOUNTED} AND {_IS_UPGRADED} BEGIN SELECT RAISE(ABORT, '{_REFUSAL}'); END")
