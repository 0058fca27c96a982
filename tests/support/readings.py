"""Reading harness files as the commands do, with no ledger."""

import json

import pytest

from kiledger.harness.formats import read_result
from kiledger.harness.reading import Choice, Original
from kiledger.harness.results import measured_figure
from ledger.errors import LedgerError
from tests.support import manifests as m


def original(*manifests):
    return Original.among({each.digest: each for each in (*manifests, m.ENVIRONMENT)}, manifests[0].digest)


def read(content, run, **choice):
    return read_result(content if isinstance(content, str) else json.dumps(content), "out", run, Choice(**choice))


def measured(content, run, **choice):
    return measured_figure(read(content, run, **choice), run.spec)[1]


def refusal(content, run, **choice):
    with pytest.raises(LedgerError) as caught:
        read(content, run, **choice)
    assert caught.value.where.startswith("out")
    return caught.value
