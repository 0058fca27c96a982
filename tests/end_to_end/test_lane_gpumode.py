"""The lane on what GPU Mode's eval.py really wrote, and the shipped adapter as far as it goes without eval.py."""

import re

import pytest

from kiledger.adapters.gpumode import GpuModeProblem
from kiledger.adapters.problem import Doubt
from tests.support import manifests as m
from tests.support.adapter_lane import (
    H200,
    LEFT_OPEN,
    RECORDED,
    SUBMISSION,
    Lane,
    adapter,
    gpumode_run,
    kernelbench_run,
    replay,
    run_adapter,
)

OUTPUTS = RECORDED / "gpumode"
CODE = "size = 1\n"


def command(folder):
    return adapter("gpumode", "--checkout", folder, "--submissions", folder)


def declined(folder, manifests):
    answer = run_adapter(command(folder), manifests, folder)
    assert (answer.code, answer.result) == (75, None)
    assert not any(str(folder) in note for note in answer.notes)
    return answer


def answered(lane, name):
    lane.request(0.25)
    lane.work(replay(OUTPUTS / name))
    return lane.reruns[-1]


@pytest.fixture
def verified(tmp_path):
    (mean_ns,) = re.findall(r"^benchmark\.0\.mean: (.*)$", (OUTPUTS / "first.txt").read_text(), re.M)
    lane = Lane(tmp_path, gpumode_run(float(mean_ns) / 10**9, code=CODE, environment=H200))
    assert (answered(lane, "passed.txt")["verdict"], lane.level) == ("confirmed", "verified")
    return lane


def test_an_outage_changes_nothing(verified):
    assert (answered(verified, "outage.txt")["verdict"], verified.level) == ("inconclusive", "verified")
    verified.request()
    assert "the submission is missing" in verified.work(command(verified.folder), code=LEFT_OPEN)
    assert (verified.reruns[-1]["state"], verified.level) == ("open", "verified")


@pytest.mark.parametrize("name", ["wrong.txt", "wrong-when-large.txt"])
def test_a_wrong_submission_fails(verified, name):
    rerun = answered(verified, name)
    assert (rerun["verdict"], rerun["status"], verified.level) == ("failed", "incorrect_numerical", "reported")


def test_the_submission_is_held_to_its_digest(tmp_path):
    manifests, file = gpumode_run(code=CODE), tmp_path / f"{SUBMISSION}.py"
    stated = manifests["implementation"].document["spec"]["source"]["contentDigest"]
    file.write_text(CODE)
    assert declined(tmp_path, manifests).notes == [
        f"the submission matches {stated}",
        "reference-kernels at an unknown revision, where the manifests state no commit",
    ]
    assert declined(tmp_path, gpumode_run(code=None)).notes[0].startswith("the manifests state no digest or commit")
    file.write_text("size = 2\n")
    assert declined(tmp_path, manifests).reason.endswith(f"but the manifests state {stated}")


def test_the_ledgers_copy_of_the_submission_needs_no_flag_and_is_checked_too(tmp_path):
    bare, file = adapter("gpumode", "--checkout", tmp_path), tmp_path / "from-the-ledger"
    file.write_text(CODE)
    assert run_adapter(bare, gpumode_run(code=CODE), tmp_path, source=file).notes[0].startswith("the submission match")
    assert "but the manifests state" in run_adapter(bare, gpumode_run(code="other"), tmp_path, source=file).reason


def test_the_checkout_is_held_to_the_protocols_commit(tmp_path):
    (tmp_path / f"{SUBMISSION}.py").write_text(CODE)
    manifests = gpumode_run(code=CODE)
    pinned = manifests["protocol"].document["spec"] | {"harness": {"name": "eval.py", "commit": "a" * 40}}
    answer = declined(tmp_path, manifests | {"protocol": m.manifest("BenchmarkProtocol", pinned)})
    assert answer.reason == f"reference-kernels is at an unknown revision, but the manifests state {'a' * 40}"


def test_eval_py_gets_the_secret_seed_and_is_not_waited_for_without_end(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "eval.py").write_text(
        "import os, time; open('seed', 'w').write(os.environ['POPCORN_SEED']); time.sleep(60)"
    )
    task = {"files": [], "config": {"main": "eval.py"}, "tests": [], "test_timeout": 1}
    problem = GpuModeProblem(task, tmp_path, secret_seed=1234)
    with pytest.raises(Doubt, match="did not finish"):
        problem.read_report(problem.run_harness(CODE))
    assert (tmp_path / "seed").read_text() == "1234"


def test_jobs_that_are_not_for_it_are_declined(tmp_path):
    assert declined(tmp_path, kernelbench_run()).reason == "the run is from kernelbench, not gpumode-kernelbot"
    assert "another statistic" in declined(tmp_path, gpumode_run(code=CODE, statistic="median")).reason
