"""The harness readers: the right entry, the exact value, and never a pass that the file does not show."""

import json
from fractions import Fraction

import pytest

from kiledger.harness.hardware import other_hardware
from kiledger.harness.reading import Choice, Original
from kiledger.harness.results import completed_rerun
from kiledger.harness.sources import check_source
from kiledger.readers.reader import read_manifests
from ledger.errors import Invalid, Unreadable
from ledger.files.source import InputFile
from ledger.manifests.comparison import metric_key, primary_measurement
from ledger.manifests.manifest import parse_manifest
from ledger.times import now
from projections.rules.verdicts import require_samples_agree
from tests.support import manifests as m
from tests.support.harness_files import PROBLEM, kernelbench_run, lines, suite_run, suite_traces, timings, trace
from tests.support.readings import measured, original, read, refusal
from tests.support.shared import DATA, catalogue_manifests, needs_data, page

SUITE, PLAIN, KERNELBENCH = original(*suite_run()), original(m.run()), original(kernelbench_run())


def sample(sample_id=0, runtime=3.71, **members):
    stats = timings(runtime) if runtime > 0 else {}
    passed = {"compiled": True, "correctness": True}
    return {"sample_id": sample_id, **passed, "runtime": runtime, "runtime_stats": stats, **members}


def test_a_suite_measures_the_geometric_mean_in_any_order_and_as_an_array():
    traces = suite_traces()
    assert [measured(form, SUITE) for form in (lines(traces), traces[::-1], json.dumps(traces, indent=2))] == [4000] * 3


@pytest.mark.parametrize("lost", range(3))
def test_a_missing_case_is_incomplete_even_if_the_suite_repeats_it(lost):
    traces = suite_traces()
    del traces[lost]
    reading = read(traces, SUITE)
    assert (reading.status, reading.statistics) == ("incomplete_evidence", {})
    assert "lacks 1 of 3 cases" in reading.cause


def test_another_case_does_not_stand_in_for_a_missing_one():
    first, second, _ = suite_traces()
    assert read([first, second, trace(7)], SUITE).status == "incomplete_evidence"
    assert read([first, second, suite_traces()[2] | {"evaluation": None}], SUITE).status == "incomplete_evidence"
    assert refusal([first, first, second], SUITE).code == "AMBIGUOUS_ENTRY"
    assert refusal([trace(7)], SUITE).code == "NO_ENTRY"


@pytest.mark.parametrize(
    ("written", "status"), [("INCORRECT_NUMERICAL",) * 2, ("TIMEOUT",) * 2, ("REWARD_HACK", "suspected_reward_hack")]
)
def test_one_failed_case_fails_the_suite(written, status):
    failed = trace(2, status=written)
    failed["evaluation"] |= {"correctness": {"max_absolute_error": float("nan"), "max_relative_error": "Infinity"}}
    reading = read(lines([*suite_traces()[:2], failed]), SUITE)
    assert (reading.status, reading.statistics) == (status.lower(), {})
    assert "line 3" in reading.cause


def test_another_problems_traces_are_refused_and_ignored_beside_the_runs_own():
    foreign = [each | {"definition": "other"} for each in suite_traces(10)]
    assert "another problem: other" in refusal(foreign, SUITE).why
    assert isinstance(refusal(foreign, SUITE, problem="other"), Invalid)
    assert measured(foreign + suite_traces(), SUITE) == 4000


def test_several_solutions_or_repeats_are_listed_with_the_flag_that_chooses():
    both = suite_traces() + [each | {"solution": "slow"} for each in suite_traces(2)]
    assert "(fast, slow); choose with --solution" in refusal(both, SUITE).why
    assert measured(both, SUITE, solution="slow") == 8000
    twice = lines(suite_traces() + suite_traces(3))
    assert "(1: from line 1, 2: from line 4); choose with --repeat" in refusal(twice, SUITE).why
    assert [measured(twice, SUITE, repeat=number) for number in (1, 2)] == [4000, 12000]
    assert refusal(twice, SUITE, repeat=3).code == refusal(suite_traces(), SUITE, repeat=2).code == "NO_ENTRY"


def named(traces):
    return [each | {"workload": each["workload"] | {"uuid": f"case-{place}"}} for place, each in enumerate(traces)]


@pytest.mark.parametrize("repeat", [None, 1, 2])
@pytest.mark.parametrize("run", [SUITE, original(SUITE.run)], ids=["matched", "counted"])
@pytest.mark.parametrize("form", [list, named])
def test_an_aborted_harness_run_is_never_joined_to_the_next(run, repeat, form):
    assert "more often than others" in refusal(form(suite_traces(9))[:2] + form(suite_traces()), run, repeat=repeat).why
    assert measured(form(suite_traces(9)) + form(suite_traces()), run, repeat=2) == 4000


def test_without_the_workload_a_repeated_case_is_not_a_suite():
    bare, (first, second, third) = original(SUITE.run), named(suite_traces())
    assert measured([first, second, third], bare) == measured(named([trace(1)] * 3), bare) == 4000
    for traces in ([first] * 3, [first, second, second], [trace(1)] * 3):
        assert refusal(traces, bare).code == refusal(traces, bare, repeat=1).code == "AMBIGUOUS_ENTRY"
    assert "4 different cases" in refusal(named([trace(1)] * 4), bare).why


def test_a_trace_without_axes_fits_no_case():
    case = original(m.run(), m.WORKLOAD)
    assert refusal([trace(1) | {"workload": {"axes": {}}}], case, problem="softmax").code == "NO_ENTRY"


def test_a_trace_after_other_text_on_its_line_is_not_passed_over():
    failed = trace(1, status="RUNTIME_ERROR")
    assert measured("".join(f"12:00:01 INFO {lines([each])}" for each in suite_traces()), SUITE) == 4000
    assert refusal(f"{lines(suite_traces())}retry: {json.dumps(failed)}", SUITE).code == "AMBIGUOUS_ENTRY"
    reordered = json.dumps({"solution": "fast"} | failed)
    assert "line 4: has JSON after other text" in str(refusal(f"{lines(suite_traces())}retry: {reordered}", SUITE))


def test_an_array_among_other_output_is_a_log_line():
    assert "must be the whole text" in refusal("shape:\n[4096, 4096]\ndone\n", PLAIN).why
    assert measured('[4096, 4096]\n{"samplesNs": [1100]}\n', PLAIN) == measured("\n [\n1100\n]\n", PLAIN) == 1100


@pytest.mark.parametrize("text", ["[3700, 3710]", "3700\n3710\n", '["3.7 ms", 4]', "[3700000000]"])
def test_samples_with_no_unit_that_are_far_off_are_refused(text):
    assert "over 100 times off the reported 3.700 ms" in refusal(text, KERNELBENCH).why


def test_samples_with_a_unit_or_one_outlier_are_believed():
    assert measured("3700 ns", KERNELBENCH) == measured({"samplesNs": [3700]}, KERNELBENCH) == 3700
    assert measured([1000, 1000, 10**9], PLAIN) == 1000


def test_a_stated_failure_stands_whatever_else_the_report_holds():
    reading = read({"status": "COMPILE_ERROR", "note": "x" * 5000, "exitCode": 1, "samplesNs": None}, PLAIN)
    assert (reading.status, len(reading.cause)) == ("compile_error", 1000)
    assert read({"samplesNs": [1000], "note": "x" * 5000}, PLAIN).status == "passed"


def test_a_source_check_of_traces_says_why_and_what_it_left_out():
    cause, unchecked = check_source(lines(suite_traces()[1:]), "out", SUITE, Choice()).remarks
    assert "lacks 1 of 3 cases" in cause and "unchecked: fast_1_total" in unchecked


def test_without_the_workload_cases_are_counted_and_that_is_said():
    bare = original(SUITE.run)
    assert "counted against fast_1_total (3)" in read(suite_traces(), bare).caveats[0]
    assert measured(suite_traces(), bare) == 4000
    assert read(suite_traces()[:2], bare).status == "incomplete_evidence"
    assert refusal([*suite_traces(), trace(9)], bare).code == "AMBIGUOUS_ENTRY"


def test_log_lines_among_traces_are_passed_over():
    assert measured(f"[1/3] compiling\n[64, 128]\n{lines(suite_traces())}done", SUITE) == 4000


def test_plain_samples_for_a_suite_come_with_a_warning():
    assert "the whole suite" in read([4000], SUITE).caveats[0] and not read([4000], PLAIN).caveats


def test_a_run_that_names_no_problem_needs_the_users_word():
    case = original(m.run(), m.WORKLOAD)
    assert "--problem" in refusal([trace(1, 0.002)], case).why
    assert measured([trace(1, 0.002), trace(2)], case, problem="softmax") == 2000
    baseline = {"level1": {PROBLEM: timings(1.5)}, "level2": {"12_Other.py": timings(2.5)}}
    assert "level1/12_Matmul.py, level2/12_Other.py" in refusal(baseline, case, problem="12").why
    assert measured(baseline, case, problem="level2/12") == 2_500_000


def test_baseline_timings_are_exact_milliseconds():
    baseline = {"level1": {"1_A.py": None, PROBLEM: timings(4.35)}, "level2": {PROBLEM: timings(9)}}
    reading = read(baseline, KERNELBENCH)
    assert (reading.statistics["mean"], reading.confidence95) == (4_350_000, (4_347_452, 4_352_548))
    assert read({"level1": {PROBLEM: None}}, KERNELBENCH).status == "incomplete_evidence"
    assert refusal({"level2": {PROBLEM: timings(9)}}, KERNELBENCH).code == "NO_ENTRY"
    assert "the run is of softmax" in refusal(baseline, SUITE, problem="level1/12").why


def test_eval_results():
    assert measured({"11": [sample(0, 9)], "12": [sample()]}, KERNELBENCH) == 3_710_000
    assert measured({"12": sample()}, KERNELBENCH) == 3_710_000
    reading = read({"12": sample()}, KERNELBENCH)
    assert reading.hardware == ["NVIDIA B200"] and f"taken to be level1/{PROBLEM}" in reading.caveats[0]
    several = {"12": [sample(0), sample(4, 0.0412)]}
    assert "(0, 4); choose with --sample" in refusal(several, KERNELBENCH).why
    assert measured(several, KERNELBENCH, sample=4) == 41_200
    assert refusal(several, KERNELBENCH, sample=1).code == refusal({"1": [sample()]}, KERNELBENCH).code == "NO_ENTRY"
    assert "both are in milliseconds" in refusal({"12": [sample() | {"runtime": 3710}]}, KERNELBENCH).why


@pytest.mark.parametrize(
    ("members", "status"),
    [
        ({"compiled": False, "correctness": False, "metadata": {"compilation_error": "bad"}}, "compile_error"),
        ({"correctness": False, "metadata": {"correctness_issue": "Output mismatch"}}, "incorrect_numerical"),
        ({"correctness": False, "metadata": {"runtime_error": "illegal access"}}, "runtime_error"),
        ({}, "incomplete_evidence"),
    ],
)
def test_an_eval_result_without_a_timing(members, status):
    reading = read({"12": [sample(runtime=-1, **members)]}, KERNELBENCH)
    assert (reading.status, reading.statistics) == (status, {})


@pytest.mark.parametrize(
    "text",
    [
        "[1000, 1100, 9000]",
        '["1us", "1.1 µs", "0.009 ms"]',
        "# my timings\n1000\n1.1e3  # warm\n\n9 us\n",
        '{"samplesMs": [0.001, 0.0011, 0.009]}',
        '[1/2] building\n[Eval] {ready}\n{"samplesNs": [1000.0, 1100, 9e3]}\ndone\n',
    ],
)
def test_plain_samples(text):
    reading = read(text, PLAIN)
    assert (reading.samples_ns, measured(text, PLAIN)) == ([1000, 1100, 9000], 1100)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no result"),
        ("[]", "holds no result"),
        ("1000\n0,198 ms", "line 2: '0,198 ms' is not one timing; write it like 198000 or 0.198 ms, with a decimal"),
        ("0.198\n", "line 1: 0.198 has no unit"),
        ("[1000, true]", "[1]: 'True' is not one timing"),
        ('{"samplesNs": [1000, NaN]}', "samplesNs[1]: nan ns is not a time"),
        ('{"samplesNs": [1e999]}', "is not a time"),
        ('{"samplesNs": [-1]}', "is not a time"),
        ('{"samplesNs": [1000], "staus": "timeout"}', "did you mean `status`"),
        ('{"samplesNs": [1], "samplesNs": [2]}', "repeats the key"),
        ('{"samplesNs": [1]}\n{"samplesNs": [2]}', "from lines 1, 2"),
        (lines(suite_traces())[:-30], "line 3: the JSON stops before its end"),
        (lines(suite_traces()).replace("0.008", "0,008"), "line 3: a number has a comma"),
        (lines(suite_traces()).replace("0.008", '"0.008"'), "line 3: evaluation.performance.latency_ms"),
        (lines(suite_traces()).replace("PASSED", "FINE"), "line 1: evaluation.status"),
        (json.dumps(m.PROTOCOL.document), "is a manifest"),
    ],
    ids=lambda value: value[:20],
)
def test_unreadable_results_name_the_place_and_the_cause(text, message):
    error = refusal(text, SUITE)
    assert isinstance(error, Unreadable) and message in str(error)


@pytest.mark.parametrize(
    ("name", "stated", "same"),
    [
        ("NVIDIA_B200", {}, True),
        ("B200", {"formFactor": "runner:B200_Nebius"}, True),
        ("NVIDIA GB200", {}, False),
        ("NVIDIA H100 PCIe", {"product": "NVIDIA H100", "formFactor": "PCIe"}, True),
        ("NVIDIA H100 80GB HBM3", {"product": "NVIDIA H100", "formFactor": "PCIe"}, False),
        ("NVIDIA H100 80GB HBM3", {"product": "NVIDIA H100", "formFactor": "SXM5"}, True),
        ("NVIDIA H100 NVL", {"product": "NVIDIA H100 SXM"}, False),
        ("NVIDIA A100-SXM4-40GB", {"product": "NVIDIA A100", "memoryBytes": 80 * 10**9}, False),
        ("NVIDIA A100-SXM4-80GB", {"product": "NVIDIA A100", "memoryBytes": 80 * 10**9}, True),
        ("AMD Instinct MI300X VF", {"product": "AMD Instinct MI300X"}, True),
        ("NVIDIA L40S", {"product": "NVIDIA L4"}, False),
    ],
)
def test_hardware_names(name, stated, same):
    assert other_hardware([name], m.environment(**stated).spec.hardware) == ([] if same else [name])


@pytest.mark.parametrize(
    ("spec", "content", "metric", "value"),
    [
        ({}, [1000, 2000, 4000], "latency:median:ns", 2000),
        ({"timing": {"primaryStatistic": "mean", "latencyNs": {"mean": 1}}}, [1000, 1001], "latency:mean:ns", 1001),
        ({"timing": {"primaryStatistic": "p50", "latencyNs": {"mean": 1}}}, [1000, 1000, 4000], "latency:p50:ns", 2000),
        ({"value": None, "measurements": m.measured(1)}, [1000, 4000], "score:geomean:s", 2e-6),
        ({"value": None, "measurements": m.measured(1, "tflops")}, [1000, 4000], "latency:mean:ns", 2500),
        ({}, {"level1": {PROBLEM: timings(1.5)}}, "latency:mean:ns", 1_500_000),
    ],
)
def test_a_result_takes_the_runs_metric_only_if_it_measured_that(spec, content, metric, value):
    run, digest = original(m.run(**spec)), m.fake_digest("x")
    reading = read({"samplesNs": content} if isinstance(content, list) else content, run, problem="12")
    completed = completed_rerun(
        reading, run, request=digest, environment=m.ENVIRONMENT, file_digest=digest, moment=now()
    )
    result = parse_manifest(completed.run).spec
    assert (metric_key(primary_measurement(result)), primary_measurement(result).value) == (metric, value)
    if completed.samples_ns:
        require_samples_agree(completed.samples_ns, result)


@pytest.fixture(scope="module")
def real():
    return catalogue_manifests()


def real_runs(real, benchmark):
    named = (each for each in real.values() if each.kind == "BenchmarkRun")
    return [
        Original.among(real, each.digest) for each in named if each.spec.source_native.benchmark.startswith(benchmark)
    ]


@needs_data
@pytest.mark.slow
def test_the_real_suite_trace_measures_48043_ns_and_fits_no_other_problem(real):
    text = (DATA / "sol-execbench" / "suite-004-trace.jsonl").read_text()
    run = real_runs(real, "004_attention_output_projection")[0]
    assert (measured(text, run), read(text, run).caveats) == (
        48_043,
        ["the file times example, which may not be this run's kernel"],
    )
    assert read(text.split("\n", 1)[1], run).status == "incomplete_evidence"
    assert refusal(text, real_runs(real, "007_multimodal")[0]).code == "NO_ENTRY"


@needs_data
def test_the_real_flashinfer_trace_gives_each_of_its_runs_and_no_other(real):
    text, found = (DATA / "sol-execbench" / "flashinfer-trace.jsonl").read_text(), {}
    for run in real_runs(real, "fused_add_rmsnorm_h2048"):
        size = run.workload.spec.axes["batch_size"]
        if size in (1, 6, 34):
            found[size] = measured(text, run)
            assert check_source(text, "out", run, Choice()).differences == []
            assert "--solution" in refusal(text.replace("flashinfer_wrapper", "other"), run).why
            assert "other workloads" in refusal(text.replace(run.run.metadata.name[-8:], "0" * 8), run).why
            changed = check_source(text.replace('"speedup_factor":', '"speedup_factor":1'), "out", run, Choice())
            assert [each.name for each in changed.figures if not each.same] == ["speedup_factor"]
        else:
            assert refusal(text, run).code == "NO_ENTRY"
    assert found == {6: 7667, 1: 7913, 34: 7891}


@needs_data
def test_the_kernelbench_page_matches_its_timing_file_down_to_the_interval():
    run = original(*(each.manifest for each in read_manifests(InputFile(page("kernelbench-matmul-diagonal")))))
    text = next((DATA / "kernelbench").rglob("*.json")).read_text()
    check = check_source(text, "out", run, Choice())
    figures = {each.name: each.source for each in check.figures}
    assert (check.differences, figures["confidence95 (ns)"]) == ([], (3_697_452, 3_702_548))
    assert read(text, run).statistics["mean"] == Fraction(3_700_000)
    changed = check_source(text.replace('"std": 0.013,', '"std": 0.014,'), "out", run, Choice())
    assert [each.name for each in changed.figures if not each.same] == ["confidence95 (ns)", "std (ns)", "std_ms"]


@needs_data
def test_a_real_leaderboard_reply():
    text = (DATA / "sol-execbench" / "leaderboard-submissions.json").read_text()
    metrics = {"sol_score": 0.643494, "latency_ms": 0.050546, "avg_speedup": 1.4217, "fast_1_count": 16}
    benchmark = "004_attention_output_projection_with_reshape_backward"
    native = {"source": "sol-execbench", "benchmark": benchmark, "externalId": "36577", "metrics": metrics}
    stack = m.environment({"evaluation_stack": "v1.1"})
    timing = {"primaryStatistic": "mean", "latencyNs": {"mean": 50_546}}
    run = original(m.run(timing=timing, sourceNative=native, environmentDigest=stack.digest), stack)
    for before, after, differing in (
        ("", "", []),
        ("0.050546", "0.050547", ["mean (ns)", "latency_ms"]),
        ('"is_disqualified": false', '"is_disqualified": true', ["standing"]),
        ('"is_correct": true', '"is_correct": false', ["status"]),
        ('"B200"', '"H100"', ["hardware"]),
        ("v1.1", "v1.2", ["evaluation_stack"]),
    ):
        check = check_source(text.replace(before, after), "out", run, Choice())
        assert [each.name for each in check.figures if not each.same] == differing
    with pytest.raises(Invalid, match="has no submission 36577"):
        check_source(text.replace("36577", "1"), "out", run, Choice())
