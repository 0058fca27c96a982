"""Steps that the scripts in `migrations/` share. Released scripts rely on them, so add steps but change none."""

from typing import Any, Final

import sqlalchemy as sa
from alembic import op

INTEGER: Final = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
TEXT: Final = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
_TYPES: Final[dict[str, Any]] = {
    "integer": INTEGER,
    "text": TEXT,
    "bytes": sa.LargeBinary(),
    "boolean": sa.Boolean(),
    "double": sa.Double(),
}
_GRANTS: Final = sa.text(
    "SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END, privilege_type "
    "FROM pg_class, aclexplode(relacl) WHERE oid = CAST(:model AS regclass) AND grantee <> relowner"
)


def create_table(table: str, columns: str, *, key: str, **indexes: str) -> None:
    """`columns` lists `name:type`; a `?` after the name allows null."""
    defined = [
        sa.Column(name.rstrip("?"), _TYPES[kind], nullable=name.endswith("?"), autoincrement=False)
        for name, kind in (column.split(":") for column in columns.split())
    ]
    numbered = key == "log_index" or table == "head"
    op.create_table(table, *defined, sa.PrimaryKeyConstraint(*key.split()), sqlite_with_rowid=numbered)
    for name, indexed in indexes.items():
        op.create_index(f"{table}_{name}", table, indexed.split())


def grant_as_on(model: str, *tables: str) -> None:
    """Copy the PostgreSQL privileges of the table `model` to new tables, so that a service's role keeps working."""
    if op.get_bind().dialect.name == "postgresql":
        for role, privilege in op.get_bind().execute(_GRANTS, {"model": model}).all():
            op.execute(f"GRANT {privilege} ON {', '.join(tables)} TO {role}")
