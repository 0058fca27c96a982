"""Whatever they are fed, the readers answer or raise a located error."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kiledger.readers.reader import read_manifests
from ledger.errors import LedgerError
from ledger.files.source import InputFile
from tests.support.fuzzing import altered, spliced
from tests.support.shared import EXAMPLES

BUNDLE = (EXAMPLES / "sol-7003.json").read_text()
PAGE = f"Run 01a0352a\n\nIdentity\n\nsha256:afae1abe24862f0e…\n\nCanonical manifest\n\n{BUNDLE}\nPublished 2026-08-24"
YAML = """# note
apiVersion: kernelindex.dev/v1alpha1
kind: SoftwareProject
metadata: &m {name: a}
spec:
  <<: *m
  packages:
    - {ecosystem: x, name: '1'}
"""


@settings(max_examples=500)
@given(
    st.data(),
    st.sampled_from(
        [
            BUNDLE,
            PAGE,
            YAML,
            json.dumps({"table": "benchmark_runs", "row": {"id": "1", "manifest": json.loads(BUNDLE)}}),
        ]
    ),
)
@pytest.mark.slow
def test_pages_and_manifest_files(data, text):
    assert read_manifests(InputFile("sample", content=text.encode()))
    structural = text.startswith("{") and data.draw(st.booleans())
    content = json.dumps(altered(data, json.loads(text))).encode() if structural else spliced(data, text.encode())
    try:
        read_manifests(InputFile("sample", content=content))
    except LedgerError as error:
        assert error.where.startswith("sample")
