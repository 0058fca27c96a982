"""A damaged note, key or proof is refused, or still says the same."""

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keys.errors import FormatError, SignatureError
from keys.note import VerifierKey, open_note
from ledger.errors import LedgerError
from ledger.tlog.receipt import verify_receipt
from tests.support.fuzzing import spliced


@pytest.mark.parametrize("kind", ["note", "key", "proof"])
def test_notes_and_proofs_never_verify_as_something_else(sqlite_desk, kind):
    receipt, log_key = sqlite_desk.attest(sqlite_desk.run()), sqlite_desk.log_key
    leaf, checkpoint = verify_receipt(receipt, log_key)

    def proved(proof):
        found, under = verify_receipt(msgspec.structs.replace(receipt, proof=proof), log_key)
        return found, under.root

    signed_text = checkpoint.text.rpartition("\n\n")[0] + "\n"
    honest, read, meaning, errors = {
        "note": (checkpoint.text, lambda text: open_note(text, log_key), signed_text, (FormatError, SignatureError)),
        "key": (str(log_key), VerifierKey.parse, log_key, FormatError),
        "proof": (receipt.proof, proved, (leaf, checkpoint.root), LedgerError),
    }[kind]
    assert read(honest) == meaning
    refused = set()

    @settings(max_examples=200)
    @given(st.data())
    def check(data):
        damaged = spliced(data, honest.encode()).decode(errors="surrogateescape")
        try:
            assert read(damaged) == meaning
        except errors:
            refused.add(damaged)

    check()
    assert len(refused) > 50
