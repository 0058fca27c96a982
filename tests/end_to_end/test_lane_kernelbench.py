"""The lane on what KernelBench really wrote, and the shipped adapter as far as it goes without KernelBench."""

import json
import subprocess

import pytest

from tests.support import manifests as m
from tests.support.adapter_lane import (
    H200,
    LEFT_OPEN,
    PROBLEM,
    PUBLISHED,
    RECORDED,
    Lane,
    adapter,
    gpumode_run,
    kernelbench_protocol,
    kernelbench_run,
    replay,
    run_adapter,
)

OUTPUTS = RECORDED / "kernelbench"
CODE, FILE = "size = 1\n", f"KernelBench/{PROBLEM}"


@pytest.fixture
def checkout(tmp_path):
    """It has a problem, its timing and a history, but no harness."""
    folder = tmp_path / "checkout"
    for name in (FILE, "results/timing/host/baseline_time_torch.json"):
        (folder / name).parent.mkdir(parents=True)
        (folder / name).write_text(CODE)
    git(folder, "init")
    git(folder, "add", ".")
    git(folder, "commit", "--no-gpg-sign", "--message", "Time a problem")
    return folder


def git(folder, *arguments):
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    return subprocess.run(["git", "-C", folder, *author, *arguments], check=True, capture_output=True, text=True).stdout


def declined(checkout, manifests, *flags):
    python, *command = adapter("kernelbench", "--checkout", checkout, *flags)
    answer = run_adapter([python, "-S", *command], manifests, checkout.parent)  # with no PyTorch, which is slow to load
    assert (answer.code, answer.result) == (75, None)
    assert not any(str(checkout.parent) in note for note in answer.notes)
    return answer


def reached_the_harness(answer):
    return any(note.startswith("KernelBench at ") for note in answer.notes)


def answered(lane, name):
    lane.request(0.25)
    lane.work(replay(OUTPUTS / name))
    return lane.reruns[-1]


@pytest.fixture
def verified_kernel(tmp_path):
    first = json.loads((OUTPUTS / "kernel-first.json").read_bytes())["12"][0]["runtime"]
    lane = Lane(tmp_path, kernelbench_run(first, code=CODE, variant="generated", environment=H200))
    assert (answered(lane, "kernel-passed.json")["verdict"], lane.level) == ("confirmed", "verified")
    return lane


def test_the_published_run_stays_open_and_its_problem_timed_on_another_device_is_verified(tmp_path, checkout):
    lane = Lane(tmp_path, PUBLISHED, H200)
    lane.request()
    assert "stays open" in lane.work(replay(OUTPUTS / "baseline-passed.json"))
    assert (lane.reruns[0]["state"], lane.level) == ("open", "reported")

    lane.derive((OUTPUTS / "baseline-first.json").read_bytes(), kernelbench_protocol(samples=100))
    assert (answered(lane, "baseline-passed.json")["verdict"], lane.level) == ("confirmed", "verified")
    assert (answered(lane, "baseline-outage.json")["verdict"], lane.level) == ("inconclusive", "verified")

    lane.request()
    (checkout / FILE).unlink()
    assert "the problem file is missing" in lane.work(adapter("kernelbench", "--checkout", checkout), code=LEFT_OPEN)
    assert (lane.reruns[-1]["state"], lane.level) == ("open", "verified")


@pytest.mark.parametrize(
    ("name", "status"), [("wrong", "incorrect_numerical"), ("raising", "runtime_error"), ("malformed", "compile_error")]
)
def test_a_wrong_kernel_fails(verified_kernel, name, status):
    rerun = answered(verified_kernel, f"kernel-{name}.json")
    assert (rerun["verdict"], rerun["status"], verified_kernel.level) == ("failed", status, "reported")


def test_the_problem_is_held_to_its_digest(checkout):
    manifests = kernelbench_run(code=CODE)
    stated = manifests["implementation"].document["spec"]["source"]["contentDigest"]
    honest = declined(checkout, manifests)
    assert reached_the_harness(honest)
    assert honest.notes[0] == f"the problem file matches {stated}"
    (checkout / FILE).write_text("size = 2\n")
    assert declined(checkout, manifests).reason.endswith(f"but the manifests state {stated}")


def test_the_problem_is_held_to_its_commit(checkout):
    commit = git(checkout, "rev-parse", "HEAD").strip()
    manifests = kernelbench_run(projectRevision={"commit": commit})
    assert declined(checkout, manifests).notes[0] == f"the problem file is as at commit {commit}"
    (checkout / FILE).write_text("size = 2\n")
    assert f"has changed since commit {commit}" in declined(checkout, manifests).reason
    assert "fetch its history" in declined(checkout, kernelbench_run(projectRevision={"commit": "a" * 40})).reason


def test_where_the_manifests_state_nothing_the_problem_is_held_to_its_history(checkout):
    honest = declined(checkout, kernelbench_run())
    assert reached_the_harness(honest)
    assert honest.notes[0].startswith("the manifests state no digest or commit")
    (checkout / FILE).write_text("size = 2\n")
    git(checkout, "commit", "--no-gpg-sign", "--all", "--message", "Change the problem")
    assert declined(checkout, kernelbench_run()).reason.startswith("the problem has changed since it was timed")

    stated = declined(checkout, kernelbench_run(code="size = 2\n"))
    assert reached_the_harness(stated)
    assert stated.notes[1].startswith("the problem file differs from that at commit")

    git(checkout.parent, "clone", "--depth=1", checkout.as_uri(), "shallow")
    shallow = declined(checkout.parent / "shallow", kernelbench_run())
    assert shallow.notes[1] == "the checkout does not show when this problem was timed"


def test_a_kernel_is_held_to_its_digest(checkout):
    manifests, flags = kernelbench_run(code=CODE, variant="generated"), ["--kernels", checkout]
    kernel = checkout / f"{manifests['implementation'].digest.removeprefix('sha256:')}.py"
    assert "or give --kernels" in declined(checkout, manifests).reason
    assert declined(checkout, manifests, *flags).reason.startswith("the kernel is missing")
    kernel.write_text(CODE)
    assert reached_the_harness(declined(checkout, manifests, *flags))
    kernel.write_text("size = 2\n")
    assert "but the manifests state" in declined(checkout, manifests, *flags).reason


def test_jobs_that_are_not_for_it_are_declined(checkout):
    assert declined(checkout, gpumode_run(code=CODE)).reason == "the run is from gpumode-kernelbot, not kernelbench"
    assert "the run's protocol asks" in declined(checkout, kernelbench_run() | {"protocol": m.PROTOCOL}).reason
    assert "unrecognized arguments" in declined(checkout, kernelbench_run(), "--misspelt").reason


def test_the_flags_of_the_checkouts_static_checker_are_named(checkout):
    (checker := checkout / "src/kernelbench/kernel_static_checker.py").parent.mkdir(parents=True)
    checker.write_text(
        "STRICT_CHECKS, WARNING_CHECKS = ['timing_event_patch', 'other'], ['style']\n"
        "def validate_kernel_static(code, *_, forbidden, warnings): return [forbidden[0] not in code]"
    )
    manifests = kernelbench_run(code=(code := "# timing_event_patch, style"), variant="generated")
    (checkout / f"{manifests['implementation'].digest[7:]}.py").write_text(code)
    notes = declined(checkout, manifests, "--kernels", checkout).notes
    assert "KernelBench's static checker flags timing_event_patch, style" in notes
