"""FlashInfer-Bench through `rerun work`: what the real harness wrote, and the adapter as far as it runs alone."""

import shutil

import pytest

from kiledger.adapters.faults import machine_fault
from kiledger.adapters.flashinfer_bench import TIMER_FILE
from kiledger.adapters.problem import Doubt, Failure
from tests.support import manifests as m
from tests.support import trace_jobs as t
from tests.support.adapter_lane import LEFT_OPEN, Lane, adapter, replay
from tests.support.commands import kiledger
from tests.support.harness_files import trace
from tests.support.shared import DATA, needs_data
from tests.support.trace_lane import FOLDERS, declined, problem_of, read_by_adapter, result_of, verified_lane

OUTAGES = ["no_gpu.jsonl", "no_gpu_to_time.jsonl", "no_module.jsonl"]
DEFINITION = f"definitions/elementwise/{t.PROBLEM}.json"
SOLUTION = f"solutions/test/elementwise/{t.PROBLEM}/{t.SOLUTION}.json"
WORKLOADS = f"workloads/elementwise/{t.PROBLEM}.jsonl"
RIGHT = t.solution(t.FLASHINFER, t.RIGHT)
# The first reason that the adapter gives once the code has passed its checks.
NO_HARNESS = "No module named 'flashinfer_bench'"


@needs_data
def test_a_published_trace_verifies_its_run(tmp_path):
    written = (DATA / "sol-execbench" / "flashinfer-trace.jsonl").read_text().splitlines()[:1]
    problem = problem_of(t.FLASHINFER, written, "flashinfer_wrapper_74a870")
    names = {"problem": "fused_add_rmsnorm_h2048", "solution_name": problem.solution_name}
    lane = Lane(tmp_path / "lane", t.trace_run(problem.workloads[0], mean_ns=7667, **names))
    lane.request(tolerance=0.01)
    assert lane.level == "reported"
    lane.work(replay(result_of(problem, written, tmp_path / "result")))
    assert lane.level == "verified"


@pytest.mark.parametrize(
    ("recording", "status"),
    [("wrong.jsonl", "incorrect_numerical"), *((name, "runtime_error") for name in ("raising.jsonl", *OUTAGES))],
)
def test_the_adapter_tells_an_outage_from_a_failure(recording, status):
    with pytest.raises(Failure) as raised:
        read_by_adapter(t.FLASHINFER, recording)
    assert (raised.value.status, bool(machine_fault(raised.value.message))) == (status, recording in OUTAGES)


def test_a_worker_that_died_neither_blames_nor_excuses_the_kernel():
    with pytest.raises(Doubt, match="worker died"):
        read_by_adapter(t.FLASHINFER, "dead_worker.jsonl")


@pytest.mark.parametrize("outage", [*OUTAGES, "dead_worker.jsonl"])
def test_an_outage_without_the_adapter_changes_nothing(tmp_path, outage):
    lane = verified_lane(tmp_path, t.FLASHINFER)
    lane.work(replay(FOLDERS[t.FLASHINFER] / outage))
    assert (lane.reruns[-1]["verdict"], lane.level) == ("inconclusive", "verified")


def test_a_missing_problem_leaves_the_request_open_and_a_wrong_kernel_fails(tmp_path):
    lane = verified_lane(tmp_path, t.FLASHINFER)
    assert "is missing" in lane.work(adapter("flashinfer_bench", "--dataset", tmp_path), code=LEFT_OPEN)
    assert ([each["state"] for each in lane.reruns], lane.level) == (["completed", "open"], "verified")
    lane.work(replay(FOLDERS[t.FLASHINFER] / "wrong.jsonl"))
    assert (lane.reruns[-1]["verdict"], lane.level) == ("failed", "reported")


@pytest.fixture
def dataset(tmp_path):
    return tmp_path / "flashinfer-trace"


def test_a_correction_cannot_choose_another_solution_or_workload(tmp_path, dataset):
    """The run claims 5 µs. Its own trace says 9, and every other trace bears the claim out."""
    commit = t.write_flashinfer_dataset(dataset, RIGHT, t.solution(t.FLASHINFER, t.WRONG, name="rival"))
    lane = Lane(tmp_path / "lane", t.trace_run(implementation={"projectRevision": {"commit": commit}}))
    ledger = ["--data", lane.folder / "ledger"]
    kiledger("upgrade", *ledger)
    names = ["--title", f"rival · {t.PROBLEM}", "--name", "sol-trace-aaaa0002"]
    kiledger("correct", lane.run, *names, "--reason", "To steer the verdict", *ledger)
    assert kiledger("show", lane.run, "--json", *ledger).json["identity"]["title"].startswith("rival")
    written = [
        trace(0, 0.009 if (solution, workload) == (t.SOLUTION, t.WORKLOADS[2]) else 0.005)
        | {"definition": t.PROBLEM, "solution": solution, "workload": workload}
        for solution in ("rival", t.SOLUTION)
        for workload in t.WORKLOADS[1:]
    ]
    traces = t.write(tmp_path / "traces.jsonl", *written)

    lane.request()
    assert NO_HARNESS in lane.work(adapter("flashinfer_bench", "--dataset", dataset), code=LEFT_OPEN)
    notes = next(lane.folder.glob("spool/**/notes*")).read_text()
    assert f"it is {t.digest(t.RIGHT)}" in notes and "workload aaaa0003 has the axes" in notes
    lane.work(replay(traces))

    lane.request()
    runner = ["--environment", lane.folder / "machine.json", "--key", lane.folder / "runner.key"]
    kiledger("rerun", "submit", lane.run, "--from", traces, *runner, *ledger)
    assert ([each["verdict"] for each in lane.reruns], lane.level) == (["diverged"] * 2, "reported")


def run_in(dataset, *, day="2026-01-01", **contents):
    commit = t.write_flashinfer_dataset(dataset, RIGHT, **contents)
    return t.trace_run(implementation=t.code_at(commit, t.RIGHT), day=day)


def answer(dataset, manifests, **variables):
    return declined(adapter("flashinfer_bench", "--dataset", dataset), manifests, dataset.parent, **variables)


def test_the_notes_say_what_was_checked(dataset):
    found = answer(dataset, run_in(dataset))
    assert NO_HARNESS in found.reason
    commit = t.git(dataset, "rev-parse", "HEAD")
    assert found.notes == [
        f"the solution's entry file matches {t.digest(t.RIGHT)}",
        "workload aaaa0003 has the axes that the manifests state",
        f"the definition, the solution, the workload and its tensors are as at commit {commit}",
    ]


def test_the_notes_say_what_could_not_be_checked(dataset):
    manifests = run_in(dataset)
    entry, workload, problem = answer(dataset, {name: manifests[name] for name in ("run", "protocol")}).notes
    assert "no digest or commit to check the solution's entry file against" in entry
    assert "by the run's name alone" in workload
    assert "no commit to check the problem against" in problem


@pytest.mark.parametrize(
    ("timer", "cupti", "day", "expected"),
    [
        ("cupti", "13.0.1", "2026-03-01", []),
        ("events", "12.8.0", "2026-01-01", []),
        ("cupti", "13.0.1", "2026-01-01", ["has changed since the run", "the run predates commit 0cd5b6e1"]),
        ("events", "13.0.1", "2026-03-01", ["the harness predates commit 0cd5b6e1"]),
        ("cupti", "12.8.0", "2026-03-01", ["without cupti-python 13 the harness times with CUDA events"]),
    ],
)
def test_the_notes_say_if_the_run_had_another_timer(tmp_path, dataset, timer, cupti, day, expected):
    """The harness here has only a version, a timer and a history. The adapter stops at its import of PyTorch."""
    site = tmp_path / "site"
    t.write(site / TIMER_FILE, timer)
    (site / "flashinfer_bench/__init__.py").write_text("__version__ = '1.0'")
    (site / "torch.py").write_text("raise ImportError('as far as it goes')")
    t.write(site / f"cupti_python-{cupti}.dist-info/METADATA").write_text(f"Name: cupti-python\nVersion: {cupti}\n")
    t.commit_all(site, "2026-02-24" if timer == "cupti" else "2025-12-24")
    found = answer(dataset, run_in(dataset, day=day), PYTHONPATH=str(site))
    assert "as far as it goes" in found.reason
    about_the_timer = [note for note in found.notes if " time" in note]
    assert all(words in note for words, note in zip(expected, about_the_timer, strict=True))


@pytest.mark.parametrize(
    ("file", "document", "reason"),
    [
        (SOLUTION, t.solution(t.FLASHINFER, t.WRONG), "but the manifests state sha256:"),
        (SOLUTION, RIGHT | {"sources": [*RIGHT["sources"], {"path": "torch.py", "content": "0"}]}, "has changed"),
        ("solutions/copy.json", RIGHT, "is ambiguous"),
        (DEFINITION, t.DEFINITION | {"reference": "def run(x, y):\n    return x\n"}, "has changed"),
        (WORKLOADS, {"workload": t.WORKLOADS[1]}, "has no workload aaaa0003"),
        (WORKLOADS, {"workload": t.WORKLOADS[2] | {"axes": {"Rows": 1}}}, "does not have the axes"),
        (WORKLOADS, {"workload": t.WORKLOADS[2] | {"inputs": {}}}, "has changed"),
    ],
)
def test_changed_code_is_not_measured(dataset, file, document, reason):
    manifests = run_in(dataset)
    t.write(dataset / file, document)
    t.commit_all(dataset)
    assert reason in answer(dataset, manifests).reason


@pytest.mark.parametrize(
    ("folder", "reason"),
    [("definitions", "is missing"), ("solutions", "is missing"), ("workloads", "no workload"), (".git", "its history")],
)
def test_missing_code_is_not_measured(dataset, folder, reason):
    manifests = run_in(dataset)
    shutil.rmtree(dataset / folder)
    assert reason in answer(dataset, manifests).reason


def test_a_problem_that_draws_samples_is_not_measured(dataset):
    manifests = run_in(dataset, definition=t.DEFINITION | {"op_type": "sampling"})
    assert "draws random samples" in answer(dataset, manifests).reason


def test_tensors_are_held_to_their_git_lfs_pointer(dataset):
    dataset.mkdir()
    tensors = dataset / "x.safetensors"
    tensors.write_text(f"version https://git-lfs.github.com/spec/v1\noid {t.digest('tensors')}\nsize 7\n")
    inputs = {"x": {"type": "safetensors", "path": "./x.safetensors", "tensor_key": "x"}}
    manifests = run_in(dataset, workloads=[t.WORKLOADS[2] | {"inputs": inputs}])
    tensors.write_text("tensors")
    assert NO_HARNESS in answer(dataset, manifests).reason
    tensors.write_text("others")
    assert "x.safetensors has changed" in answer(dataset, manifests).reason
    tensors.unlink()
    assert "x.safetensors is missing" in answer(dataset, manifests).reason


def test_a_job_of_another_source_or_protocol_is_not_measured(dataset):
    manifests = run_in(dataset)
    assert "the run is from sol-execbench" in answer(dataset, t.sol_run()).reason
    other = m.manifest("BenchmarkProtocol", manifests["protocol"].document["spec"] | {"harness": {"name": "other"}})
    assert "the run's protocol is not" in answer(dataset, manifests | {"protocol": other}).reason
