"""Outputs that look like a pass or a failure, and are neither."""

import json

import pytest

from kiledger.adapters.gpumode import GpuModeProblem
from kiledger.adapters.problem import Doubt, Failure
from kiledger.harness.formats import read_result
from kiledger.harness.reading import Choice, Original
from kiledger.harness.results import Checks, as_checked
from tests.support.adapter_lane import gpumode_run, kernelbench_run
from tests.support.shared import DATA, needs_data

pytestmark = needs_data
CASES = DATA.parent / "cases" / "1.1"
SIZES = [{"size": 64, "seed": 1}, {"size": 128, "seed": 2}, {"size": 256, "seed": 3}]
KERNELBENCH = kernelbench_run(0.01, variant="generated")
GPUMODE = gpumode_run(1e-6, code="", cases=SIZES, statistic="geomean")


def reading(name, manifests):
    original = Original.among({each.digest: each for each in manifests.values()}, manifests["run"].digest)
    return read_result((CASES / name).read_text(), name, original, Choice())


@pytest.mark.parametrize(
    ("name", "manifests", "status"),
    [
        ("mean-below-min.json", KERNELBENCH, "incomplete_evidence"),
        ("mean-below-best.txt", GPUMODE, "incomplete_evidence"),
        ("ranked-out-of-memory.txt", GPUMODE, "incomplete_evidence"),
        ("ranked-wrong-no-check.txt", GPUMODE, "incorrect_numerical"),
    ],
)
def test_a_file_gets_the_status_that_it_shows(name, manifests, status):
    assert reading(name, manifests).status == status


def test_a_flagged_speed_up_passes_only_if_the_referee_bears_it_out():
    flagged = reading("excessive-speedup.json", KERNELBENCH)
    assert "excessive_speedup" in " ".join(flagged.remarks)
    statuses = [as_checked(flagged, Checks(referee=word)).status for word in ("none", "failed", "passed")]
    assert statuses == ["incomplete_evidence", "incomplete_evidence", "passed"]


def test_one_stall_is_named_as_noise():
    assert "93% of the mean" in " ".join(reading("one-stall.json", KERNELBENCH).remarks)


def test_the_gpu_mode_adapter_takes_no_pass_from_lines_that_also_fail(tmp_path):
    problem = GpuModeProblem({"tests": [{}], "benchmarks": SIZES, "ranking_by": "geom"}, tmp_path, 1)
    passed = "test.0.status: pass\ncheck: pass\n"

    def report(test, ranked):
        return problem.read_report(json.dumps({"test": test, "leaderboard": ranked, "log": ""}))

    with pytest.raises(Doubt, match="given twice"):
        report((CASES / "tests-fail-then-pass.txt").read_text(), "")
    with pytest.raises(Doubt, match="outside its own minimum and maximum"):
        report(passed, (CASES / "mean-below-best.txt").read_text())
    with pytest.raises(Failure, match="found it wrong"):
        report(passed, (CASES / "ranked-wrong-no-check.txt").read_text())
