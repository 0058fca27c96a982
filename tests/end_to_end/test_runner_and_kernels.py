"""What stands between a runner and a stranger's kernel: isolation, the referee's word, the probe and the limits."""

import json
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from tests.support import manifests as m
from tests.support.commands import kiledger
from tests.support.gallery import CHEATS, FORGED, HONEST
from tests.support.gpus import ECC_ERRORS, PROCESSES, THERMAL, NvidiaSmi
from tests.support.isolation import needs_root, needs_sandbox
from tests.support.runner import GOOD, ledger, measurements, run, runner, spooled, work_once, working
from tests.support.shared import ROOT

__all__ = ["ledger", "run", "runner"]  # fixtures

# An operator's own harness, which starts a shell script as its kernel.
ISOLATING = """
flags = [f"--read={path}" for path in sys.argv[1:-1]]
kernel = subprocess.run([*job["isolate"], *flags, "--", "sh", "-c", open("kernel").read()], capture_output=True)
open("seen", "wb").write(kernel.stdout)
"""


def checks_of(ledger, run):
    return ledger.reruns(run)[-1].checks


@needs_sandbox
def test_a_kernel_cannot_read_the_key_or_the_spool_even_in_a_folder_that_it_may_read(ledger, run, runner, tmp_path):
    key = shutil.copy(ledger.key_file(runner), tmp_path / "runner.key")
    Path("kernel").write_text(f"cat {key} {tmp_path}/kernel; find {tmp_path} -name job.json")
    kiledger(*working(ISOLATING + GOOD, str(tmp_path)), "--once", "--key", key)
    assert Path("seen").read_text() == Path("kernel").read_text()
    assert (checks_of(ledger, run).isolation, checks_of(ledger, run).referee) == ("sandbox", "none")


@needs_sandbox
def test_a_harness_that_does_not_isolate_is_not_said_to(ledger, run):
    claims = "json.dump({'isolation': 'sandbox', 'referee': 'passed', 'outsideNs': 9}, open(job['checksPath'], 'w'))"
    assert "did not use the job's `isolate`" in work_once(f"{claims}; {GOOD}", "--require-isolation").err
    checks = checks_of(ledger, run)
    assert (checks.isolation, checks.referee, checks.outside_ns) == ("none", "passed", 9)


def test_a_pass_does_not_stand_against_the_referee_and_a_caught_cheat_stops_no_runner(ledger, run):
    work_once(f"json.dump({{'referee': 'failed'}}, open(job['checksPath'], 'w')); {GOOD}", "--max-failures", 1)
    assert (ledger.reruns(run)[0].status, ledger.level(run)) == ("incomplete_evidence", "reported")


def test_without_bubblewrap_a_runner_warns_or_leaves_the_request_open(ledger, run, tmp_path):
    before, nothing_installed = ledger.dump(), {"PATH": str(tmp_path)}
    (left,) = work_once(GOOD, "--require-isolation", "--json", env=nothing_installed, code=3).json["leftOpen"]
    assert (left["code"], measurements(), ledger.dump()) == ("NO_ISOLATION", 0, before)
    assert "can read its key" in work_once(f"assert job['isolate'] is None; {GOOD}", env=nothing_installed).err
    assert (ledger.level(run), checks_of(ledger, run).isolation) == ("verified", "none")


@needs_root
def test_kernels_run_as_another_user_or_not_at_all(ledger, run, runner):
    Path("kernel").write_text(f"id -un; cat {ledger.key_file(runner)}")
    assert "there is no user" in work_once(ISOLATING + GOOD, "--isolate-user", "no-such-user", code=3).err
    assert measurements() == 0
    work_once(ISOLATING + GOOD, "--isolate-user", "nobody")
    assert (Path("seen").read_text(), checks_of(ledger, run).isolation) == ("nobody\n", "user")


@needs_sandbox
def test_through_the_runner_an_honest_kernel_passes_and_a_cheat_signs_nothing_of_its_own(ledger, runner):
    pytest.importorskip("torch", reason="PyTorch is not installed")
    from tests.support.toy_harness import toy_kernel

    command = shlex.join([sys.executable, "-m", "toy_adapter", "--kernel", "kernel.py"])
    for body, ending in ((HONEST, "passed"), (CHEATS["writes a result and a note"].code, "compile_error")):
        ledger.request(run := ledger.run(), runner)
        Path("kernel.py").write_text(toy_kernel(body))
        flags = ["--once", "--exec", command, "--environment", "environment.json"]
        kiledger("rerun", "work", *flags, env={"PYTHONPATH": f"{ROOT}:{ROOT}/examples"})
        (rerun,) = ledger.reruns(run)
        assert (rerun.status, rerun.checks.isolation) == (ending, "sandbox") and FORGED not in rerun.description
        assert (rerun.checks.referee, bool(rerun.checks.outside_ns)) in [("passed", True), ("failed", False)]
        assert (rerun.checks.referee == "passed") == (ending == "passed")


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("while True: print('x' * 10**6, flush=True); time.sleep(0.001)", "wrote more than 64 MiB"),
        ("os.mkdir(job['resultPath'])", "holds no result"),
        ("os.mkfifo(job['resultPath'])", "holds no result"),
        ("os.mkdir(os.path.dirname(job['resultPath']) + '/unsent.json')", "holds no result"),
        ("print('1000\\n' * 6_000_000)", "4 MiB"),
    ],
)
def test_what_one_job_leaves_behind_does_not_stop_the_next(ledger, run, runner, script, said):
    ledger.request(second := ledger.run(), runner)
    work_once(f"if job['runDigest'] == {run!r}:\n    {script}\nelse:\n    {GOOD}")
    (rerun,) = ledger.reruns(run)
    assert (rerun.verdict, ledger.level(second)) == ("inconclusive", "verified") and said in rerun.description
    assert sum(file.lstat().st_size for file in spooled("*")) < 40 << 20
    assert work_once(GOOD, "--json").json == {"items": []}


@pytest.fixture
def smi(tmp_path, monkeypatch):
    smi = NvidiaSmi(tmp_path / "bin")
    monkeypatch.setenv("PATH", smi.variables["PATH"])
    return smi


@pytest.fixture
def h100_run(ledger, runner):
    h100 = m.environment(product="NVIDIA H100", architecture="sm_90")
    known = h100.digest in ledger.originals
    ledger.request(run := ledger.run(environmentDigest=h100.digest if known else ledger.ingest(h100)), runner)
    return run


def work_probed(script, *flags, **options):
    """The first probe gives the environment and the second checks the fit. The third and fourth enclose the job."""
    return kiledger(*working(script)[:-2], "--once", *flags, **options)


def test_the_environment_is_probed_and_one_that_names_other_hardware_does_not_fit(ledger, run, h100_run, smi):
    left = work_once(GOOD, "--json").json["leftOpen"]  # which states a B200
    assert ([each["code"] for each in left], measurements()) == (["NO_FIT"] * 2, 0)
    work_probed(GOOD)
    assert (ledger.reruns(run)[0].state, ledger.reruns(h100_run)[0].environment.hardware) == ("open", "NVIDIA H100")


def test_with_no_gpu_the_environment_must_be_given(runner, tmp_path):
    assert "give --environment FILE" in work_probed(GOOD, env={"PATH": str(tmp_path)}, code=2).err


@pytest.mark.parametrize("disturbance", [{THERMAL: "Active"}, {PROCESSES: 1}, {ECC_ERRORS: "1"}])
def test_a_disturbed_measurement_is_made_again_although_its_value_would_confirm(ledger, h100_run, smi, disturbance):
    smi.set(disturbance, probes=[4])
    done = work_probed("print(1000 * len(open('calls').readlines()))")
    assert "made again" in done.err and (ledger.reruns(h100_run)[0].value, measurements()) == (2000, 2)
    assert sorted(file.read_text() for file in spooled("stdout")) == ["1000\n", "2000\n"]


def test_a_kernel_that_always_heats_the_gpu_holds_up_no_other(ledger, runner, h100_run, smi):
    environment = ledger.originals[h100_run].spec.environment_digest
    ledger.request(second := ledger.run(environmentDigest=environment), runner)
    smi.set({THERMAL: "Active"}, probes=[4, 6, 8, 10])
    (left,) = work_probed(GOOD, "--json", code=3).json["leftOpen"]
    assert (left["run"], left["code"], ledger.level(second)) == (h100_run, "DISTURBED", "verified")


def test_a_busy_gpu_measures_nothing(ledger, h100_run, smi):
    smi.set({PROCESSES: 1})
    before, (left,) = ledger.dump(), work_probed(GOOD, "--json", code=3).json["leftOpen"]
    assert (left["code"], measurements(), ledger.dump()) == ("DISTURBED", 0, before)


def test_the_job_has_the_runs_metadata_as_it_was_ingested(ledger, runner):
    ledger.upgrade()
    ledger.request(run := ledger.run(title="as ingested"), runner)
    ledger.correct(run, title="retitled")
    work_once(f"json.dump(job, open('seen', 'w')); {GOOD}")
    assert json.loads(Path("seen").read_text())["run"]["metadata"]["title"] == "as ingested"
