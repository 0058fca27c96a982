"""A node signs nothing on top of a damaged or outdated database, and nothing that it could not remember."""

import shutil
from contextlib import contextmanager
from datetime import timedelta

import pytest

from keys.dsse import Envelope
from keys.ed25519 import PrivateKey
from keys.note import VerifierKey
from ledger.errors import Tampering, Unavailable
from ledger.events import predicates as p
from ledger.events.statement import open_envelope
from ledger.limits import PERMANENT_PAYLOAD_BYTES
from ledger.store.guard import ForkGuard, LogKeys, save_checkpoint, saved_checkpoints
from ledger.store.log import WitnessedHead, keep_witnessed
from ledger.store.quotas import RateLimits
from ledger.times import SHELF_LIFE
from ledger.tlog.checkpoint import sign_checkpoint
from ledger.tlog.receipt import verify_receipt
from projections.node import sealing
from projections.queries import seals
from tests.support.desk import ORIGIN, Desk, encoded, fork_of

OLD, NEW = PrivateKey(b"o" * 32), PrivateKey(b"n" * 32)
OLD_KEY, NEW_KEY = VerifierKey(ORIGIN, OLD.public), VerifierKey(ORIGIN, NEW.public)


def signed(size, key=OLD, root=bytes(32)):
    return sign_checkpoint(size, root, origin=ORIGIN, key=key)


def guard_of(desk, file=None):
    """The guard of one more process of the desk's node."""
    return ForkGuard(desk.node.database, desk.node.log_keys, file)


def head_of(desk):
    return desk.read(lambda reader: desk.node.log_keys.open(reader.log.head().checkpoint, "head"))


def shown(guard, desk):
    return desk.read(lambda reader: guard.head_for_reader(reader.log))


def signs(guard):
    with guard.permit(write=False) as permit:
        return permit.checkpoint


def refuses(guard, complaint):
    with pytest.raises(Unavailable, match=complaint):
        signs(guard)


@pytest.fixture
def file(tmp_path):
    (tmp_path / "node").mkdir()
    return tmp_path / "node" / "checkpoint"


@pytest.mark.parametrize("damage", ["frontier", "edge hash", "lost row", "checkpoint", "size"])
def test_a_damaged_head_or_tail_is_not_built_on(desk, damage):
    run = desk.run()
    desk.drop_triggers()
    {
        "frontier": lambda: desk.flip_bit("head", "frontier", "id = 1"),
        "edge hash": lambda: desk.flip_bit("events", "hashes", "log_index = 3", offset=64),
        "lost row": lambda: desk.sql("DELETE FROM events WHERE log_index = 3"),
        "checkpoint": lambda: desk.sql("UPDATE head SET checkpoint = 'x' || checkpoint"),
        "size": lambda: desk.sql("UPDATE head SET size = 8"),
    }[damage]()
    before = desk.dump()
    with pytest.raises(Unavailable, match="LOG_UNSAFE"):
        desk.attest(run)
    assert desk.dump() == before


def test_a_past_size_is_not_sealed_from_a_damaged_hash(sqlite_desk):
    desk = sqlite_desk
    desk.run()
    assert sealing.seal(desk.node, 1).size == 1
    desk.flip_bit("events", "hashes", "log_index = 1", offset=32)  # the root at size 2, which the head does not use
    with pytest.raises(Tampering, match="BAD_PROOF"):
        sealing.seal(desk.node, 2)
    assert desk.read(seals.seals_at, [2]) == []


def test_a_witnessed_checkpoint_is_vouched_for_only_if_the_head_extends_it(sqlite_desk):
    desk, true = sqlite_desk, head_of(sqlite_desk)
    desk.run()

    def vouched_for(checkpoint):
        with desk.node.database.write() as session:
            keep_witnessed(session, WitnessedHead(checkpoint.size, 1, checkpoint.text))
        with desk.node.guard.permit(write=False) as permit:
            return permit.under_witnessed(desk.log_key, covering=1).checkpoint

    assert vouched_for(true) == true
    with pytest.raises(Tampering, match="FORK"):
        vouched_for(signed(true.size, desk.node.signing_key))


def test_a_new_log_key_signs_nothing_from_before_it_came_in(sqlite_desk, tmp_path):
    desk = sqlite_desk
    desk.upgrade()
    with fork_of(desk, tmp_path / "snapshot") as snapshot:
        guard = ForkGuard(snapshot.node.database, desk.node.log_keys, None)
        assert signs(guard).size == desk.size
        desk.rekey()
        refuses(guard, "OVERLOADED")


def test_a_new_log_key_signs_only_the_event_that_names_it(sqlite_desk):
    desk = sqlite_desk
    desk.upgrade()
    naming = desk.sign(p.LedgerRekeyed(log_key=str(NEW_KEY), reason="retired"), desk.admin.id)
    unrelated, before = desk.sign(p.QuorumSet(admins=1), desk.admin.id), desk.dump()
    naming, unrelated = (open_envelope(encoded(each), ORIGIN) for each in (naming, unrelated))
    assert desk.node.sequencer.rekey(naming, OLD).code == "INVALID_KEY"
    assert desk.node.sequencer.rekey(unrelated, NEW).code == "INVALID_KEY"
    assert desk.dump() == before
    assert desk.node.sequencer.rekey(naming, NEW).new
    assert desk.node.log_key == NEW_KEY


def test_a_node_refuses_a_database_that_lacks_what_it_showed_a_reader(sqlite_desk):
    desk, other = sqlite_desk, guard_of(sqlite_desk)
    assert shown(other, desk).size == 3
    head = desk.read(lambda reader: reader.log.head())
    desk.run()
    assert shown(other, desk).size == 4
    desk.drop_triggers()
    desk.sql(f"UPDATE head SET size = 3, checkpoint = '{head.checkpoint}', frontier = x'{head.frontier.hex()}'")
    assert shown(other, desk).checkpoint == head.checkpoint, "a reader still sees the outdated head"
    refuses(other, "ROLLBACK")
    refuses(desk.node.guard, "ROLLBACK")


def test_a_checkpoint_that_another_process_saved_is_checked_against_the_database(sqlite_desk, file):
    desk, running = sqlite_desk, guard_of(sqlite_desk, file)
    true = signs(running)
    running.sync()
    assert file.read_text() == true.text
    for size, fault in ((2, "FORK"), (3, "FORK"), (4, "ROLLBACK")):
        file.write_text(signed(size, desk.node.signing_key).text)
        refuses(guard_of(desk, file), fault)
        with pytest.raises(Unavailable, match=fault):
            running.sync()
        assert file.read_text() == signed(size, desk.node.signing_key).text


def test_two_processes_leave_one_file_with_the_newest_checkpoint(sqlite_desk, file):
    desk, first, second = sqlite_desk, guard_of(sqlite_desk, file), guard_of(sqlite_desk, file)
    assert shown(first, desk).size == 3
    first.close()
    desk.run()
    assert shown(second, desk).size == 4
    second.close()
    assert {path: path.read_text() for path in file.parent.iterdir()} == {file: head_of(desk).text}


def test_a_node_that_cannot_save_its_checkpoint_signs_nothing(sqlite_desk, file, monkeypatch):
    guard, database = guard_of(sqlite_desk, file), sqlite_desk.node.database
    snapshot = database.snapshot

    @contextmanager
    def after_the_folder_is_lost():
        shutil.rmtree(file.parent)
        with snapshot() as session:
            yield session

    with monkeypatch.context() as patch:
        patch.setattr(database, "snapshot", after_the_folder_is_lost)
        refuses(guard, "CANNOT_REMEMBER")
    refuses(guard, "CANNOT_REMEMBER")
    file.parent.mkdir()
    assert signs(guard).text == file.read_text()


def test_a_node_signs_nothing_while_its_witnesses_object_or_if_it_is_read_only(sqlite_desk):
    guard = guard_of(sqlite_desk)
    assert signs(guard).size == 3
    guard.objection = "they hold a longer log"
    refuses(guard, "they hold a longer log.*LOG_UNSAFE")
    refuses(ForkGuard(sqlite_desk.node.database, LogKeys(lambda: {sqlite_desk.log_key: 1}, None), None), "READ_ONLY")


def test_a_repeat_gets_its_first_place_and_a_refusal_spares_its_neighbours(sqlite_desk):
    desk = sqlite_desk
    run = desk.run()
    first, second = (desk.sign(p.RunRetracted(reason="mistake"), run) for _ in range(2))
    third = desk.sign(p.RunReinstated(reason="sound"), run)
    new, repeat, refused, last = desk.append(first, first, second, third)
    assert (new.new, repeat.new, refused.code, last.new) == (True, False, "ALREADY_RETRACTED", True)
    assert (new.receipt.index, repeat.receipt, last.receipt.index) == (4, new.receipt, 5)
    before = desk.dump()
    assert desk.submit(first) == new.receipt and desk.dump() == before


def test_a_redaction_erases_the_text_from_the_database_files(sqlite_desk):
    desk = sqlite_desk
    run = desk.run()
    desk.node.sequencer.scrub()
    note = desk.attest(run, body="a private address")

    def is_on_disk():
        return any(b"a private address" in path.read_bytes() for path in desk.home.folder.iterdir() if path.is_file())

    assert is_on_disk()
    desk.redact(run, note.event)
    assert desk.entries()[note.index].payload is None and not is_on_disk()


def test_the_checkpoint_file_is_replaced_only_by_one_that_is_known_to_extend_it(file):
    keys, (first, second, third) = LogKeys(lambda: {OLD_KEY: 1}, None), map(signed, (1, 2, 3))

    def after_saving(newest, *extended):
        save_checkpoint(file, newest, saved_checkpoints(file, keys.open), [each.text for each in extended])
        return {path.name: each for path, each in saved_checkpoints(file, keys.open).items()}

    assert after_saving(first) == {"checkpoint": first}
    both = {"checkpoint": first, "checkpoint.2-0000000000000000": second}
    assert after_saving(second) == after_saving(second, second) == both
    assert after_saving(third, first) == both | {"checkpoint": third}
    assert after_saving(third, second, third) == {"checkpoint": third}
    save_checkpoint(file, second, {file: third}, [])
    file.unlink()
    assert list(saved_checkpoints(file, keys.open).values()) == [second]


def test_each_log_key_signs_its_own_sizes_and_an_old_one_never_comes_back():
    stored, private = {OLD_KEY: 1}, {OLD_KEY: OLD}
    keys = LogKeys(lambda: dict(stored), private.get)
    assert keys.private() is OLD and keys.open(signed(0).text, "here").size == 0
    stored[NEW_KEY] = 5
    assert [keys.open(each.text, "here").size for each in (signed(5, NEW), signed(4))] == [5, 4]
    for wrong in (signed(5), signed(4, NEW)):
        with pytest.raises(Tampering, match="WRONG_LOG_KEY"):
            keys.open(wrong.text, "here")
    with pytest.raises(Unavailable, match="LOG_KEY_CHANGED"):
        keys.private()
    private[NEW_KEY] = NEW
    del stored[NEW_KEY]
    keys.reload()
    assert (keys.newest, keys.private()) == (NEW_KEY, NEW)


def test_a_saved_checkpoint_binds_a_node_from_its_start_and_a_lost_one_is_saved_again(sqlite_desk, file):
    desk, guard = sqlite_desk, guard_of(sqlite_desk, file)
    true = signs(guard)
    file.unlink()
    guard.sync()
    assert file.read_text() == true.text
    file.write_text(signed(9, desk.node.signing_key).text)
    with pytest.raises(Unavailable, match="ROLLBACK"):
        desk.read(lambda reader: guard_of(desk, file).checked_head(reader.log))


def test_a_failed_save_is_made_good_only_by_a_new_write(sqlite_desk, file):
    guard = guard_of(sqlite_desk, file)
    signs(guard)
    first = file.stat().st_ino
    guard.sync()
    assert file.stat().st_ino == first, "an unchanged checkpoint is not written again"
    moved = file.parent.rename(file.parent.with_name("away"))
    with pytest.raises(Unavailable, match="CANNOT_REMEMBER"):
        guard.sync()
    moved.rename(file.parent)
    with file.open():  # so that the new file cannot get the same inode
        guard.require_recent_save()
        assert file.stat().st_ino != first


def test_a_frontier_and_stored_hashes_that_agree_must_also_give_the_signed_root(sqlite_desk):
    desk = sqlite_desk
    desk.flip_bit("head", "frontier", "id = 1", offset=32), desk.flip_bit("events", "hashes", "log_index = 2")
    refuses(guard_of(desk), "BAD_FRONTIER")


def test_each_receipt_of_a_batch_verifies_and_has_the_time_of_its_commit(sqlite_desk):
    desk, before = sqlite_desk, sqlite_desk.read(lambda reader: reader.log.head()).recorded_at
    desk.skew = timedelta(minutes=1)
    batch = [desk.sign(p.KeyRevoked(reason="compromised"), PrivateKey.generate().id) for _ in range(6)]
    leaves = [verify_receipt(each.receipt, desk.log_key)[0] for each in desk.append(*batch)]
    assert [leaf.index for leaf in leaves] == [3, 4, 5, 6, 7, 8] and leaves[0].recorded_at > before


def test_a_clock_far_ahead_of_the_signers_records_nothing(sqlite_desk):
    desk = sqlite_desk
    event, before = desk.sign(p.KeyRevoked(reason="compromised"), NEW.id), desk.dump()
    desk.skew = SHELF_LIFE * 2
    with pytest.raises(Unavailable, match="CLOCK_LEAP"):
        desk.append(event)
    assert desk.dump() == before


def test_a_strangers_events_are_limited_in_size_and_in_number(tmp_path):
    with Desk(tmp_path / "data", rates=RateLimits(per_key_per_day=1, per_address_per_minute=1)) as desk:
        run, plain = desk.run(), desk.sign(p.KeyRevoked(reason="compromised"), NEW.id, NEW)
        with desk.refuses("PAYLOAD_TOO_LARGE"):
            desk.submit(Envelope.sign(plain.payload_type, plain.payload.ljust(PERMANENT_PAYLOAD_BYTES + 1), NEW))

        def outcome(key, address):
            (sent,) = desk.append(desk.sign(p.AttestationFiled(kind="reproduced", body="b"), run, key), address=address)
            return getattr(sent, "code", "ok")

        senders = (OLD, None), (OLD, "a"), (OLD, "b"), (NEW, "a"), (desk.admin, "a"), (OLD, None)
        assert [outcome(*each) for each in senders] == ["ok", "ok", "RATE_LIMITED", "RATE_LIMITED", "ok", "ok"]
        desk.skew = timedelta(days=2)
        desk.attest(run)
        assert desk.dump()["quotas"] == []


def test_a_scrub_that_a_reader_or_a_crash_put_off_is_done_later(sqlite_desk, monkeypatch):
    answers = [False, True, "not needed"]
    monkeypatch.setattr(sqlite_desk.node.database, "scrub", lambda: answers.pop(0))
    for _ in range(3):
        sqlite_desk.node.sequencer.scrub()
    assert answers == ["not needed"]


def test_an_append_holds_the_write_lock_before_it_reads_the_head(sqlite_desk, monkeypatch):
    monkeypatch.setattr(sqlite_desk.node.database, "snapshot", lambda: pytest.fail("an append used a snapshot"))
    assert sqlite_desk.revoke(NEW).index == 3


def test_a_checkpoint_that_is_saved_during_a_check_still_awaits_its_own(sqlite_desk, file, monkeypatch):
    desk, guard = sqlite_desk, guard_of(sqlite_desk, file)

    def check_while_another_process_saves(reader):
        head = reader.log.head()

        def read_head(**_):
            file.write_text(signed(9, desk.node.signing_key).text)
            guard.require_recent_save()
            return head

        monkeypatch.setattr(reader.log, "head", read_head)
        return guard.checked_head(reader.log)[0].size

    assert desk.read(check_while_another_process_saves) == 3
    with pytest.raises(Unavailable, match="ROLLBACK"):
        desk.read(lambda reader: guard.checked_head(reader.log))
