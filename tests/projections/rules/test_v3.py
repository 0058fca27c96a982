"""Policy v3's rules, over a log in memory."""

import random
from datetime import timedelta

import pytest
from msgspec.structs import replace

from keys.ed25519 import PrivateKey
from ledger.events import predicates as p
from projections.rows import RerunRow
from projections.rules import ranking, repeats, verdicts
from tests.support import manifests as m
from tests.support.desk import granting
from tests.support.memory_desk import MemoryDesk

TRUE, SLOW = [1000] * 5, [1200] * 5


@pytest.fixture
def old():
    return MemoryDesk()


@pytest.fixture
def desk(old):
    old.upgrade("v3")
    return old


def standing(desk, run):
    latest = desk.state.latest[run]
    return latest.level, latest.contested, ranking.all_ranks(ranking.replayed_results(desk.state)).get(run)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ([950, 1050, 1000, 2000, 10], "WITHIN_TOLERANCE"),
        ([949, 1051, 1000, 1000, 2000], "NOISY"),
        ([1051] * 4 + [1000], "NOISY"),
        ([1051] * 4 + [949], "NOISY"),
        ([1051] * 5, "OUTSIDE_TOLERANCE"),
        ([949] * 5, "OUTSIDE_TOLERANCE"),
        ([1051] * 6 + [1000], "OUTSIDE_TOLERANCE"),
        ([1051] * 5 + [1000] * 2, "NOISY"),
        ([1051] * 21 + [1000] * 4, "OUTSIDE_TOLERANCE"),
        ([1051] * 20 + [1000] * 5, "NOISY"),
    ],
)
def test_the_verdict_of_one_result(desk, values, cause):
    assert desk.rerun(desk.run(), desk.runner(), values).cause == cause


def test_other_units_are_compared_exactly_in_nanoseconds(desk):
    run, runner = desk.run(None, measurements=m.measured(0.3, "us")), desk.runner()
    for value, cause in ((330, "WITHIN_TOLERANCE"), (331, "OUTSIDE_TOLERANCE")):
        request = desk.request(run, runner, 0.1, repeats=5)
        result = desk.result(run, request, None, measurements=m.measured(value / 1000, "us"))
        desk.send(replace(result, repeats_ns=[value] * 5), run, runner)
        assert desk.reruns(run)[-1].cause == cause


def test_nine_divergences_a_failure_and_one_lucky_draw_verify_nothing(desk):
    run, runner = desk.run(), desk.runner()
    assert {desk.rerun(run, runner, SLOW).verdict for _ in range(9)} == {"diverged"}
    failure = desk.fail(run, runner)
    assert (desk.rerun(run, runner, TRUE).cause, standing(desk, run)) == ("EARLIER_FAILURE", ("reported", True, None))
    desk.void(run, failure.request)
    assert (desk.rerun(run, runner, TRUE).cause, standing(desk, run)) == ("OUTWEIGHED", ("reported", True, 1))
    assert desk.rerun(run, desk.runner("south", "s"), TRUE).verdict == "confirmed", "pools are per operator"


def test_the_pool_must_be_more_than_half_within_and_holds_results_from_before_the_upgrade(old):
    run, runner = old.run(), old.runner()
    old.rerun(run, runner, 1200)
    old.upgrade("v3")
    assert old.rerun(run, runner, [1000] * 3 + [1200] * 2).cause == "OUTWEIGHED"  # 3 of 6
    assert old.rerun(run, runner, [1000] * 3 + [1200] * 2).cause == "WITHIN_TOLERANCE"  # 6 of 11


def test_a_voided_result_leaves_the_pool_and_a_noisy_one_stays(desk):
    run, runner = desk.run(), desk.runner()
    noisy = desk.rerun(run, runner, [1200] * 4 + [800])
    assert (noisy.cause, desk.rerun(run, runner, [1000] * 4 + [1200]).cause) == ("NOISY", "OUTWEIGHED")
    desk.void(run, noisy.request)
    assert desk.rerun(run, runner, [1000] * 3 + [1200] * 2).verdict == "confirmed"


def test_a_tiny_tolerance_no_longer_ruins_a_run(old):
    run, runner = old.run(), old.runner()
    assert old.rerun(run, runner, 1001, tolerance=1e-9).verdict == "diverged"
    with old.refuses("TOLERANCE_WIDENED"):
        old.request(run, runner)
    old.upgrade("v3")
    with old.refuses("INVALID_FIELD"):
        old.request(run, runner, 0.049, repeats=5)
    assert (old.rerun(run, runner, [1010] * 5).verdict, standing(old, run)) == ("confirmed", ("verified", False, 1))


def test_nobody_widens_the_tolerance_after_a_look_at_the_data(desk):
    run, north, south = desk.run(), desk.runner(), desk.runner("south", "s")
    wide = desk.request(run, south, 0.25, repeats=5)
    noisy = desk.rerun(run, north, [1200] * 4 + [1000], tolerance=0.1)
    with desk.refuses("TOLERANCE_WIDENED"):
        desk.request(run, south, 0.11, repeats=5)
    desk.send(desk.result(run, wide, SLOW), run, south)
    assert desk.reruns(run)[0].verdict == "diverged"
    desk.void(run, noisy.request)
    assert desk.rerun(run, north, SLOW, tolerance=0.25).verdict == "confirmed"


@pytest.mark.parametrize(("values", "verdict"), [(None, "failed"), (SLOW, "diverged"), (TRUE, "inconclusive")])
def test_retracting_a_run_for_a_moment_cancels_no_result_against_it(desk, values, verdict):
    run, runner = desk.run(), desk.runner()
    desk.rerun(run, runner, TRUE)
    request = desk.request(run, runner, repeats=5)
    desk.retract(run)
    desk.send(desk.result(run, request, values, status="passed" if values else "runtime_error"), run, runner)
    desk.send(p.RunReinstated(reason="r"), run)
    expected = ("verified", False, 1) if verdict == "inconclusive" else ("reported", True, 1 if values else None)
    assert (desk.reruns(run)[-1].verdict, standing(desk, run)) == (verdict, expected)
    assert desk.state.cohorts[desk.state.runs[run].cohort].size == (verdict != "failed")


def test_a_wrong_kernel_loses_its_rank_until_a_confirmation_counts_or_the_failure_is_voided(desk):
    leader, second, north, south = desk.run(500), desk.run(), desk.runner(), desk.runner("south", "s")
    failure = desk.fail(leader, north)
    assert (standing(desk, leader)[2], standing(desk, second)[2]) == (None, 1)
    assert ranking.ineligible(desk.state.runs[leader], desk.state.latest[leader]) == ["FAILED_RERUN"]
    confirmation = desk.rerun(leader, south, [500] * 5)
    assert standing(desk, leader) == ("verified", True, 1)
    desk.void(leader, confirmation.request)
    assert standing(desk, leader) == ("reported", True, None)
    desk.void(leader, failure.request)
    assert (standing(desk, leader), standing(desk, second)[2]) == (("reported", False, 1), 2)


def test_distrusting_a_runner_gives_ranks_back_to_several_runs_of_one_cohort(desk):
    runs, runner = [desk.run(value) for value in (500, 600, 700)], desk.runner()
    desk.fail(runs[0], runner), desk.fail(runs[1], runner)
    (cohort,) = [row for row in desk.revoke(runner, 0).rows if row.TABLE == "cohorts"]
    assert ((cohort.size, cohort.fallen), [standing(desk, run)[2] for run in runs]) == ((3, 0), [1, 2, 3])


def test_no_voiding_brings_a_confirmation_back(desk):
    run, runner = desk.run(), desk.runner()
    desk.rerun(run, runner, TRUE)
    desk.void(run, desk.rerun(run, runner, SLOW).request)
    assert standing(desk, run) == ("reported", False, 1)


def test_a_rerun_is_voided_once_by_a_quorum_of_admins(desk):
    run, runner, maintainer = desk.run(), desk.runner(), desk.grant("maintainer")
    request = desk.request(run, runner, repeats=5)
    with desk.refuses("NOT_ALLOWED"):
        desk.void(run, request, maintainer)
    other_run = desk.run()
    with desk.refuses("UNKNOWN_REQUEST"):
        desk.void(other_run, request)
    second, _ = desk.set_quorum(2)
    with desk.refuses("QUORUM_NOT_MET"):
        desk.void(run, request)
    desk.approved(p.RerunVoided(request=request, reason="r"), run, second)
    with desk.refuses("REQUEST_VOIDED"):
        desk.send(desk.result(run, request, TRUE), run, runner)
    desk.approve(again := desk.sign(p.RerunVoided(request=request, reason="r"), run), second)
    with desk.refuses("ALREADY_VOIDED"):
        desk.submit(again)


def test_a_guarded_act_expires_after_seven_days_and_no_other_event_does(desk):
    run = desk.run()
    void = desk.sign(p.RerunVoided(request=desk.request(run, desk.runner(), repeats=5), reason="r"), run)
    in_time, late, unguarded = (
        desk.sign(*granting(role, PrivateKey.generate())) for role in ("admin", "admin", "ingester")
    )
    desk.skew = timedelta(days=7)
    desk.submit(in_time)
    desk.skew += timedelta(seconds=1)
    for act in (late, void):
        with desk.refuses("ACT_EXPIRED"):
            desk.submit(act)
    desk.submit(unguarded)


@pytest.mark.parametrize("count", [None, 1, 3, 6, 27])
def test_a_request_needs_an_odd_number_of_repeats_from_5_to_25(desk, count):
    run, runner = desk.run(), desk.runner()
    with desk.refuses("INVALID_FIELD"):
        desk.request(run, runner, repeats=count)


def test_a_run_that_is_no_duration_cannot_be_rerun(desk):
    run, runner = desk.run(None, measurements=m.measured(5, "tflops")), desk.runner()
    with desk.refuses("NOT_RERUNNABLE"):
        desk.request(run, runner, repeats=5)


def test_repeats_must_agree_with_the_request_and_the_result(desk):
    run, runner = desk.run(), desk.runner()
    request = desk.request(run, runner, repeats=5)
    passed = desk.result(run, request, TRUE)
    for result in (
        *(replace(passed, repeats_ns=values) for values in (None, [], [1000] * 7, [1002] * 5, [1, 1, 1, 1000, 1000])),
        desk.result(run, request, TRUE, status="runtime_error"),
    ):
        with desk.refuses("REPEATS_DISAGREE"):
            desk.send(result, run, runner)
    desk.send(replace(passed, repeats_ns=[1001] * 5), run, runner)
    other_metric = desk.result(run, desk.request(run, runner, repeats=5), None, measurements=m.measured(7))
    desk.send(replace(other_metric, repeats_ns=SLOW), run, runner)
    assert [row.cause for row in desk.reruns(run)] == ["WITHIN_TOLERANCE", "METRIC_DIFFERS"]


def test_the_new_members_wait_for_the_upgrade_which_changes_nothing_but_ends_open_requests(old):
    run, failed, runner = old.run(), old.run(500), old.runner()
    old.rerun(run, runner), old.rerun(failed, runner, None, status="runtime_error")
    request = old.request(run, runner)
    for refused, code in (
        (lambda: old.request(run, runner, repeats=5), "UNKNOWN_FIELD"),
        (lambda: old.send(old.result(run, request, TRUE), run, runner), "UNKNOWN_FIELD"),
        (lambda: old.void(run, request), "TYPE_NOT_IN_FORCE"),
        (lambda: old.send(p.ArtifactPublished(), run), "TYPE_NOT_IN_FORCE"),
    ):
        with old.refuses(code):
            refused()
    before = list(ranking.result_lines(ranking.replayed_results(old.state)))
    old.upgrade("v3")
    assert list(ranking.result_lines(ranking.replayed_results(old.state))) == before
    with old.refuses("REQUEST_PREDATES_POLICY"):
        old.send(old.result(run, request, TRUE), run, runner)
    assert (old.rerun(failed, runner, [500] * 5).cause, standing(old, failed)[2]) == ("EARLIER_FAILURE", 1)


def test_who_may_publish_and_erase_an_artifact(desk):
    artifact, keys = m.fake_digest("code"), {role: desk.grant(role) for role in ("ingester", "maintainer")}
    keys |= {"runner": desk.runner(), "community": PrivateKey.generate()}
    publish, erase = p.ArtifactPublished(license="MIT"), p.ArtifactErased(reason="r")
    for predicate, role, refusal in (
        (publish, "community", "NOT_ALLOWED"),
        (erase, "maintainer", "UNKNOWN_ARTIFACT"),
        (publish, "runner", None),
        (publish, "ingester", "ALREADY_PUBLISHED"),
        (erase, "ingester", "NOT_ALLOWED"),
        (erase, "maintainer", None),
        (erase, "maintainer", "ALREADY_ERASED"),
        (publish, "runner", "NOT_ALLOWED"),
        (publish, "ingester", "NOT_ALLOWED"),
        (publish, "maintainer", None),
    ):
        if refusal:
            with desk.refuses(refusal):
                desk.send(predicate, artifact, keys[role])
        else:
            assert [row.TABLE for row in desk.send(predicate, artifact, keys[role]).rows] == ["artifacts"]


class Simulation:
    """Reruns of a run that claims 1 ms, with normal noise, through the rules that give the verdicts."""

    TRIALS = 5000

    def __init__(self, desk, true_ns, noise):
        self.run, chance = desk.state.runs[desk.run(10**6)], random.Random(1)
        self.draw = lambda: round(chance.gauss(true_ns, noise * true_ns))

    def v1(self):
        while True:
            yield "diverged" if verdicts.side_of(self.draw(), reported=10**6, tolerance=0.05) else "confirmed"

    def v3(self):
        earlier = []
        while True:
            index, values = len(earlier) + 1, " ".join(str(self.draw()) for _ in range(5))
            row = RerunRow(index, index, "", "", "", "north", "n", 0.05, "", index, repeats=5, repeats_text=values)
            verdict, cause = repeats.judge(repeats.weigh(self.run, row, earlier), stands=True)
            earlier.append(replace(row, verdict=verdict, cause=cause))
            yield verdict

    def share(self, policy, verdict, tries):
        found = (
            any(each == verdict for _, each in zip(range(tries), policy(), strict=False)) for _ in range(self.TRIALS)
        )
        return sum(found) / self.TRIALS


@pytest.mark.slow
@pytest.mark.parametrize(
    ("true_ns", "noise", "verdict", "tries", "under_v1", "under_v3"),
    [
        (10**6, 0.05, "diverged", 1, (0.30, 0.34), (0, 0.001)),
        (10**6, 0.10, "diverged", 1, (0.60, 0.64), (0.003, 0.009)),
        (11 * 10**5, 0.05, "confirmed", 10, (0.83, 0.89), (0.035, 0.065)),
    ],
)
def test_the_simulated_figures_of_the_policy_page(desk, true_ns, noise, verdict, tries, under_v1, under_v3):
    simulation = Simulation(desk, true_ns, noise)
    shares = [simulation.share(policy, verdict, tries) for policy in (simulation.v1, simulation.v3)]
    print(shares)
    assert under_v1[0] <= shares[0] <= under_v1[1] and under_v3[0] <= shares[1] <= under_v3[1]
