"""Measurements as people type them."""

import pytest
from cryptography.hazmat.primitives.asymmetric import ed25519
from hypothesis import given
from hypothesis import strategies as st

from ledger.durations import parse_duration_ns, parse_typed_duration_ns
from ledger.errors import Invalid
from tests.support import manifests as m
from tests.support.saved_files import private_text, signed

SPELLINGS = {
    198_000: [".198 ms", "198 usec", "1.98e-4 s", "0,198 ms", "1,98E−4 S", " 198\xa0µs ", "198.μs", "198 Microseconds"],
    197_654: ["197.6543 us", "197,6543 us", "197653.5 ns"],
    1_198_500: ["1,198.5 us", "1,198,500 ns", "1198,500 us", "1.1985 msecs"],
    198_200: ["198 200 ns", "198\u202f200\xa0ns", "198.200 us"],
    1_234_500: ["1.234,5 us", "1 234,5 us", "1 234.500 us", "1.234.500 ns", "1 234 500ns", "1.234,500 us"],
    3: ["2.5ns"],
}


@pytest.mark.parametrize(("text", "expected"), [(text, ns) for ns, texts in SPELLINGS.items() for text in texts])
def test_a_spelling_with_one_meaning_is_read(text, expected):
    assert parse_typed_duration_ns(text, "") == expected


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("1,198 us", "the comma in 1,198 could mark decimals or thousands; write 1.198 or 1198"),
        ("197,707 ns", "the comma"),
        *((text, "not a number") for text in ("198 20 ns", "1980 200 ns", "1 234,567.8 us", "1.23,5 us", "1.234.5 us")),
        ("1,19,8 us", "no comma"),
        (". ms", "not a number"),
        *((text, "a unit") for text in ("198", "1e3", "-198 us", "198 200", "198 ± 2 us", "3 m", "nan s", "")),
        ("0.4 ns", "less than a nanosecond"),
        ("1e999 s", "more than 2^53"),
        ("1" * 5000 + " s", "too many digits"),
    ],
    ids=lambda text: text[:20],
)
def test_any_other_is_refused_with_its_cause(text, reason):
    with pytest.raises(Invalid) as refused:
        parse_typed_duration_ns(text, "")
    assert reason in refused.value.why


@given(st.integers(1, 10**12), st.sampled_from(["us", "µs", "ms", "s"]))
def test_what_a_manifest_may_say_means_the_same_when_typed(thousandths, unit):
    text = f"{thousandths // 1000 % 10**6 + 1}.{thousandths % 1000:03} {unit}"
    assert parse_typed_duration_ns(text, "") == parse_duration_ns(text, "")


@pytest.mark.parametrize("text", [".198 ms", "198 usec", "1.98e-4 s", "197.6543 us", "0,198 ms"])
def test_a_manifest_stays_exact(text):
    with pytest.raises(Invalid):
        m.run(text)


def test_attest_signs_the_typed_value(tmp_path):
    note, key = ("--kind", "reproduced", "--body", "b"), private_text(ed25519.Ed25519PrivateKey.generate())
    assert signed(tmp_path, [m.run()], *note, "--observed", "0,198 ms", key=key)["observedNs"] == 198_000
    assert "comma" in signed(tmp_path, [m.run()], *note, "--observed", "1,198 us", key=key, code=2)
