"""FlashInfer-Bench through `rerun work`: what the real harness wrote, and the adapter as far as it runs alone."""

import shutil

import pytest

from tests.support import trace_jobs as t
from tests.support.adapter_lane import LEFT_OPEN, RECORDED, Lane, adapter, replay
from tests.support.shared import DATA, needs_data
from tests.support.trace_lane import manifests, replay_in_adapter, verified_lane

HARNESS = "flashinfer_bench"
OUTAGES = ["no_gpu.jsonl", "no_gpu_to_time.jsonl", "no_module.jsonl", "dead_worker.jsonl"]
DEFINITION = f"definitions/elementwise/{t.PROBLEM}.json"
SOLUTION = f"solutions/test/elementwise/{t.PROBLEM}/scaled_add_triton.json"
WORKLOADS = f"workloads/elementwise/{t.PROBLEM}.jsonl"
# The first reason that the adapter gives once the code has passed its checks.
NO_HARNESS = "No module named 'flashinfer_bench'"


def recorded(name):
    return replay_in_adapter(HARNESS, name, 1)


@pytest.fixture
def verified(tmp_path):
    return verified_lane(tmp_path, t.flashinfer_job("right", "0" * 40), HARNESS)


@needs_data
def test_a_published_trace_verifies_its_run(tmp_path):
    trace = tmp_path / "trace.jsonl"
    trace.write_text((DATA / "sol-execbench" / "flashinfer-trace.jsonl").read_text().splitlines()[0])
    job = t.flashinfer_job("right", "0" * 40)
    job["run"]["metadata"] = {"name": "sol-trace-906efdc6", "title": "flashinfer_wrapper_74a870 · rmsnorm"}
    job["run"]["spec"]["sourceNative"]["benchmark"] = "fused_add_rmsnorm_h2048"
    job["workload"]["spec"]["axes"] = {"batch_size": 6}
    lane = Lane(tmp_path / "lane", manifests(job, 7667))
    lane.request(tolerance=0.001)
    assert lane.level == "reported"
    lane.work(recorded(trace))
    assert lane.level == "verified"


def test_an_outage_leaves_the_request_open(verified, tmp_path):
    assert "is missing" in verified.work(adapter(HARNESS, "--dataset", tmp_path), code=LEFT_OPEN)
    for outage in OUTAGES:
        assert "no evidence against the kernel" in verified.work(recorded(outage), code=LEFT_OPEN)
    assert verified.level == "verified"
    assert [each["state"] for each in verified.reruns] == ["completed", "open"]


@pytest.mark.parametrize("outage", OUTAGES)
def test_an_outage_without_the_adapter_changes_nothing(verified, outage):
    verified.work(replay(RECORDED / HARNESS / outage))
    assert (verified.reruns[-1]["verdict"], verified.level) == ("inconclusive", "verified")


@pytest.mark.parametrize("kernel", ["wrong.jsonl", "raising.jsonl"])
def test_a_wrong_kernel_fails(verified, kernel):
    verified.work(recorded(kernel))
    assert (verified.reruns[-1]["verdict"], verified.level) == ("failed", "reported")


@pytest.fixture
def dataset(tmp_path):
    return tmp_path / "flashinfer-trace"


@pytest.fixture
def job(dataset):
    return t.flashinfer_job("right", t.write_flashinfer_dataset(dataset, "right"))


def answer(dataset, job):
    return t.run_adapter("run_flashinfer_bench.py", job, dataset.parent)


def test_the_notes_say_what_was_checked(dataset, job):
    found = answer(dataset, job)
    assert NO_HARNESS in found.reason
    assert f"matches {t.digest(t.KERNELS['right'])}" in found.notes
    assert "workload aaaa0003 has the axes" in found.notes
    assert f"as at commit {t.git(dataset, 'rev-parse', 'HEAD')}" in found.notes


def test_the_notes_say_what_could_not_be_checked(dataset, job):
    notes = answer(dataset, job | {"implementation": None, "workload": None}).notes
    assert "no digest or commit to check the solution's entry file against" in notes
    assert "no commit to check the problem against" in notes
    assert "by the run's name alone" in notes


RIGHT = t.solution(t.FLASHINFER, "right")


@pytest.mark.parametrize(
    ("file", "document", "reason"),
    [
        (SOLUTION, t.solution(t.FLASHINFER, "wrong"), "but the manifests state sha256:"),
        (SOLUTION, RIGHT | {"sources": [*RIGHT["sources"], {"path": "torch.py", "content": "0"}]}, "has changed"),
        ("solutions/copy.json", RIGHT, "is ambiguous"),
        (DEFINITION, t.DEFINITION | {"reference": "def run(x, y):\n    return x\n"}, "has changed"),
        (WORKLOADS, {"workload": t.WORKLOADS[1]}, "has no workload aaaa0003"),
        (WORKLOADS, {"workload": t.WORKLOADS[2] | {"axes": {"Rows": 1}}}, "does not have the axes"),
        (WORKLOADS, {"workload": t.WORKLOADS[2] | {"inputs": {}}}, "has changed"),
    ],
)
def test_changed_code_is_not_measured(dataset, job, file, document, reason):
    t.write(dataset / file, document)
    t.commit_all(dataset)
    assert reason in answer(dataset, job).reason


@pytest.mark.parametrize(
    ("folder", "reason"),
    [("definitions", "is missing"), ("solutions", "is missing"), ("workloads", "no workload"), (".git", "its history")],
)
def test_missing_code_is_not_measured(dataset, job, folder, reason):
    shutil.rmtree(dataset / folder)
    assert reason in answer(dataset, job).reason


def test_tensors_are_held_to_their_git_lfs_pointer(dataset):
    dataset.mkdir()
    tensors = dataset / "x.safetensors"
    tensors.write_text(f"version https://git-lfs.github.com/spec/v1\noid {t.digest('tensors')}\nsize 7\n")
    inputs = {"x": {"type": "safetensors", "path": "./x.safetensors", "tensor_key": "x"}}
    job = t.flashinfer_job("right", t.write_flashinfer_dataset(dataset, "right", [t.WORKLOADS[2] | {"inputs": inputs}]))
    tensors.write_text("tensors")
    assert NO_HARNESS in answer(dataset, job).reason
    tensors.write_text("others")
    assert "x.safetensors has changed" in answer(dataset, job).reason
    tensors.unlink()
    assert "x.safetensors is missing" in answer(dataset, job).reason


def test_a_job_of_another_source_or_protocol_is_not_measured(dataset, job):
    assert "the run is from sol-execbench" in answer(dataset, t.sol_job()).reason
    job["protocol"]["spec"]["harness"]["name"] = "kernelindex"
    assert "the run's protocol is not" in answer(dataset, job).reason
