"""`audit --url` and `rebuild` against a live server whose database was edited."""

import threading

import httpx
import pytest

from ledger.store.sql import Session
from projections.node import rebuild
from tests.support.commands import kiledger
from tests.support.servers import Server


@pytest.fixture
def live(desk):
    desk.fast, desk.slow = desk.run(100), desk.run(1000)
    desk.rerun(desk.slow, desk.runner())
    desk.attest(desk.slow)
    with Server(desk.home.folder, desk.home.database_url) as server:
        desk.url = server.url
        yield desk


def audit(live, code):
    return kiledger("audit", "--url", live.url, "--log-key", live.log_key, "--json", code=code).json


def test_edited_projections_are_caught_named_and_repaired(live, small_sample):
    honest = audit(live, 0)["stateDigest"]
    for edit, code, table, run in (
        (f"UPDATE history SET level = 'replicated' WHERE run = '{live.fast}'", "LEVEL_DIFFERS", "history", live.fast),
        ("UPDATE history SET level = 'reported' WHERE type = 'rerun.completed'", "LEVEL_DIFFERS", "history", live.slow),
        (f"UPDATE runs SET value = 1 WHERE digest = '{live.slow}'", "RANK_DIFFERS", "runs", live.slow),
        ("UPDATE reruns SET verdict = 'failed' WHERE verdict = 'confirmed'", "RERUNS_DIFFER", "reruns", live.slow),
        (f"UPDATE runs SET gaps = '' WHERE digest = '{live.fast}'", "RUN_DIFFERS", "runs", live.fast),
        ("UPDATE history SET type = 'x' WHERE type = 'attestation.filed'", "HISTORY_DIFFERS", "history", live.slow),
        (f"DELETE FROM runs WHERE digest = '{live.fast}'", "RUN_HIDDEN", "runs", live.fast),
    ):
        live.sql(edit)
        assert any(each["code"] == code and run in each["where"] for each in audit(live, 1)["mismatches"]), edit
        before = live.dump()
        checked = kiledger("rebuild", "--check", *live.flags, "--json", code=1).json
        assert [(each["table"], each["about"]) for each in checked["differences"]] == [(table, run)]
        assert checked["storedStateDigest"] != checked["stateDigest"] == honest
        assert live.dump() == before, "--check writes nothing"
        assert "Repaired 1 row" in kiledger("rebuild", *live.flags).out
    assert audit(live, 0)["stateDigest"] == honest


def test_an_edited_unit_or_record_is_caught(live):
    live.sql("""UPDATE listings SET card = replace(card, '"ns"', '"ms"')""")
    live.sql(f"UPDATE runs SET observed = '1999' WHERE digest = '{max(live.fast, live.slow)}'")
    assert {each["code"] for each in audit(live, 1)["mismatches"]} == {"RUN_DIFFERS", "RANKING_DIFFERS"}


@pytest.mark.parametrize("level", [0, 1], ids=["a leaf hash", "an inner hash that no tile shows"])
def test_one_flipped_bit_in_a_stored_hash(live, level, small_sample):
    live.flip_bit("events", "hashes", "log_index = 5", offset=32 * level)
    found = [(each["code"], each["where"]) for each in audit(live, 1)["mismatches"]]
    assert found == [("STORED_HASH_WRONG", "event 5")] + [("BAD_TILE", f"tile/0/000.p/{live.size}")] * (level == 0)
    before = live.dump()
    for check in (["--check"], []):
        assert "event 5: a tree hash stored with it" in kiledger("rebuild", *check, *live.flags, code=1).err
    assert live.dump() == before


def test_an_audit_passes_while_writes_and_redactions_go_on(live, small_sample):
    stop, runner, start = threading.Event(), live.runner("south", "s"), live.size

    def write():
        for done, value in enumerate(range(50, 400), 1):
            live.redact(live.slow, live.attest(live.slow).event)
            live.rerun(live.run(value), runner, value)
            if stop.wait(0.05 * 1.3**done):  # at a steady rate, each audit would make the next much longer
                return

    writer = threading.Thread(target=write)
    writer.start()
    try:
        sizes = [audit(live, 0)["size"] for _ in range(3)]
    finally:
        stop.set()
        writer.join()
    assert start <= sizes[0] < sizes[2]


def test_readers_never_see_a_half_built_state(live, monkeypatch):
    live.sql(f"UPDATE history SET level = 'replicated' WHERE run = '{live.fast}'")
    seen, insert = [], Session.insert

    def insert_and_look(*arguments, **options):
        for _ in range(2):  # with the table emptied, and again with it filled
            seen.append(httpx.get(f"{live.url}/v1/runs/{live.fast}").json()["evidence"]["level"])
            if len(seen) % 2:
                insert(*arguments, **options)

    monkeypatch.setattr(Session, "insert", insert_and_look)
    rebuild.rebuild(live.node.database, live.log_key)
    assert (seen, live.level(live.fast)) == (["replicated"] * 2, "reported")
