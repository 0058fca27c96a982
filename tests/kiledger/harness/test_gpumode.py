"""GPU Mode's eval.py output, and rows of the KernelBot dataset."""

import json

import pytest

from kiledger.harness.derived import under_protocol
from kiledger.harness.reading import Choice
from kiledger.harness.sources import check_source
from tests.support import manifests as m
from tests.support.harness_files import eval_lines
from tests.support.readings import measured, original, read, refusal

NATIVE = {"source": "gpumode-kernelbot", "benchmark": "softmax", "externalId": "submission/7"}
SPARED = "incomplete_evidence"


def score_run(statistic):
    """Its suite's last two cases share their axes."""
    cases = [{"externalId": str(place), "axes": {"tokens": size}} for place, size in enumerate((1, 2, 2))]
    rules = {"correctness": {"comparator": "close"}, "aggregation": {"metric": "score", "statistic": statistic}}
    suite = m.manifest("WorkloadSuite", {"operationSpecDigest": m.fake_digest("op"), "cases": cases, **rules})
    figures = m.measured(4e-6, statistic=statistic)
    return original(m.run(None, measurements=figures, sourceNative=NATIVE, workloadDigest=suite.digest), suite)


CASE = original(
    m.run(timing={"primaryStatistic": "mean", "latencyNs": {"mean": 2000}}, sourceNative=NATIVE), m.WORKLOAD
)
GEOMEAN, LAST = score_run("geomean"), score_run("unspecified")
ALL = [("TOKENS: 1; mask: True", 2000.0), ("tokens: 2; m: [1, 2]", 4000.0), ("tokens: 2; m: [3]", 8000.0)]


def row(text, submission=7, **members):
    keys = dict(line.split(": ", 1) for line in text.splitlines() if not line.startswith("check"))
    return {"row": {"submission_id": submission, "run_passed": True, "run_result": keys, **members}}


def test_a_case_is_matched_by_its_integer_axes_and_not_by_position():
    assert measured(eval_lines(*ALL), CASE) == measured(eval_lines(*ALL[::-1]), CASE) == 2000
    assert "not checked" in read(eval_lines(*ALL), CASE).caveats[0]
    assert "does not have the run's case (tokens=1)" in refusal(eval_lines(*ALL[1:]), CASE).why


def test_a_score_is_the_geometric_mean_or_the_last_case():
    assert measured(eval_lines(*ALL), GEOMEAN) == 4000
    assert measured(eval_lines(*ALL), LAST) == measured(eval_lines(ALL[2]), LAST) == 8000
    for run, cases in ((GEOMEAN, ALL[:2]), (LAST, ALL[:2]), (LAST, ALL[:1])):
        assert (read(eval_lines(*cases), run).status, read(eval_lines(*cases), run).statistics) == (SPARED, {})


@pytest.mark.parametrize(
    ("text", "status"),
    [
        (eval_lines(("tokens: 1", "mismatch found\nERROR AT (0,): 1 2"), check="fail", count=3), "incorrect_numerical"),
        ("test-count: 1\ntest.0.spec: tokens: 9\ntest.0.status: fail\ncheck: fail\n", "incorrect_numerical"),
        (eval_lines(("tokens: 1", "No CUDA GPUs are available"), check="fail"), SPARED),
        (eval_lines(("tokens: 1", "mismatch found"), check=None), "incorrect_numerical"),
        (eval_lines(*ALL, check=None), SPARED),
        (eval_lines(*ALL, count=4), SPARED),
        (eval_lines(*ALL, check="fail"), SPARED),
        ("check: fail\nerror: the worker died\n", SPARED),
        ("error: the worker died\n", SPARED),
        ("test-count: 1\ntest.0.status: pass\ncheck: pass\n", SPARED),
        ("test-count: 1\ntest.0.status: pass\ncheck: pass\n" + eval_lines(*ALL), "passed"),
    ],
)
def test_only_a_failed_case_with_no_passed_check_is_the_kernels_fault(text, status):
    assert read(text, CASE).status == read(text, GEOMEAN).status == status


def test_another_problems_failure_blames_nobody():
    assert refusal(eval_lines(("size: 5", "mismatch"), check="fail"), CASE).code == "NO_ENTRY"


@pytest.mark.parametrize("mean", ["2,000.5", "2000 us", "nan", "-1", "0", ""])
def test_a_time_that_is_no_plain_number_is_refused_by_its_key(mean):
    error = refusal(eval_lines(("tokens: 1", 5)).replace("mean: 5", f"mean: {mean}"), CASE)
    assert (error.code, error.where) == ("BAD_TIMING", "out: benchmark.0.mean")


def test_two_harness_runs_in_one_file_need_a_choice():
    text = eval_lines(ALL[0]) + eval_lines(("tokens: 1", 3000))
    assert "--repeat" in refusal(text, CASE).why
    assert measured(text, CASE, repeat=2) == 3000


def test_of_many_rows_the_runs_own_ranked_one_on_its_gpu_is_read():
    slow, gpu = eval_lines(("tokens: 1", 9000)), {"run_system_info": {"gpu": "NVIDIA B200", "torch": "2.9"}}
    rows = [
        row(slow, 8, run_mode="leaderboard", **gpu),
        row(slow, run_mode="benchmark", **gpu),
        row(slow, run_mode="leaderboard", run_system_info={"gpu": "NVIDIA L4"}),
        row(eval_lines(*ALL), run_mode="leaderboard", **gpu),
    ]
    for form in ({"rows": rows}, rows, [each["row"] for each in rows], rows[-1]["row"]):
        assert (measured(form, CASE), read(form, CASE).caveats) == (2000, [])
    assert read(rows[0], CASE).caveats == ["the file times submission 8, which may not be this run's kernel"]
    assert read(row(eval_lines(*ALL), run_passed=False), CASE).status == SPARED


def test_a_source_check_recomputes_a_score():
    def differences(content, run):
        text = content if isinstance(content, str) else json.dumps(content)
        return check_source(text, "out", run, Choice()).differences

    assert differences(eval_lines(*ALL), GEOMEAN) == differences(row(eval_lines(*ALL)), GEOMEAN) == []
    assert differences(eval_lines(*ALL), LAST) == ["score, unspecified (ns): the run has 4000.0, the source 8000.0"]
    assert differences(row(eval_lines(ALL[0]), run_score=4e-6), GEOMEAN) == []
    assert len(differences(row(eval_lines(ALL[0]), run_score=5e-6), GEOMEAN)) == 1


@pytest.mark.parametrize(
    ("statistic", "value"), [("unspecified", 3000), ("p95", 5550), ("p99_9", 5991), ("min", 1000), ("mad", 1000)]
)
def test_plain_samples_give_any_statistic_of_a_duration(statistic, value):
    run = original(m.run(None, measurements=m.measured(3, "us", statistic)))
    assert measured({"samplesNs": [1000, 2000, 3000, 6000]}, run) == value


def test_a_benchmark_that_fails_at_none_of_the_runs_sizes_blames_nobody():
    assert refusal(eval_lines(("tokens: 5", "mismatch"), check="fail"), CASE).code == "NO_ENTRY"


def test_timings_do_not_count_beside_tests_that_failed_or_crashed():
    failed = "test-count: 1\ntest.0.spec: tokens: 9\ntest.0.status: fail\n"
    rows = [row(failed, run_mode="test", run_passed=False), row(eval_lines(*ALL), run_mode="leaderboard")]
    assert read(rows, CASE).status == "incorrect_numerical"
    assert refusal(f"{failed}check: fail\n{eval_lines(*ALL)}", CASE).code == "AMBIGUOUS_ENTRY"
    assert read(f"test-count: 2\ntest.0.status: pass\n{eval_lines(*ALL)}", CASE).status == SPARED


def test_a_derived_score_follows_the_new_protocols_statistic():
    def protocol(statistic):
        method = {"timer": "events", "primaryStatistic": statistic}
        return m.manifest("BenchmarkProtocol", {"harness": {"name": "own"}, "measurement": method})

    assert measured(eval_lines(*ALL), under_protocol(LAST, protocol("geomean"))) == 4000
    assert measured(eval_lines(*ALL), under_protocol(LAST, protocol("mean"))) == 4667
    assert measured(eval_lines(*ALL), under_protocol(GEOMEAN, protocol("unspecified"))) == 8000
