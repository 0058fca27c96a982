"""SOL-ExecBench through `rerun work`: what the real harness wrote, and the adapter as far as it runs alone."""

import json
import shutil

import pytest

from tests.support import trace_jobs as t
from tests.support.adapter_lane import LEFT_OPEN, RECORDED, Lane, adapter, replay
from tests.support.shared import DATA, needs_data
from tests.support.trace_lane import manifests, replay_in_adapter, verified_lane

HARNESS = "sol_execbench"
OUTAGES = ["no_gpu.jsonl", "no_module.jsonl", "unlocked_clocks.jsonl"]
PROBLEM = f"data/benchmark/L1/{t.PROBLEM}"
# The first reason that an adapter gives once the code has passed its checks.
UNLOCKED = "clocks are not locked"


def recorded(name):
    return replay_in_adapter(HARNESS, name, len(t.WORKLOADS))


@pytest.fixture(autouse=True)
def _unlocked_clocks(monkeypatch):
    monkeypatch.delenv("SOL_EXECBENCH_CLOCKS_LOCKED", raising=False)


@pytest.fixture
def verified(tmp_path):
    return verified_lane(tmp_path, t.sol_job(), HARNESS)


@needs_data
def test_a_b200_suite_verifies_its_run(tmp_path):
    traces = DATA / "sol-execbench" / "suite-004-trace.jsonl"
    cases = [json.loads(line) for line in traces.read_text().splitlines()]
    job = t.sol_job()
    job["run"]["spec"]["sourceNative"] |= {"benchmark": cases[0]["definition"], "metrics": {"fast_1_total": 16}}
    job["workload"]["spec"]["cases"] = [{"externalId": "case", "axes": each["workload"]["axes"]} for each in cases]
    lane = Lane(tmp_path / "lane", manifests(job, 48_043))
    lane.request(tolerance=0.001)
    assert "stopped after 16 of 17 cases" in lane.work(replay_in_adapter(HARNESS, traces, 17), code=LEFT_OPEN)
    assert lane.level == "reported"
    lane.work(replay_in_adapter(HARNESS, traces, 16))
    assert lane.level == "verified"


def test_an_outage_leaves_the_request_open(verified, tmp_path):
    assert "is missing" in verified.work(adapter(HARNESS, "--checkout", tmp_path), code=LEFT_OPEN)
    for outage in OUTAGES:
        assert "no evidence against the kernel" in verified.work(recorded(outage), code=LEFT_OPEN)
    assert verified.level == "verified"
    assert [each["state"] for each in verified.reruns] == ["completed", "open"]


@pytest.mark.parametrize("outage", OUTAGES)
def test_an_outage_without_the_adapter_changes_nothing(verified, outage):
    verified.work(replay(RECORDED / HARNESS / outage, code=1))
    assert (verified.reruns[-1]["verdict"], verified.level) == ("inconclusive", "verified")


@pytest.mark.parametrize("kernel", ["wrong.jsonl", "raising.jsonl"])
def test_a_wrong_kernel_fails(verified, kernel):
    verified.work(recorded(kernel))
    assert (verified.reruns[-1]["verdict"], verified.level) == ("failed", "reported")


@pytest.fixture
def checkout(tmp_path):
    t.write_sol_problem(tmp_path / PROBLEM)
    t.write(tmp_path / "solutions/kernel.json", t.solution(t.SOL, "right"))
    return tmp_path


def answer(checkout, job=None):
    return t.run_adapter("run_sol_execbench.py", job or t.sol_job(), checkout)


def test_a_submission_has_nothing_to_be_checked_against(checkout):
    found = answer(checkout)
    assert UNLOCKED in found.reason
    for what, file in (("solution", "solutions/kernel.json"), ("problem", f"{PROBLEM}/definition.json")):
        digest = t.digest((checkout / file).read_text())
        assert f"no digest or commit to check the {what} against; it is {digest}" in found.notes
    assert "3 cases have the axes that the manifests state" in found.notes


def test_a_solution_is_held_to_a_stated_digest(checkout):
    job = t.sol_job()
    job["implementation"]["spec"]["source"] = {"contentDigest": t.digest(t.KERNELS["right"])}
    assert UNLOCKED in answer(checkout, job).reason
    t.write(checkout / "solutions/kernel.json", t.solution(t.SOL, "wrong"))
    assert f"but the manifests state {t.digest(t.KERNELS['right'])}" in answer(checkout, job).reason


WIDER = t.DEFINITION | {"axes": t.DEFINITION["axes"] | {"width": {"type": "const", "value": 8192}}}


@pytest.mark.parametrize(
    ("file", "documents", "reason"),
    [
        (f"{PROBLEM}/workload.jsonl", t.WORKLOADS[:2], "has 2 cases, but the manifests state 3"),
        (f"{PROBLEM}/workload.jsonl", [t.WORKLOADS[0], *t.WORKLOADS[:2]], "lacks a case"),
        (f"{PROBLEM}/definition.json", [WIDER], "lacks a case"),
        ("solutions/kernel.json", [t.solution(t.SOL, "right") | {"definition": "gemm"}], f"is not of {t.PROBLEM}"),
    ],
)
def test_another_problem_is_not_measured(checkout, file, documents, reason):
    t.write(checkout / file, *documents)
    assert reason in answer(checkout).reason


@pytest.mark.parametrize(("folder", "what"), [("data", "problem"), ("solutions", "solution")])
def test_missing_code_is_not_measured(checkout, folder, what):
    shutil.rmtree(checkout / folder)
    assert f"the {what} is missing" in answer(checkout).reason


def test_cases_are_counted_if_the_ledger_lacks_the_workload(checkout):
    job = t.sol_job() | {"workload": None, "implementation": None}
    assert "3 cases were only counted" in answer(checkout, job).notes
    t.write(checkout / PROBLEM / "workload.jsonl", *t.WORKLOADS[:2])
    assert "has 2 cases" in answer(checkout, job).reason


@pytest.mark.parametrize("file", ["definition.json", "workload.jsonl", "solution_triton.json"])
def test_an_example_is_held_to_its_commit(tmp_path, file):
    example = t.write_sol_problem(tmp_path / "examples/add")
    t.write(example / "solution_triton.json", t.solution(t.SOL, "right"))
    job = t.flashinfer_job("right", t.commit_all(tmp_path)) | {"protocol": t.sol_job()["protocol"]}
    job["run"]["spec"]["sourceNative"]["source"] = t.SOL
    job["implementation"]["spec"]["callable"] = {"path": "examples/add"}
    assert UNLOCKED in answer(tmp_path, job).reason
    (example / file).write_text(json.dumps({}))
    assert f"examples/add/{file} has changed since commit" in answer(tmp_path, job).reason


def test_a_job_of_another_source_or_protocol_is_not_measured(checkout):
    assert "the run is from flashinfer-bench" in answer(checkout, t.flashinfer_job("right", "0" * 40)).reason
    job = t.sol_job()
    job["protocol"]["spec"]["measurement"]["primaryStatistic"] = "median"
    assert "the run's protocol is not" in answer(checkout, job).reason
