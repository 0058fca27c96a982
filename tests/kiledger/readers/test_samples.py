"""Real manifests and pages."""

import pytest

from kiledger.readers.reader import read_manifests
from ledger.errors import LedgerError
from ledger.files.source import InputFile
from tests.support import manifests as m
from tests.support.shared import DATA, EXAMPLES, PAGES, needs_data, page


@needs_data
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("ambiguous-duration", "latencyNs.median"),
        ("bad-digest", "operationSpecDigest"),
        ("duplicate-key", "line 8: repeats the key 'name'"),
        ("unknown-field", "spec.popularity"),
    ],
)
def test_the_invalid_samples_are_refused(name, message):
    with pytest.raises(LedgerError, match=f"{name}.yaml: .*{message}"):
        read_manifests(InputFile(DATA / "manifests" / "invalid" / f"{name}.yaml"))


@pytest.mark.parametrize("name", PAGES)
def test_the_shipped_examples_are_the_real_runs(name):
    assert read_manifests(InputFile(EXAMPLES / f"{name}.json"))[0].manifest.digest == PAGES[name]


@needs_data
def test_a_page_gives_its_source():
    run = read_manifests(InputFile(page("sol-7003")))[0]
    assert (run.source.slug, run.source.external_id, run.source.upstream_id) == (
        "sol-execbench",
        "submission/7003",
        "01a0352a",
    )
    assert run.source.snapshot_digest == m.sha256_name(page("sol-7003").read_bytes())
