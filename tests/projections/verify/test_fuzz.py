"""A damaged dossier is refused, or still says the same."""

import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ledger.errors import LedgerError
from projections.verify.dossier import parse_dossier, verify_dossier
from tests.support.forgery import Forgery
from tests.support.fuzzing import altered


@pytest.fixture(scope="module")
def busy(served):
    served.subject, served.key = served.run(), served.runner()
    served.rerun(served.subject, served.key), served.report(served.subject)
    served.note = served.attest(served.subject, served.admin)
    return served


def test_dossiers(busy):
    honest = json.loads(Forgery(busy).dossier(busy.subject, range(busy.note.index + 1)))

    @settings(max_examples=150)
    @given(st.data())
    def check(data):
        with suppress(LedgerError):
            assert verify_dossier(parse_dossier(altered(data, honest)), busy.log_key).level == "verified"

    check()
