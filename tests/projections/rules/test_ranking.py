"""The ranking rule, apart from any database."""

from hypothesis import given
from hypothesis import strategies as st

from projections.rules import ranking
from tests.support.ranks import plain_ranks

intervals = st.just((None, None)) | st.tuples(st.integers(0, 8), st.integers(0, 8))


@given(st.lists(st.tuples(st.integers(0, 5), intervals)), st.sampled_from(["strict_exact", "source_native"]))
def test_the_one_pass_ranking_equals_the_plain_rule(runs, profile):
    contenders = sorted((float(value), f"{place:03}", *interval) for place, (value, interval) in enumerate(runs))
    assert list(ranking.ranked(contenders, profile)) == plain_ranks(contenders, profile)
