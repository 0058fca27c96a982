"""SOL-ExecBench through `rerun work`: what the real harness wrote, and the adapter as far as it runs alone."""

import json
import shutil

import pytest

from kiledger.adapters import traces
from kiledger.adapters.faults import machine_fault
from kiledger.adapters.problem import Doubt, Failure
from kiledger.adapters.sol_execbench import TIMER_FILES
from tests.support import manifests as m
from tests.support import trace_jobs as t
from tests.support.adapter_lane import LEFT_OPEN, Lane, adapter, replay
from tests.support.gallery import FORGED
from tests.support.harness_files import lines, trace
from tests.support.shared import DATA, needs_data
from tests.support.trace_lane import FOLDERS, declined, problem_of, read_by_adapter, result_of, verified_lane

OUTAGES = ["no_gpu.jsonl", "no_module.jsonl", "unlocked_clocks.jsonl"]
PROBLEM = f"data/benchmark/L1/{t.PROBLEM}"
# The first reason that an adapter gives once the code has passed its checks.
UNLOCKED = "clocks are not locked"
RUN = t.sol_run()


@pytest.fixture(autouse=True)
def _unlocked_clocks(monkeypatch):
    monkeypatch.delenv("SOL_EXECBENCH_CLOCKS_LOCKED", raising=False)


@needs_data
def test_a_b200_suite_verifies_its_run(tmp_path):
    written = (DATA / "sol-execbench" / "suite-004-trace.jsonl").read_text().splitlines()
    problem = problem_of(t.SOL, written)
    lane = Lane(tmp_path / "lane", t.sol_run(problem.workloads, problem=problem.definition["name"], mean_ns=48_043))
    lane.request(tolerance=0.01)
    with pytest.raises(Doubt, match="one trace for each of the 16 cases"):
        problem.read_report(traces.harness_output(written[:-1]))
    assert "warning" not in lane.work(replay(result_of(problem, written, tmp_path / "result")))
    assert lane.level == "verified"


def test_only_the_figures_of_a_trace_reach_the_result(tmp_path):
    honest = trace(1) | {"workload": {"uuid": "a", "axes": {}}}
    honest["evaluation"]["log"] = ""
    forged = honest | {"solution": FORGED, "definition": FORGED}
    forged["evaluation"] = honest["evaluation"] | {"log": FORGED, "environment": {"hardware": FORGED}}
    result = result_of(problem_of(t.SOL, [json.dumps(honest)]), [lines([forged])], tmp_path / "result").read_text()
    assert json.loads(result)["evaluation"]["performance"] == {"latency_ms": 0.004}
    assert FORGED not in result


def test_a_flag_of_the_harness_is_named_in_our_own_words():
    flagged = trace(1, status="REWARD_HACK") | {"workload": {"uuid": "a", "axes": {}}}
    flagged["evaluation"]["log"] = f"Thread injection detected: {FORGED}"
    with pytest.raises(Failure) as raised:
        problem_of(t.SOL, [json.dumps(flagged)]).read_report(traces.harness_output([json.dumps(flagged)]))
    assert raised.value.status == "suspected_reward_hack"
    assert raised.value.why == "the harness raised the flag REWARD_HACK by check_thread_injection"


@pytest.mark.parametrize(
    ("recording", "status"),
    [("wrong.jsonl", "incorrect_numerical"), *((name, "runtime_error") for name in ("raising.jsonl", *OUTAGES))],
)
def test_the_adapter_tells_an_outage_from_a_failure(recording, status):
    with pytest.raises(Failure) as raised:
        read_by_adapter(t.SOL, recording)
    assert (raised.value.status, bool(machine_fault(raised.value.message))) == (status, recording in OUTAGES)


@pytest.mark.parametrize("outage", OUTAGES)
def test_an_outage_without_the_adapter_changes_nothing(tmp_path, outage):
    lane = verified_lane(tmp_path, t.SOL)
    lane.work(replay(FOLDERS[t.SOL] / outage, code=1))
    assert (lane.reruns[-1]["verdict"], lane.level) == ("inconclusive", "verified")


def test_a_missing_problem_leaves_the_request_open_and_a_wrong_kernel_fails(tmp_path):
    lane = verified_lane(tmp_path, t.SOL)
    assert "is missing" in lane.work(adapter("sol_execbench", "--checkout", tmp_path), code=LEFT_OPEN)
    assert ([each["state"] for each in lane.reruns], lane.level) == (["completed", "open"], "verified")
    lane.work(replay(FOLDERS[t.SOL] / "wrong.jsonl"))
    assert (lane.reruns[-1]["verdict"], lane.level) == ("failed", "reported")


@pytest.fixture
def checkout(tmp_path):
    t.write_sol_problem(tmp_path / PROBLEM)
    supply(tmp_path, RUN, t.solution(t.SOL, t.RIGHT))
    return tmp_path


def supply(checkout, manifests, solution):
    return t.write_sol_solution(checkout / "solutions", manifests, solution)


def answer(checkout, manifests=RUN):
    command = adapter("sol_execbench", "--checkout", checkout, "--solutions", checkout / "solutions")
    return declined(command, manifests, checkout)


def test_a_submission_has_nothing_to_be_checked_against(checkout):
    found = answer(checkout)
    assert UNLOCKED in found.reason
    for what, pattern in (("solution", "solutions/*.json"), ("problem", f"{PROBLEM}/definition.json")):
        digest = t.digest(next(checkout.glob(pattern)).read_text())
        assert f"the manifests state no digest or commit to check the {what} against; it is {digest}" in found.notes
    assert "the problem's 3 cases have the axes that the manifests state" in found.notes


def test_a_solution_is_held_to_a_stated_digest(checkout):
    manifests = t.sol_run(implementation={"source": {"contentDigest": t.digest(t.RIGHT)}})
    supply(checkout, manifests, t.solution(t.SOL, t.RIGHT))
    assert UNLOCKED in answer(checkout, manifests).reason
    supply(checkout, manifests, t.solution(t.SOL, t.WRONG))
    assert f"but the manifests state {t.digest(t.RIGHT)}" in answer(checkout, manifests).reason


WIDER = t.DEFINITION | {"axes": t.DEFINITION["axes"] | {"width": {"type": "const", "value": 8192}}}


@pytest.mark.parametrize(
    ("pattern", "documents", "reason"),
    [
        (f"{PROBLEM}/workload.jsonl", t.WORKLOADS[:2], "has 2 cases, but the manifests state 3"),
        (f"{PROBLEM}/workload.jsonl", [t.WORKLOADS[0], *t.WORKLOADS[:2]], "lacks a case"),
        (f"{PROBLEM}/definition.json", [WIDER], "lacks a case"),
        ("solutions/*.json", [t.solution(t.SOL, t.RIGHT) | {"definition": "gemm"}], f"is not of {t.PROBLEM}"),
    ],
)
def test_another_problem_is_not_measured(checkout, pattern, documents, reason):
    t.write(next(checkout.glob(pattern)), *documents)
    assert reason in answer(checkout).reason


@pytest.mark.parametrize(("folder", "what"), [("data", "problem"), ("solutions", "solution")])
def test_missing_code_is_not_measured(checkout, folder, what):
    shutil.rmtree(checkout / folder)
    assert f"the {what} is missing" in answer(checkout).reason


def test_cases_are_counted_if_the_ledger_lacks_the_workload(checkout):
    manifests = {name: RUN[name] for name in ("run", "protocol")}
    assert any("3 cases were only counted" in note for note in answer(checkout, manifests).notes)
    t.write(checkout / PROBLEM / "workload.jsonl", *t.WORKLOADS[:2])
    assert "has 2 cases" in answer(checkout, manifests).reason


def example_run(checkout, workloads=t.WORKLOADS):
    """A run of the last workload."""
    example = t.write_sol_problem(checkout / "examples/add", workloads)
    t.write(example / "solution_triton.json", t.solution(t.SOL, t.RIGHT))
    stated = {"projectRevision": {"commit": t.commit_all(checkout)}}
    stated["callable"] = {"language": "triton", "path": "examples/add"}
    return t.trace_run(workloads[-1], source=t.SOL, implementation=stated)


@pytest.mark.parametrize("file", ["definition.json", "workload.jsonl", "solution_triton.json"])
def test_an_example_is_held_to_its_commit(tmp_path, file):
    manifests = example_run(tmp_path)
    assert UNLOCKED in answer(tmp_path, manifests).reason
    t.write(tmp_path / "examples/add" / file, {})
    assert f"examples/add/{file} has changed since commit" in answer(tmp_path, manifests).reason


def test_workloads_whose_uuids_begin_alike_are_told_apart_by_their_axes(tmp_path):
    manifests = example_run(tmp_path, [each | {"uuid": f"linbwd-00{n}"} for n, each in enumerate(t.WORKLOADS[:2])])
    assert "workload linbwd-0 has the axes that the manifests state" in answer(tmp_path, manifests).notes
    del manifests["workload"]
    assert "2 workloads begin with linbwd-0" in answer(tmp_path, manifests).reason


def test_the_notes_say_whether_the_timer_changed_after_the_run(checkout):
    def about_the_timer():
        return [note for note in answer(checkout).notes if "timer" in note]

    def change(file, day):
        t.write(checkout / file, day)
        return t.commit_all(checkout, day)[:7]

    unknown = "the checkout does not show whether SOL-ExecBench's timer has changed since the run was measured"
    assert about_the_timer() == [unknown]
    change(TIMER_FILES[0], "2025-12-01")
    change("README.md", "2026-02-01")
    assert about_the_timer() == []
    first, last = change(TIMER_FILES[0], "2026-03-01"), change(TIMER_FILES[0], "2026-04-01")
    assert about_the_timer() == [
        "SOL-ExecBench's timer has changed since the run was measured on 2026-01-01, "
        f"in 2 commits up to {last}; the revision before that is {first}~1"
    ]


def test_a_job_of_another_source_or_protocol_is_not_measured(checkout):
    assert "the run is from flashinfer-bench" in answer(checkout, t.trace_run()).reason
    spec = RUN["protocol"].document["spec"]
    median = spec | {"measurement": spec["measurement"] | {"primaryStatistic": "median"}}
    assert (
        "the run's protocol is not"
        in answer(checkout, RUN | {"protocol": m.manifest("BenchmarkProtocol", median)}).reason
    )
