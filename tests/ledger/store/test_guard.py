"""The sequencer signs nothing on top of a damaged log."""

import pytest

from ledger.errors import Unavailable


@pytest.mark.parametrize("damage", ["frontier", "edge hash", "lost row", "checkpoint"])
def test_a_damaged_head_or_tail_is_not_built_on(desk, damage):
    run = desk.run()
    desk.drop_triggers()
    {
        "frontier": lambda: desk.flip_bit("head", "frontier", "id = 1"),
        "edge hash": lambda: desk.flip_bit("events", "hashes", "log_index = 3", offset=64),
        "lost row": lambda: desk.sql("DELETE FROM events WHERE log_index = 3"),
        "checkpoint": lambda: desk.sql("UPDATE head SET checkpoint = 'x' || checkpoint"),
    }[damage]()
    before = desk.dump()
    with pytest.raises(Unavailable, match="LOG_UNSAFE"):
        desk.attest(run)
    assert desk.dump() == before
