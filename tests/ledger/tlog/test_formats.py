"""Checkpoints, leaves, receipts and exports of a tree in memory: the honest one passes, and each lie has its code."""

import json

import pytest
from msgspec.structs import replace

from keys.ed25519 import PrivateKey
from keys.encoding import to_base64
from keys.note import VerifierKey, sign_note
from ledger.errors import LedgerError
from ledger.tlog import merkle
from ledger.tlog.checkpoint import open_checkpoint, open_under_any, require_extends, sign_checkpoint
from ledger.tlog.export import Entry, decode_entry, export_chunks, read_header, require_format
from ledger.tlog.leaf import Leaf, decode_leaf, leaf_bytes
from ledger.tlog.publishing import publish
from ledger.tlog.receipt import Receipt, format_proofs, verify_receipt
from ledger.tlog.tiles import Tile, hash_tile, pack_bundle, tiles_of

KEY, OTHER = PrivateKey(bytes(32)), PrivateKey(b"x" * 32)
LOG_KEY, OTHER_KEY = VerifierKey("log", KEY.public), VerifierKey("log", OTHER.public)
LEAVES = [leaf_bytes(Leaf(f"e{n}", n, "2026-01-01T00:00:00.000Z", b"", "signer", "subject", "type")) for n in range(7)]
HASHES = list(map(merkle.leaf_hash, LEAVES))
TREE = merkle.MemoryTree(HASHES)
ZEROS = to_base64(bytes(32))


def signed(size, root=None, key=KEY):
    return sign_checkpoint(size, root or merkle.root_of(HASHES[:size]), origin="log", key=key)


def code_of(check, *arguments, **options):
    with pytest.raises(LedgerError) as caught:
        check(*arguments, **options)
    return caught.value.code


def test_a_checkpoint_needs_this_logs_key_origin_and_form():
    true = signed(7)
    assert open_checkpoint(true.text, LOG_KEY) == true
    for keys in ([LOG_KEY, OTHER_KEY], [OTHER_KEY, LOG_KEY]):
        assert open_under_any(true.text, keys) == true
    assert code_of(open_under_any, true.text, [OTHER_KEY]) == "WRONG_LOG_KEY"
    assert code_of(open_checkpoint, true.text.replace("\n7\n", "\n8\n"), LOG_KEY) == "BAD_CHECKPOINT"
    for body, code in (
        (f"another\n7\n{ZEROS}\n", "WRONG_LOG_KEY"),
        (f"log\n07\n{ZEROS}\n", "BAD_CHECKPOINT"),
        ("log\n7\nAAAA\n", "BAD_CHECKPOINT"),
    ):
        assert code_of(open_checkpoint, sign_note(body, name="log", key=KEY), LOG_KEY) == code


def test_a_rollback_a_fork_and_a_bad_proof_are_told_apart():
    newest, damaged = signed(7), merkle.MemoryTree([bytes(32), *HASHES[1:]])
    for size in range(8):
        require_extends(signed(size), newest, TREE.read)
    for size in range(1, 8):
        assert code_of(require_extends, signed(size, bytes(32)), newest, TREE.read) == "FORK"
    assert code_of(require_extends, newest, signed(6), TREE.read) == "ROLLBACK"
    assert code_of(require_extends, signed(3), newest, damaged.read) == "BAD_PROOF"


def test_a_proof_outside_the_tree_or_of_the_wrong_shape_is_refused():
    only, pair = HASHES[0], merkle.root_of(HASHES[:2])
    merkle.verify_inclusion(only, [], index=0, size=1, root=only)
    merkle.verify_consistency([], old_size=1, old_root=only, size=1, root=only)
    for check in (
        lambda: merkle.verify_inclusion(only, [], index=1, size=1, root=only),
        lambda: merkle.verify_inclusion(only, [], index=-1, size=1, root=only),
        lambda: merkle.verify_inclusion(only, [only], index=0, size=1, root=only),
        lambda: merkle.verify_inclusion(only[:31], [only[31:] + HASHES[1]], index=0, size=2, root=pair),
        lambda: merkle.verify_consistency([], old_size=0, old_root=only, size=1, root=only),
        lambda: merkle.verify_consistency([], old_size=2, old_root=only, size=1, root=only),
        lambda: merkle.verify_consistency([only], old_size=1, old_root=only, size=1, root=only),
    ):
        with pytest.raises(merkle.ProofError):
            check()


def test_a_leaf_has_one_spelling():
    assert leaf_bytes(decode_leaf(LEAVES[0])) == LEAVES[0]
    for old, new in ((b",", b", "), (b".000Z", b"Z"), (b"-01-01", b"-13-01"), (b"{", b"[")):
        assert code_of(decode_leaf, LEAVES[0].replace(old, new)) == "MALFORMED_LEAF"


def test_a_receipt_proves_one_leaf_at_one_index_under_a_signed_checkpoint():
    newest = signed(7)
    proofs = format_proofs(range(7), 7, TREE.read, newest.text)
    receipt = Receipt("e5", 5, LEAVES[5], proofs[5])
    for known in (None, newest, signed(6)):
        assert verify_receipt(receipt, LOG_KEY, known) == (decode_leaf(LEAVES[5]), newest)
    for change, code in (
        ({"event": "e4"}, "BAD_RECEIPT"),
        ({"index": 4}, "BAD_RECEIPT"),
        ({"leaf": LEAVES[4]}, "BAD_PROOF"),
        ({"proof": newest.text}, "BAD_PROOF"),
        ({"proof": proofs[5].replace(newest.text, signed(7, key=OTHER).text)}, "WRONG_LOG_KEY"),
    ):
        assert code_of(verify_receipt, replace(receipt, **change), LOG_KEY, newest) == code


def test_an_export_reads_back_and_another_format_is_named():
    newest, entries = signed(7), [Entry(leaf, None) for leaf in LEAVES]
    for options, version in (({}, "v1"), ({"rekeyed": True}, "v2")):
        header, *lines = b"".join(export_chunks(newest.text, [entries], **options)).splitlines()
        assert json.loads(header)["format"] == f"kiledger-export/{version}"
        assert read_header(iter([header]), LOG_KEY) == newest
        assert [decode_entry(line, 0) for line in lines] == entries
    assert code_of(decode_entry, lines[0][:-1], 0) == "MALFORMED_ENTRY"
    for header, code in (
        (b'{"format": "kiledger-export/v1"}', "BAD_CHECKPOINT"),
        (b'{"format": "kiledger-export/v9"}', "UPGRADE_REQUIRED"),
        (b'{"format": "other/v1"}', "WRONG_FORMAT"),
        (b"junk", "WRONG_FORMAT"),
    ):
        assert code_of(read_header, iter([header]), LOG_KEY) == code
    assert code_of(require_format, {}, "kiledger-dossier/v1", "") == "WRONG_FORMAT"
    with pytest.raises(LedgerError, match="kiledger verify"):
        read_header(iter([b'{"cover": {}}']), LOG_KEY)


def test_the_leaf_that_completes_a_node_and_the_size_that_completes_a_tile():
    assert [merkle.last_leaf(node) for node in ((0, 5), (1, 0), (2, 1))] == [5, 1, 7]
    for tile, size in ((Tile(None, 0, 3), 3), (Tile(0, 1), 512), (Tile(2, 0, 1), 65536)):
        assert tile.exists_at(size) and not tile.exists_at(size - 1)


def test_publishing_writes_only_the_tiles_that_are_new_or_lost(tmp_path):
    folder, steps = tmp_path / "new" / "folder", []

    def fetch(tile):
        return pack_bundle(LEAVES[: tile.width]) if tile.level is None else hash_tile(tile, TREE.read)

    def published(size):
        return publish(folder, signed(size), LOG_KEY, fetch, lambda *step: steps.append(step))

    assert (published(1), steps) == (2, [(1, 2), (2, 2)])
    assert published(1) == 0
    (folder / "tile/0/000.p/1").unlink()
    assert published(1) == 1
    (folder / "tile/0/000.p/7").write_bytes(b"left over from a log that was never published")
    assert published(7) == 2 and (folder / "tile/0/000.p/7").read_bytes() == b"".join(HASHES)


def test_the_frontier_names_its_nodes():
    frontier = merkle.Frontier()
    for node in HASHES:
        frontier.append(node)
    assert frontier.nodes() == TREE.read([(2, 0), (1, 2), (0, 6)])


def test_a_tree_that_grows_gains_tiles_on_each_level():
    assert set(tiles_of(513, since=256)) == {Tile(None, 1), Tile(None, 2, 1), Tile(0, 1), Tile(0, 2, 1), Tile(1, 0, 2)}
