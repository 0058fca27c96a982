"""An outage, damage and our own mistakes are told apart."""

import pytest
import sqlalchemy as sa

from ledger.errors import LedgerError, Tampering
from ledger.store.sql import Query


@pytest.mark.parametrize("text", ["SELEC 1", "SELECT nothing FROM events", "SELECT * FROM misspelt"])
@pytest.mark.parametrize("raw", [True, False])
def test_a_mistake_in_our_sql_is_no_outage(desk, text, raw):
    with pytest.raises(Exception, match=r"SELEC|nothing|misspelt") as caught, desk.node.database.read() as session:
        session.rows(Query(sa.text(text))) if raw else session.select(sa.text(text))
    assert not isinstance(caught.value, LedgerError)
    assert desk.size == 3


def test_a_lost_table_is_damage_and_names_the_repair(desk):
    run = desk.run()
    desk.sql("DROP TABLE history")
    with pytest.raises(Tampering, match="has lost the table history; `kiledger rebuild`"):
        desk.view(run)
