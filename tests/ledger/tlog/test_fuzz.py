"""A damaged note, key or proof is refused, or still says the same."""

from contextlib import suppress

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keys.errors import FormatError, SignatureError
from keys.note import VerifierKey, open_note
from ledger.errors import LedgerError
from ledger.tlog.receipt import verify_receipt
from tests.support.fuzzing import spliced


@pytest.fixture(scope="module")
def busy(served):
    served.subject, served.key = served.run(), served.runner()
    served.rerun(served.subject, served.key), served.report(served.subject)
    served.note = served.attest(served.subject, served.admin)
    return served


@settings(max_examples=200)
@given(st.data())
def test_notes_and_proofs_never_verify_as_something_else(busy, data):
    leaf, checkpoint = verify_receipt(busy.note, busy.log_key)

    def mangled(text):
        return spliced(data, text.encode()).decode(errors="surrogateescape")

    with suppress(FormatError, SignatureError):
        assert open_note(mangled(checkpoint.text), busy.log_key) == open_note(checkpoint.text, busy.log_key)
    with suppress(FormatError):
        assert VerifierKey.parse(mangled(str(busy.log_key))) == busy.log_key
    with suppress(LedgerError):
        found, under = verify_receipt(msgspec.structs.replace(busy.note, proof=mangled(busy.note.proof)), busy.log_key)
        assert (found, under.root) == (leaf, checkpoint.root)
