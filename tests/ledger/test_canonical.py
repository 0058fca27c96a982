"""Canonical JSON, against the reference and the published vectors."""

import json
import struct

import pytest
import rfc8785
from hypothesis import given
from hypothesis import strategies as st

from ledger.canonical import canonical_json
from tests.support.shared import needs_data
from tests.support.vectors import VECTORS, load

SAFE = 2**53 - 1
scalars = (
    st.none() | st.booleans() | st.integers(-SAFE, SAFE) | st.floats(allow_nan=False, allow_infinity=False) | st.text()
)
json_values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=10)


@given(json_values)
def test_the_fast_canonical_form_equals_the_reference(value):
    assert canonical_json(value) == rfc8785.dumps(value)


@needs_data
@pytest.mark.parametrize("name", ["arrays", "french", "structures", "unicode", "values", "weird"])
def test_canonical_json(name):
    assert canonical_json(load(f"jcs/input/{name}.json")) == (VECTORS / f"jcs/output/{name}.json").read_bytes()


@needs_data
def test_canonical_numbers_survive_a_second_pass():
    lines = (VECTORS / "jcs/es6-numbers-10k.txt").read_text().split()
    assert len(lines) == 10_000
    for bits, text in (line.split(",") for line in lines):
        assert canonical_json(struct.unpack(">d", bytes.fromhex(bits.zfill(16)))[0]).decode() == text
        assert canonical_json(json.loads(text)).decode() == text
