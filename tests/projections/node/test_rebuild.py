"""`rebuild` on a database that was edited."""

import subprocess
import sys

from tests.support.commands import kiledger


def test_rebuild_trusts_no_stored_payload(desk):
    note = desk.attest(desk.run())
    kiledger("rebuild", *desk.flags)
    desk.flip_bit("events", "payload", f"log_index = {note.index}", offset=20)
    assert f"event {note.index}: the payload does not hash" in kiledger("rebuild", *desk.flags, code=1).err


def test_rebuild_restores_dropped_tables_and_removes_invented_rows(desk):
    run = desk.run()
    before = desk.dump()
    kiledger("rebuild", "--check", *desk.flags)
    desk.sql("DROP TABLE terms", "DROP TABLE marks", f"INSERT INTO reports VALUES (1, '{run}')")
    shown = kiledger("rebuild", "--check", *desk.flags, code=1).out
    assert f"reports, event 1, {run}: has no cause in the log" in shown
    kiledger("rebuild", *desk.flags)
    assert desk.dump() | {"head": None} == before | {"head": None}


KILLED_HALFWAY = """
import os, signal
from ledger.store.sql import Session
insert = Session.insert
Session.insert = lambda *arguments: (insert(*arguments), os.kill(os.getpid(), signal.SIGKILL))
from cli.main import main
main()
"""


def test_a_kill_in_the_middle_of_a_rebuild_leaves_the_old_state_whole(desk):
    desk.run()
    desk.sql("UPDATE history SET level = 'verified'", "UPDATE runs SET value = 5")
    before = desk.dump()
    assert subprocess.run([sys.executable, "-c", KILLED_HALFWAY, "rebuild", *desk.flags]).returncode == -9
    assert desk.dump() == before
