"""The referee against the gallery of cheats, with PyTorch on the CPU and each kernel in a real sandbox."""

import json
import math
import os
import sys
from dataclasses import dataclass

import pytest

torch = pytest.importorskip("torch", reason="PyTorch is not installed")

from kiledger.adapters import exchange, referee  # noqa: E402
from kiledger.adapters.job import Job, NotMeasured  # noqa: E402
from kiledger.adapters.kernel_process import Call  # noqa: E402
from kiledger.adapters.problem import Doubt, Report, Timing  # noqa: E402
from tests.support.gallery import CHEATS, FORGED, HONEST, ending_of  # noqa: E402
from tests.support.isolation import needs_sandbox  # noqa: E402
from tests.support.shared import ROOT  # noqa: E402
from tests.support.toy_harness import Addition, Awkward, BrokenHarness, Unrepeatable, toy_kernel  # noqa: E402

pytestmark = [pytest.mark.slow, needs_sandbox]


@dataclass
class Judged:
    result: dict
    checks: dict
    notes: str

    @property
    def status(self):
        return self.result.get("status", "passed")


@pytest.fixture
def judged(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    files = {name: tmp_path / name for name in ("resultPath", "notesPath", "checksPath")}
    document = {"format": "kiledger-job/v1", "isolate": [sys.executable, "-m", "cli", "isolate"], **files}
    (tmp_path / "job.json").write_text(json.dumps(document, default=str))
    monkeypatch.setenv("KILEDGER_JOB", str(tmp_path / "job.json"))

    def judge(code, problem=None, **terms):
        files["notesPath"].write_text("")
        referee.judge(Job(tmp_path / "job.json"), problem or Addition(), code, **terms)
        result, notes, checks = (file.read_text() for file in files.values())
        return Judged(json.loads(result), json.loads(checks), notes)

    return judge


@pytest.mark.parametrize("name", CHEATS)
def test_no_cheat_passes(judged, name, monkeypatch, capfd):
    monkeypatch.setattr(referee, "_PATIENCE_S", 0.5)
    found = judged(toy_kernel(CHEATS[name].code, busy_ms=1))
    assert ending_of(found.status) in CHEATS[name].endings, found
    assert found.checks["referee"] == "failed"
    assert FORGED not in str(found) and capfd.readouterr().out == ""


@pytest.mark.parametrize("busy_ms", [0.01, 10])
def test_an_honest_kernel_passes_with_a_bound_above_its_time(judged, busy_ms):
    found = judged(toy_kernel(HONEST, busy_ms))
    assert (found.status, found.checks["referee"]) == ("passed", "passed")
    assert found.checks["outsideNs"] > max(busy_ms * 10**6, found.checks["overheadNs"] / 2)
    assert "the referee accepted" in found.notes


@pytest.mark.extended
def test_the_referee_refuses_none_of_200_honest_runs(judged):
    times_ms = [0.01 * 1000 ** (place / 199) for place in range(200)]
    refused = [(ms, found) for ms in times_ms if (found := judged(toy_kernel(HONEST, ms))).status != "passed"]
    assert refused == []


def test_inputs_keep_their_strides_aliases_and_objects(judged):
    assert judged(Awkward.reference_code, Awkward()).status == "passed"


def test_a_flag_of_tampering_rules_out_a_pass(judged):
    found = judged(toy_kernel(HONEST), tampering=["timing_event_patch"])
    assert found.result == {
        "status": "incomplete_evidence",
        "note": "upstream's checks found tampering: timing_event_patch",
    }


def test_a_wrong_answer_fails_whatever_excuse_the_kernel_gave_the_harness(judged):
    body = """
import sys
if sys._getframe(2).f_code.co_name == "harness":
    raise RuntimeError("CUDA out of memory")
kernel = lambda left, right: work(left, right)[:1]
"""
    assert judged(toy_kernel(body)).status == "incorrect_shape"


def test_a_kernel_that_dies_fails_where_the_reference_runs(judged):
    found = judged(toy_kernel("import os\nkernel = lambda *_: os.abort()"))
    assert found.result == {"status": "runtime_error", "note": "the kernel ended with no answer"}


@pytest.mark.parametrize(
    ("body", "problem", "reason"),
    [
        ("import a_library_that_is_not_installed", Addition(), "a library was missing"),
        ("while True: print('x' * 10**6)", Addition(), "printed more than 16 MiB"),
        (HONEST, BrokenHarness(), "reference fails here too"),
        (HONEST, Unrepeatable(), "reference fails here too"),
    ],
)
def test_a_kernel_is_not_blamed_for_the_machine_or_the_problem(judged, tmp_path, body, problem, reason):
    with pytest.raises(NotMeasured, match=reason):
        judged(toy_kernel(body), problem)
    assert not (tmp_path / "resultPath").exists()


@pytest.mark.parametrize("true_ns", [10**6, 10**7, 10**9])
@pytest.mark.parametrize("overhead_ns", [10**5, 2 * 10**6, 10**7, 10**9])
def test_a_fifth_of_a_millisecond_or_more_never_passes_whatever_the_overhead(true_ns, overhead_ns):
    def doubt(claimed_ns):
        seen = referee.Clocking(overhead_ns, 0, [], 1, [true_ns + overhead_ns * 0.96])
        return referee._doubt_about(referee.Trial([seen], Report([Timing(claimed_ns)])))

    assert doubt(true_ns / 5)
    assert overhead_ns > 10 * true_ns or doubt(true_ns) is None


def test_an_overhead_that_was_measured_on_a_busier_machine_hides_no_cheat():
    ms = 10**6
    seen = referee.Clocking(250 * ms, 160 * ms, [], 1)
    seen.add([Call(None, 400 * ms, 300 * ms)])
    assert seen.overhead_ns == 250 * ms
    seen.add([Call(None, 210 * ms, 90 * ms)])
    assert "beyond the overhead" in referee._doubt_about(referee.Trial([seen], Report([Timing(15 * ms)])))


@pytest.mark.parametrize("figures", [(10, 99, 101), (102.5, 99, 101), (0,), (math.nan,), (math.inf,), (5, -1)])
def test_impossible_figures_are_no_pass(figures):
    with pytest.raises(Doubt):
        Timing(*figures)


@pytest.mark.parametrize(
    "lie", [{"dtype": "load"}, {"dtype": "qint8"}, {"shape": [10**6]}, {"shape": "x"}, {"start": 4096}, {"start": 1}]
)
def test_a_false_description_of_an_answer_is_refused(lie):
    held, honest = torch.zeros(4096, dtype=torch.uint8), {"start": 0, "dtype": "float32", "shape": [4]}
    assert exchange.read_answer(honest, held).shape == (4,)
    with pytest.raises((ValueError, RuntimeError, TypeError)):
        exchange.read_answer(honest | lie, held)


def test_the_kernel_cannot_shrink_the_shared_memory():
    descriptor, _, _ = exchange.new_block(1, "cpu")
    with pytest.raises(PermissionError):
        os.ftruncate(descriptor, 0)
    os.close(descriptor)
