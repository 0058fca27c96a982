"""An index that finds a run's siblings: the same implementation and workload under other protocols."""

from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_index("runs_by_implementation", "runs", ["implementation", "workload", "protocol"])
