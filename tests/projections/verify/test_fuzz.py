"""A damaged dossier is refused, or still says the same."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from ledger.errors import LedgerError
from ledger.strict_json import parse_json
from projections.verify.dossier import verify_dossier
from projections.verify.dossier_format import parse_dossier
from tests.support.commands import kiledger
from tests.support.fuzzing import altered


def test_dossiers(sqlite_desk, tmp_path):
    desk, run = sqlite_desk, sqlite_desk.run()
    desk.rerun(run, desk.runner()), desk.report(run), desk.attest(run, desk.admin)
    kiledger("dossier", run, "-o", tmp_path / "dossier.json", *desk.flags)
    honest = json.loads((tmp_path / "dossier.json").read_bytes())
    truth = verify_dossier(parse_dossier(honest), desk.log_key)
    assert (truth.run, truth.level, truth.events) == (run, "verified", desk.size)
    codes = set()

    @settings(max_examples=150)
    @given(st.data())
    def check(data):
        text = json.dumps(altered(data, honest)).encode()
        try:
            assert verify_dossier(parse_dossier(parse_json(text, "dossier")), desk.log_key) == truth
        except LedgerError as error:
            codes.add(error.code)

    check()
    assert {"MALFORMED_DOSSIER", "BAD_PROOF"} <= codes, "some damage gets past the parser, to the checks behind it"
