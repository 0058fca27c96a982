import random

import pytest

from ledger.canonical import digest_of
from ledger.errors import NotFound
from ledger.events import predicates as p
from projections.queries import cohorts
from projections.queries.reader import RankCache
from projections.queries.runs import run_views
from tests.support import manifests as m
from tests.support.ranks import plain_ranks

NATIVE = {"source": "board"}


def ranks(desk, runs):
    return [desk.view(run).rank for run in runs]


def test_lower_is_better_and_ranks_are_dense(desk):
    assert ranks(desk, [desk.run(value) for value in (30, 10, 10, 20)]) == [3, 1, 1, 2]


def test_intervals_tie_only_with_every_member_and_only_without_source_native(desk):
    runs = [
        desk.run(value, interval=interval)
        for value, interval in ((10, (8, 12)), (13, (12, 15)), (16, (14, 18)), (17, None))
    ]
    assert (ranks(desk, runs), desk.view(runs[0]).cohort.profile) == ([1, 1, 2, 3], "strict_exact")
    desk.run(None, status="timeout", sourceNative=NATIVE)
    native = desk.run(99, sourceNative=NATIVE)
    assert (ranks(desk, runs), desk.view(runs[0]).cohort.profile) == ([1, 2, 3, 4], "source_native")
    desk.retract(native)
    assert ranks(desk, runs) == [1, 1, 2, 3], "only eligible runs decide the profile"


def test_within_a_rank_evidence_comes_first_then_newness_then_digest(desk):
    old = desk.run(observedAt="2026-01-01T00:00Z")
    same = sorted(desk.run(observedAt=time) for time in ("2026-01-01T00:00:01Z", "2026-01-01T00:00:01.000Z"))
    new = desk.run(observedAt="2026-01-01T00:00:01.5Z")
    assert [digest for digest, _ in desk.ranking(old)] == [new, *same, old]
    desk.rerun(old, desk.runner())
    assert desk.ranking(old) == [(digest, 1) for digest in (old, new, *same)]


def test_each_reason_for_having_no_rank(desk):
    best, retracted, superseded = desk.run(5), desk.run(1), desk.run(2)
    desk.retract(retracted)
    desk.send(p.RunSuperseded(by=best, reason="newer"), superseded)
    for run, reasons in {
        retracted: ["RETRACTED"],
        superseded: ["SUPERSEDED"],
        desk.run(1, status="incorrect_dtype"): ["STATUS_INCORRECT_DTYPE"],
        desk.run(None, status="timeout"): ["STATUS_TIMEOUT", "MISSING_PRIMARY_METRIC"],
        desk.run(None, measurements=m.measured(3, "tflops")): ["NOT_A_DURATION"],
        desk.ingest(m.serving_run()): ["SERVING_RUN"],
    }.items():
        assert (desk.view(run).rank, desk.view(run).ineligible) == (None, reasons)
    assert (desk.view(best).rank, desk.view(best).cohort.size) == (1, 1)
    desk.send(p.RunReinstated(reason="wrongly"), retracted)
    assert desk.ranking(best) == [(retracted, 1), (best, 2)]


def test_a_serving_run_is_reported_and_takes_attestations(desk):
    run = desk.ingest(m.serving_run())
    desk.attest(run)
    assert (desk.level(run), desk.view(run).cohort, desk.view(run).counts.attestations) == ("reported", None, 1)


def test_cohorts_are_apart_and_get_their_comparison_key_with_their_workload(desk):
    run = desk.run(9)
    assert ranks(
        desk, [run, desk.run(1, workloadDigest=m.workload(2).digest), desk.run(None, measurements=m.measured(1))]
    ) == [1, 1, 1]
    terms = {
        "workload": m.WORKLOAD.digest,
        "protocol": m.PROTOCOL.digest,
        "environment": m.ENVIRONMENT.digest,
        "metric": "latency:median:ns",
    }
    assert (desk.view(run).cohort.id, desk.view(run).cohort.comparison_key) == (digest_of(terms), None)
    before = desk.size
    desk.ingest(m.WORKLOAD)
    key = digest_of(
        {
            "v": 1,
            "operation": m.fake_digest("op"),
            "correctness": digest_of({"correctness": {"comparator": "close"}}),
            **terms,
        }
    )
    assert desk.view(run).cohort.comparison_key == key
    for name in (key, key[7:15], digest_of(terms)[7:15]):
        assert desk.read(cohorts.find_cohort, name).id == digest_of(terms)
    with pytest.raises(NotFound):
        desk.read(cohorts.find_cohort, key, at=before)


def test_records_are_strict_improvements_in_order_of_observation(desk):
    days = {
        day: desk.run(value, observedAt=f"2026-01-0{day}T00:00Z")
        for day, value in ((5, 10), (1, 50), (2, 60), (3, 50), (4, 40), (6, 1))
    }
    desk.retract(days[6])
    progression = desk.read(cohorts.record_page, desk.view(days[1]).cohort.id, 10, None).items
    assert [record.digest for record in progression] == [days[1], days[4], days[5]]


def test_a_large_cohort_pages_and_ranks_like_a_small_one(desk):
    chance = random.Random(1)
    values = [chance.randrange(10, 400) for _ in range(530)]
    runs = [m.run(value, interval=(value - 1, value + 1)) for value in values]
    desk.append(*(desk.sign(p.ManifestIngested(manifest=run.document), run.digest) for run in runs))
    contenders = sorted((value, run.digest, value - 1, value + 1) for value, run in zip(values, runs, strict=True))
    assert desk.view(contenders[-1][1]).rank == plain_ranks(contenders, "strict_exact")[-1][0]
    for fastest in contenders[:9]:
        desk.retract(fastest[1])
    expected = [(member[1], rank) for rank, member in plain_ranks(contenders[9:], "strict_exact")]
    assert desk.view(expected[-1][0]).rank == expected[-1][1]
    cohort, cursor, paged = desk.view(runs[0].digest).cohort.id, None, []
    while cursor or not paged:
        page = desk.read(cohorts.cohort_page, cohort, 7, cursor, at=cohorts.cursor_size(cursor))
        paged, cursor = paged + [(item.digest, item.rank) for item in page.items], page.next
        if len(paged) == 14:
            desk.run(1)  # later pages must still fit the first
    assert paged == sorted(expected, key=lambda pair: pair[::-1])


def test_views_read_together_equal_views_read_one_by_one(desk):
    names = [
        desk.run(value % 3, workloadDigest=m.fake_digest(value % 4), interval=(0, value % 2)) for value in range(12)
    ]
    names += [desk.ingest(m.serving_run()), desk.run(status="timeout"), names[1][7:15], names[1]]
    desk.retract(names[0]), desk.rerun(names[1], desk.runner(), 1)
    *together, unknown, malformed = desk.read(run_views, [*names, m.fake_digest("none"), "\0"])
    assert together == [desk.view(name) for name in names]
    assert (unknown.code, malformed.code) == ("UNKNOWN_RUN", "BAD_DIGEST")


def test_remembered_answers_are_bounded_and_the_least_used_go_first():
    memory, computed = RankCache(), []
    for key in "abacab":
        memory.recall(key, lambda key=key: computed.append(key) or range(100_000))
    assert computed == ["a", "b", "c", "b"]
