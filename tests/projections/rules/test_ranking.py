"""The ranking rule, apart from any database."""

import json

from hypothesis import given
from hypothesis import strategies as st

from ledger.events import predicates as p
from projections.rules import ranking
from tests.support import manifests as m
from tests.support.memory_desk import MemoryDesk
from tests.support.ranks import plain_ranks

intervals = st.just((None, None)) | st.tuples(st.integers(0, 8), st.integers(0, 8))


@given(st.lists(st.tuples(st.integers(0, 5), intervals)), st.sampled_from(["strict_exact", "source_native"]))
def test_the_one_pass_ranking_equals_the_plain_rule(runs, profile):
    contenders = sorted((float(value), f"{place:03}", *interval) for place, (value, interval) in enumerate(runs))
    assert list(ranking.ranked(contenders, profile)) == plain_ranks(contenders, profile)


def test_tied_runs_are_shown_by_evidence_then_newest_first_and_a_record_is_strictly_better():
    a, b, c, d, e = runs = [
        ranking.Entrant("a", 5, "2021", "reported"),
        ranking.Entrant("b", 5, "2021", "reported"),
        ranking.Entrant("c", 4, "2023", "reported"),
        ranking.Entrant("d", 9, "2020", "verified"),
        ranking.Entrant("e", 4.5, "2024", "reported"),
    ]
    assert ranking.in_display_order(runs[::-1]) == [d, e, c, a, b]
    assert ranking.records(runs[::-1]) == [d, a, c]


def test_result_lines_rank_only_the_runs_that_stand():
    log = MemoryDesk()
    runs = [log.run(1000, interval=(990, 1010)), log.run(1005, interval=(995, 1015)), log.run(2000)]
    log.retract(log.run(500)), log.send(p.RunSuperseded(by=runs[0], reason="newer"), log.run(600))
    log.run(None, status="timeout"), log.ingest(m.serving_run())
    lines = list(map(json.loads, ranking.result_lines(ranking.replayed_results(log.state))))
    assert [line["rank"] for line in lines] == [1, 1, 2, None, None, None, None]
    assert [line["value"] for line in lines] == [1000, 1005, 2000, 500, 600, None, None]
    assert (lines[0]["cohortSize"], lines[-1]["cohortSize"]) == (3, None)


def test_overlapping_intervals_do_not_tie_in_a_cohort_from_a_leaderboard():
    log = MemoryDesk()
    for value in (1000, 1005):
        native = {"source": "board", "benchmark": "b", "externalId": str(value)}
        log.run(value, interval=(990, 1010), sourceNative=native)
    assert sorted(ranking.all_ranks(ranking.replayed_results(log.state)).values()) == [1, 2]
