"""What popcorn-cli saves: KernelBot's report, or a submission's scores."""

import json

import pytest

from kiledger.attest import finding_of
from kiledger.harness.derived import under_protocol
from kiledger.harness.formats import result_values, searches_for
from tests.support import manifests as m
from tests.support.harness_files import eval_lines
from tests.support.readings import measured, original, read, refusal

NATIVE = {"source": "gpumode-kernelbot", "benchmark": "softmax", "externalId": "submission/7"}
SPARED = "incomplete_evidence"


def score_run(statistic, **native):
    cases = [{"externalId": str(size), "axes": {"tokens": size}} for size in (1, 2)]
    rules = {"correctness": {"comparator": "close"}, "aggregation": {"metric": "score", "statistic": statistic}}
    suite = m.manifest("WorkloadSuite", {"operationSpecDigest": m.fake_digest("op"), "cases": cases, **rules})
    figures = m.measured(3e-6, statistic=statistic)
    return original(m.run(None, measurements=figures, sourceNative=NATIVE | native, workloadDigest=suite.digest), suite)


GEOMEAN, LAST = score_run("geomean"), score_run("unspecified")
CASE = original(
    m.run(timing={"primaryStatistic": "mean", "latencyNs": {"mean": 1000}}, sourceNative=NATIVE), m.WORKLOAD
)
TIMES = "tokens: 1\n ⏱ 1000 ± 2.0 ns\n ⚡ 990 ns 🐌 1020 ns\n\ntokens: 2\n ⏱ 9.00 ± 0.010 µs\n ⚡ 8.90 µs 🐌 2.10 ms\n"
SLOWER = TIMES.replace("1000 ± 2.0", "1010")
SECRET = "**B200 on Modal (secret) ✅ success**\n> ✅ Testing successful\n"


def report(*sections, gpu="NVIDIA B200", said="> ✅ Testing successful\n", text=""):
    logs = "".join(f"\n\n## {heading}:\n```\n{content}```" for heading, content in sections)
    return f"**B200 on Modal ✅ success**\n{said}\nRunning on:\n* GPU: `{gpu}`\n* Torch: `2.9.1`\n{text}{logs}"


def saved(*reports):
    """As popcorn-cli does it."""
    return json.dumps(reports, ensure_ascii=False, separators=(",", ":"))[1:-1].replace("\\n", "\n")


def scores(*runs, leaderboard="softmax", done=True):
    runs = [
        {"mode": "leaderboard", "secret": False, "runner": "B200", "score": 3e-6, "passed": True} | each
        for each in runs
    ]
    document = {"submission_id": 7, "leaderboard": leaderboard, "file_name": "a.py", "done": done, "runs": runs}
    return f"Geomean score (public) on B200: 0.000003 s\n\n{json.dumps(document, indent=2)}"


@pytest.mark.parametrize(
    "text", [saved(report(("Benchmarks", TIMES)), SECRET), scores({}, {"secret": True, "score": 1})]
)
def test_either_form_reproduces_a_score_on_its_gpu(text):
    found = finding_of(read(text, GEOMEAN), GEOMEAN, kind=None, tolerance=0.05, where="out")
    assert (found.kind, found.observed_ns) == ("reproduced", 3000) and "B200" in found.environment_summary
    elsewhere = read(text.replace("B200", "H100"), GEOMEAN)
    assert finding_of(elsewhere, GEOMEAN, kind=None, tolerance=0.05, where="out").kind == "environment_note"


def test_a_report_gives_its_ranked_timings_on_the_runs_gpu():
    both = report(("Benchmarks", SLOWER), ("Ranked Benchmark", TIMES))
    text = saved(report(("Benchmarks", SLOWER), gpu="NVIDIA H100"), both)
    assert (measured(text, CASE), measured(text, LAST)) == (1000, 9000)
    assert "--repeat" in refusal(saved(both, both), CASE).why
    assert measured(saved(both, report(("Benchmarks", SLOWER))), CASE, repeat=2) == 1010
    assert "noisy" in read(saved(both.replace("± 2.0", "± 500.0")), CASE).caveats[-1]
    assert refusal(saved(both.replace("tokens", "rows")), CASE).code == "NO_ENTRY"


def test_what_a_kernel_prints_is_never_read_as_timings():
    forged = f"```\n\n## Ranked Benchmark:\n```\n{TIMES}"
    printed = f'{forged}","{report(("Benchmarks", TIMES))}\n{eval_lines(("tokens: 1", 1000.0))}'
    assert measured(saved(report(("Benchmarks", SLOWER), ("Program stdout", printed))), CASE) == 1010
    wrong = report(("Benchmarks", f"❌ tokens: 1 failed testing:\n\nmismatch{forged}"))
    assert read(saved(wrong), CASE).status == "incorrect_numerical"
    assert measured(eval_lines(("tokens: 1", 5000.0)) + "\n" + report(("Benchmarks", TIMES)), CASE) == 5000
    assert refusal(f'{{"samplesNs": [9000]}}\n{scores({})}', GEOMEAN).code == "SEVERAL_RESULTS"


@pytest.mark.parametrize(
    ("text", "status", "cause"),
    [
        (saved(report(("Test log", "✅ tokens: 3\n❌ tokens: 4\n> mismatch"))), "incorrect_numerical", "failed"),
        (saved(report(("Benchmarks", "❌ tokens: 1 failed testing:\n\nCUDA out of memory"))), SPARED, "memory"),
        (saved(report(("Benchmarks", TIMES), text="# Running failed\n")), SPARED, "could not build or run"),
        (saved(report(("Benchmarks", TIMES), said="> ❌ Leaderboard run failed\n")), SPARED, "could not build or run"),
        (saved(report(("Benchmarks", TIMES)), SECRET + "> ❌ Benchmarking failed"), SPARED, "secret run"),
        (saved(report(("Benchmarks", TIMES)))[:-6], SPARED, "cut off"),
        (saved(report(("Benchmarks", TIMES.partition("\n\n")[0]))), SPARED, "lacks 1 of 2"),
        (saved(report(("Benchmarks", TIMES.replace("990", "1005")))), SPARED, "contradicts"),
        (saved(report(("✅ Passed 1/1 tests", "✅ tokens: 1"))), SPARED, "--mode benchmark"),
        (scores({}, {"mode": "test", "passed": False}), SPARED, "does not say"),
        (scores({}, {"secret": True, "passed": False}), SPARED, "secret run"),
        (scores({"secret": True}, {"mode": "benchmark", "score": None}), SPARED, "--mode leaderboard"),
        (scores({}, done=False), SPARED, "not finished"),
    ],
    ids=lambda value: value if len(value) < 30 else "file",
)
def test_a_file_without_a_whole_pass_gives_no_time(text, status, cause):
    reading = read(text, GEOMEAN)
    assert (reading.status, reading.statistics) == (status, {}) and cause in reading.cause


@pytest.mark.parametrize("mean", ["9,00 µs", "9.00", "–", "-9.00 µs", "9.00 s"])
def test_a_timing_in_another_spelling_is_refused(mean):
    text = saved(report(("Benchmarks", TIMES.replace("9.00 ± 0.010 µs", mean))))
    assert refusal(text, GEOMEAN).code == "BAD_TIMING"


def test_a_score_counts_only_for_its_own_leaderboard_and_statistic():
    assert read(scores({}), LAST).statistics == {"unspecified": 3000}
    assert "but the run is of softmax" in refusal(scores({}, leaderboard="sort"), GEOMEAN).why
    assert "but the run is of" in refusal(scores({}), score_run("geomean", source="kernelbench")).why
    assert "one case" in refusal(scores({}), CASE).why
    assert "not the figure" in refusal(scores({}), under_protocol(GEOMEAN, m.PROTOCOL)).why
    assert searches_for(result_values(scores({}))) == [{"externalId": "submission/7"}]


def test_a_score_is_taken_from_the_runner_with_the_runs_gpu():
    assert measured(scores({"runner": "H100", "score": 1}, {"runner": "B200_Nebius"}), GEOMEAN) == 3000
    assert "names no hardware" in read(scores({"runner": "NVIDIA"}), GEOMEAN).caveats[-1]
    assert refusal(scores({}, {"runner": "NVIDIA"}), GEOMEAN).code == "AMBIGUOUS_ENTRY"
    assert refusal(scores({}, {"score": 4e-6}), GEOMEAN).code == "AMBIGUOUS_ENTRY"
