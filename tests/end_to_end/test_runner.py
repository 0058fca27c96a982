"""`kiledger rerun work` against a real server, with real harness processes."""

import base64
import configparser
import json
import os
import shlex
import signal
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest
from msgspec.structs import replace

from keys.ed25519 import PrivateKey
from kiledger.client.client import LedgerClient
from kiledger.client.connection import Connection
from kiledger.runner.process import split_command
from ledger.errors import Unavailable
from tests.support import manifests as m
from tests.support.commands import kiledger
from tests.support.harness_files import lines, suite_run, suite_traces
from tests.support.isolation import needs_sandbox
from tests.support.runner import (
    GOOD,
    SPAWNS,
    WAITS,
    child_is_gone,
    in_background,
    ledger,
    measurements,
    run,
    runner,
    spooled,
    wait_for,
    work_once,
    working,
)
from tests.support.shared import ROOT

__all__ = ["ledger", "run", "runner"]  # fixtures


def test_two_runners_take_a_run_from_reported_to_replicated(ledger, runner):
    run, second = ledger.run(), ledger.runner("south", "s1")
    command = [*working(GOOD), "--interval", "0.1", "--json"]
    with in_background(*command) as north, in_background(*command, "--key", ledger.key_file(second)) as south:
        levels = [ledger.level(run)]
        for key, process in ((runner, north), (second, south)):
            ledger.request(run, key)
            wait_for(lambda: ledger.reruns(run)[-1].verdict)
            assert json.loads(process.stdout.readline())["deviation"] == 0.01
            levels.append(ledger.level(run))
        assert "RUNNER_BUSY" in work_once(GOOD, code=1).err
        north.terminate()
        assert north.wait(10) == 0
    assert (levels, measurements()) == (["reported", "verified", "replicated"], 2)
    kiledger("dossier", run, "-o", "dossier.json")
    assert kiledger("verify", "dossier.json", "--log-key", ledger.log_key, "--json").json["level"] == "replicated"
    assert kiledger("verify", spooled("receipt.json")[0], "--log-key", ledger.log_key, "--json").json["ok"]


@pytest.mark.parametrize(
    ("script", "verdict", "said"),
    [
        ("print('2us')", "diverged", "outside the tolerance"),
        ("json.dump({'samplesUs': [1]}, open(job['resultPath'], 'w')); print([5])", "confirmed", "+0.00%"),
        ("""print('{"status": "incorrect_numerical"}')""", "failed", "incorrect_numerical"),
        ("""print('{"status": "runtime_error"}', flush=True); os.kill(os.getpid(), 9)""", "failed", "signal 9"),
        ("print('shape'); print([1000, 1000])", "inconclusive", "must be the whole text"),
        (GOOD + "; shutil.rmtree(os.path.dirname(sys.argv[-1]))", "inconclusive", "removed its output"),
        (GOOD + "; sys.exit(3)", "inconclusive", "exited with status 3"),
        (GOOD + "; sys.stdout.flush(); os.kill(os.getpid(), 9)", "inconclusive", "died by signal 9"),
        ("sys.stdout.buffer.write(bytes(range(256)))", "inconclusive", "its output: is not a text file"),
        ("pass", "inconclusive", "its output: holds no result"),
        (
            "print(json.dumps({'samplesNs': [1000], 'hardware': 'NVIDIA H200'}))",
            "inconclusive",
            "measured on NVIDIA H200",
        ),
    ],
)
def test_every_outcome_is_submitted(ledger, run, tmp_path, script, verdict, said):
    done = work_once(script)
    (rerun,) = ledger.reruns(run)
    assert rerun.verdict == verdict and said in done.out + done.err
    assert (rerun.status == "incomplete_evidence") == (verdict == "inconclusive")
    assert str(tmp_path).encode() not in ledger.entries()[-1].payload
    assert (work_once(script, "--json").json, measurements()) == ({"items": []}, 1)


def test_traces_with_a_failed_case_count_although_the_harness_exits_with_1(ledger, runner):
    run, _ = map(ledger.ingest, suite_run())
    for status, code in (("PASSED", 0), ("INCORRECT_SHAPE", 1)):
        ledger.request(run, runner)
        work_once(f"print({lines(suite_traces(status=status))!r}); sys.exit({code})")
    assert [(each.verdict, each.value) for each in ledger.reruns(run)] == [("confirmed", 4000), ("failed", None)]


def test_a_hung_harness_is_inconclusive_and_its_whole_group_is_killed(ledger, run):
    assert "stopped after 1 s" in work_once(SPAWNS + "time.sleep(60)", "--timeout", 1).err
    assert (ledger.reruns(run)[0].verdict, ledger.reruns(run)[0].status) == ("inconclusive", "incomplete_evidence")
    wait_for(child_is_gone)


def test_a_killed_runner_takes_its_harness_along_and_the_request_stays_open(ledger, run):
    with in_background(*working(SPAWNS + "time.sleep(60)")) as process:
        wait_for(Path("started").exists)
        assert not child_is_gone()
        process.send_signal(signal.SIGKILL)
    wait_for(child_is_gone)
    assert ledger.reruns(run)[0].state == "open"
    assert "confirmed" in work_once(GOOD).out


def test_a_runner_killed_before_sending_delivers_on_restart(ledger, run):
    with in_background(*working(WAITS + GOOD)) as process:
        wait_for(Path("started").exists)
        ledger.server.kill()
        try:
            Path("go").touch()
            wait_for(lambda: spooled("unsent.json"))
            process.kill()
            process.wait()
        finally:
            ledger.server.start()
    saved = json.loads(spooled("unsent.json")[0].read_text())
    assert ledger.reruns(run)[0].state == "open"
    assert "confirmed" in work_once("sys.exit(1)").out
    assert (ledger.entries()[-1].payload, measurements()) == (base64.b64decode(saved["payload"]), 1)
    assert not spooled("unsent.json")


def test_a_polling_runner_outlasts_an_outage(ledger, run):
    with in_background(*working(WAITS + GOOD), "--interval", 0.1, "--retry-for", 0):
        wait_for(Path("started").exists)
        ledger.server.kill()
        try:
            Path("go").touch()
            wait_for(lambda: spooled("unsent.json"))
        finally:
            ledger.server.start()
        wait_for(lambda: spooled("sent.json"))
    assert (ledger.level(run), measurements()) == ("verified", 1)


@pytest.mark.parametrize(("step", "arrives"), [("sign", False), ("submit", False), ("submit", True)])
def test_a_failure_after_the_harness_neither_loses_nor_repeats_a_measurement(ledger, run, step, arrives):
    real, size = getattr(LedgerClient, step), ledger.size

    def failing(*arguments, **options):
        if arrives:
            real(*arguments, **options)
        raise Unavailable("UNREACHABLE", "the test", "cut the line")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(LedgerClient, step, failing)
        work_once(GOOD, code=3)
    assert ledger.size == size + arrives
    assert "confirmed" in work_once(GOOD).out
    assert (ledger.size, measurements()) == (size + 1, 1)


def test_a_restart_signs_old_output_with_the_environment_it_was_measured_in(ledger, run):
    def failing(*_, **__):
        raise Unavailable("UNREACHABLE", "the test", "cut the line")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(LedgerClient, "sign", failing)
        work_once(GOOD, code=3)
    Path("environment.json").write_text(json.dumps(m.environment(product="NVIDIA H200").document))
    assert "confirmed" in work_once(GOOD).out and measurements() == 1


def test_the_output_is_on_disk_before_the_ending_is(run, monkeypatch):
    synced, real = [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda descriptor: (synced.append(os.fstat(descriptor).st_ino), real(descriptor)))
    work_once(GOOD)
    output, ending = (spooled(name)[0].stat().st_ino for name in ("stdout", "ending.json"))
    assert output in synced and ending in synced[synced.index(output) :]


def test_an_outage_reports_what_was_delivered_and_what_is_kept(ledger, run, runner, monkeypatch):
    ledger.request(ledger.run(), runner)
    real, size = LedgerClient.submit, ledger.size

    def only_once(client, envelope):
        if ledger.size > size:
            raise Unavailable("UNREACHABLE", "the test", "cut the line")
        return real(client, envelope)

    monkeypatch.setattr(LedgerClient, "submit", only_once)
    done = work_once(GOOD, "--json", code=3)
    assert [each["verdict"] for each in done.json["items"]] == ["confirmed"]
    assert done.json["error"]["code"] == "UNREACHABLE" and "the signed result is kept" in done.err


def test_a_request_that_cannot_count_is_left_open_with_the_reason(ledger, run):
    Path("other.json").write_text(json.dumps(m.environment(architecture="sm_103").document))
    size, elsewhere = ledger.size, [*working(GOOD)[:-1], "other.json", "--once", "--json"]
    (left,) = kiledger(*elsewhere).json["leftOpen"]
    assert (left["code"], left["run"]) == ("NO_FIT", run) and "architecture is sm_100" in left["reason"]
    ledger.retract(run)
    assert "stays open: the run is retracted" in work_once(GOOD).err
    assert (measurements(), ledger.size, ledger.reruns(run)[0].state) == (0, size + 1, "open")


def test_of_several_environments_the_one_that_fits_is_used(ledger, runner, run):
    other = m.environment(product="NVIDIA H200")
    Path("h 200.json").write_text(json.dumps(other.document))
    second = ledger.run(environmentDigest=ledger.ingest(other))
    ledger.request(second, runner)
    script = (
        "print(json.dumps({'samplesNs': [1000], 'hardware': job['runnerEnvironment']['spec']['hardware']['product']}))"
    )
    work_once(script, "--environment", "h 200.json")
    results = [ledger.reruns(each)[0] for each in (run, second)]
    assert [(each.verdict, each.environment.hardware) for each in results] == [
        ("confirmed", "NVIDIA B200"),
        ("confirmed", "NVIDIA H200"),
    ]


def test_a_harness_that_exits_75_leaves_the_request_open_and_is_tried_again(ledger, run):
    script = f"if not os.path.exists('gpu'): print('no GPU here', file=sys.stderr); sys.exit(75)\n{GOOD}"
    size = ledger.size
    (left,) = work_once(script, "--json", code=3).json["leftOpen"]
    assert (left["code"], left["reason"], ledger.size) == (
        "NOT_MEASURED",
        "the harness did not measure: no GPU here",
        size,
    )
    with in_background(*working(script), "--interval", "0.02") as process:
        wait_for(lambda: measurements() > 5)  # more than --max-failures
        assert (process.poll(), ledger.size) == (None, size)
        Path("gpu").touch()
        wait_for(lambda: ledger.level(run) == "verified")


def test_a_failed_check_runs_nothing(ledger, run, runner):
    ledger.request(ledger.run(), runner)
    size = ledger.size
    done = work_once(GOOD, "--check", "sh -c 'echo once >> checks; echo the fan is off; exit 9'", code=3)
    assert "check exited with status 9: the fan is off" in done.err
    assert (measurements(), ledger.size, Path("checks").read_text()) == (0, size, "once\n")


@pytest.mark.parametrize(
    ("printed", "breaks", "verdict", "checks"),
    [
        ("1000", True, "confirmed", 1),
        ("2000", True, "inconclusive", 2),
        ('{"status": "runtime_error"}', True, "inconclusive", 2),
        ("2000", False, "diverged", 2),
        ('{"status": "runtime_error"}', False, "failed", 2),
    ],
)
def test_a_result_against_the_run_counts_only_if_the_machine_is_still_sound(
    ledger, runner, printed, breaks, verdict, checks
):
    run = ledger.run()
    ledger.rerun(run, runner), ledger.request(run, runner)
    script = f"print({printed!r})" + "; open('broken', 'w')" * breaks
    work_once(script, "--check", "sh -c 'echo once >> checks; test ! -e broken'")
    assert (ledger.reruns(run)[-1].verdict, len(Path("checks").read_text().split())) == (verdict, checks)
    assert ledger.level(run) == ("verified" if breaks else "reported")


def test_a_restart_before_the_second_check_does_not_blame_the_kernel(ledger, run):
    kills_the_runner = "sh -c 'test ! -e calls || kill -9 $PPID'"
    with in_background(*working("print(2000)"), "--check", kills_the_runner) as process:
        assert process.wait(30) == -signal.SIGKILL
    assert "cut short by a restart" in work_once("print(2000)", "--check", "true").err
    assert (ledger.reruns(run)[0].verdict, measurements()) == ("inconclusive", 1)


@pytest.mark.parametrize("flags", [["--once"], ["--interval", "0.05"]])
def test_the_runner_stops_after_three_unusable_results_in_a_row(ledger, runner, flags):
    runs = [ledger.run() for _ in range(8)]
    for each in runs:
        ledger.request(each, runner)
    third_is_good = f"if len(open('calls').read().split()) == 3: {GOOD}"
    assert "TOO_MANY_FAILURES" in kiledger(*working(third_is_good), *flags, code=1, process=True).err
    verdicts = [ledger.reruns(run)[0].verdict for run in runs]
    assert verdicts == ["inconclusive"] * 2 + ["confirmed"] + ["inconclusive"] * 3 + [None] * 2


def test_unusable_results_add_up_over_runs_with_once(ledger, runner):
    for code in (0, 0, 1, 0):
        ledger.request(ledger.run(None, measurements=m.measured(5, unit="tflops")), runner)
        work_once(GOOD, code=code)


def test_a_machine_whose_settings_the_protocol_rules_out_does_not_measure(ledger, runner):
    locked = m.manifest("BenchmarkProtocol", m.PROTOCOL.document["spec"] | {"devicePolicy": {"clocksLocked": True}})
    ledger.request(ledger.run(protocolDigest=ledger.ingest(locked)), runner)
    free = m.manifest("ExecutionEnvironment", m.ENVIRONMENT.document["spec"] | {"settings": {"clocksLocked": False}})
    Path("environment.json").write_text(json.dumps(free.document))
    assert "clocks locked false, but the protocol asks for true" in work_once(GOOD).err
    assert measurements() == 0


def test_the_harnesss_notes_are_published_and_its_output_can_be_checked(ledger, run):
    work_once(f"print('the code matches', file=open(job['notesPath'], 'w')); {GOOD}")
    assert b"the code matches" in ledger.entries()[-1].payload
    assert "follows from this file" in kiledger("rerun", "check", run, spooled("stdout")[0]).out


@needs_sandbox
def test_the_systemd_unit_starts_a_runner_as_a_user_of_its_own(ledger, run, runner, monkeypatch):
    monkeypatch.setenv("KILEDGER_ENVIRONMENT", "environment.json")
    unit = configparser.ConfigParser(strict=False, interpolation=None)
    unit.read(ROOT / "deploy" / "kiledger-runner.service")
    assert unit["Service"]["User"] == "kiledger-runner"
    Path("runner.key").write_bytes(ledger.key_file(runner).read_bytes())
    line = unit["Service"]["ExecStart"].replace("\\\n", " ").replace("%d", ".")
    settings = {"${HARNESS}": working(GOOD)[3], "${CHECK}": "true"}
    with in_background(*[settings.get(word, word) for word in shlex.split(line)[1:]]) as process:
        wait_for(lambda: ledger.level(run) == "verified")
        process.terminate()
        assert process.wait(10) == 0


@pytest.mark.parametrize(
    "command", ["sh -c 'true > log; true'", "sh -c true", "true /elsewhere/bench.py", r'true "a|b" \;', "sh -o errexit"]
)
def test_a_command_that_may_be_right_is_let_through(command):
    assert split_command(command) == shlex.split(command)


def test_a_refused_result_is_set_aside(ledger, run, runner, monkeypatch):
    real = LedgerClient.submit

    def overtaken(client, envelope):
        ledger.send(ledger.result(run, ledger.reruns(run)[0].request), run, runner)
        return real(client, envelope)

    monkeypatch.setattr(LedgerClient, "submit", overtaken)
    assert work_once(GOOD, "--json", code=1).json["items"][0]["problem"]["code"] == "ALREADY_COMPLETED"
    assert len(spooled("refused.json")) == 1 and "No open requests" in work_once(GOOD).out


def test_the_harness_gets_the_job_as_a_file_and_nothing_of_the_key(ledger, runner):
    title = "$(touch owned); `touch owned`"
    run, key_file = ledger.run(title=title), ledger.key_file(runner)
    request = ledger.request(run, runner, expires_in=timedelta(seconds=100))
    secrets = {"KILEDGER_KEY_PASSPHRASE": "hunter2", "COPY": key_file.read_text(), "PLACE": str(key_file)}
    script = "json.dump([sys.argv[1:], dict(os.environ), job], open('seen', 'w'));" + GOOD
    kiledger(*working(script, "$HOME"), "--once", env=secrets | {"CUDA_VISIBLE_DEVICES": "3"})
    arguments, variables, job = json.loads(Path("seen").read_text())
    assert arguments == ["$HOME", variables["KILEDGER_JOB"]] and variables["CUDA_VISIBLE_DEVICES"] == "3"
    assert not {"KILEDGER_KEY", *secrets} & variables.keys() and not Path("owned").exists()
    assert (job["request"], job["runDigest"], job["run"]["metadata"]["title"]) == (request, run, title)
    assert (job["protocol"], job["workload"]) == (m.PROTOCOL.document, None)
    assert job["resultPath"] == variables["KILEDGER_RESULT"] and 60 < job["timeoutSeconds"] <= 90


def test_a_job_that_the_log_does_not_prove_is_never_run(ledger, run, runner):
    foreign, real = ledger.request(run, ledger.runner("south", "s1")), Connection.request

    def another_runners_request(client, **_):
        return [replace(ledger.reruns(run)[0], request=foreign)]

    def altered_dossier(connection, method, path, **options):
        response = real(connection, method, path, **options)
        if path.endswith("/dossier"):
            dossier = response.json()
            payload = base64.b64decode(dossier["events"][-1]["payload"]).replace(b"0.05", b"0.25")
            dossier["events"][-1]["payload"] = base64.b64encode(payload).decode()
            return type(response)(200, json=dossier)
        return response

    ledger.request(run, runner)
    ledger.attest(run)
    before = ledger.dump()
    for owner, name, lie, message in (
        (LedgerClient, "reruns", another_runners_request, "UNPROVED_REQUEST"),
        (Connection, "request", altered_dossier, f"event {ledger.size - 2}"),
    ):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(owner, name, lie)
            assert message in work_once(GOOD, code=1).err
    assert (ledger.dump(), measurements()) == (before, 0)
    assert "confirmed" in work_once(GOOD).out, "without the lies, the job runs"


def test_a_wrong_set_up_uses_up_no_request(ledger, run):
    before, python = ledger.dump(), shlex.quote(sys.executable)
    Path("script").write_text("#!/no/such/interpreter\n")
    Path("script").chmod(0o755)
    for flags, code, message in (
        (["--exec", f"{python} nosuch"], 2, "does not exist"),
        (["--exec", f"{python} -u nosuch.py"], 2, "does not exist"),
        (["--exec", "true 2>/dev/null"], 2, "no shell runs this"),
        (["--exec", "./script"], 2, "could not be started"),
        (["--exec", "no-such-program"], 2, "not a program"),
        (["--exec", "true | tee log"], 2, "no shell runs this"),
        (["--exec", "true 'open"], 2, "no closing quotation"),
        (["--environment", "my harness.py"], 2, "holds no manifest"),
        (["--timeout", "nan"], 2, "--timeout"),
        (["--key", ledger.key_file(PrivateKey.generate())], 1, "needs the role runner"),
    ):
        assert message in work_once(GOOD, *flags, code=code).err
    assert (ledger.dump(), measurements()) == (before, 0)


def test_the_example_harness_times_its_kernel_and_answers_for_no_other(ledger, run, runner):
    subprocess.run([sys.executable, ROOT / "examples" / "cpu_run.py", "cpu"], check=True)
    admin = ["--key", ledger.home.admin_key_file]
    (own,) = kiledger("ingest", "cpu", *admin, "--json").json["runs"]
    ledger.request(own, runner, 0.25)
    command = shlex.join([sys.executable, os.fspath(ROOT / "examples" / "cpu_harness.py")])
    kiledger("rerun", "work", "--once", "--exec", command, "--environment", "cpu/environment.json")
    (rerun,) = ledger.reruns(own)
    # Which of the two depends on what else this machine is doing.
    assert rerun.verdict in ("confirmed", "diverged") and rerun.value > 10_000
    assert len(set(json.loads(spooled("result")[0].read_text())["samplesNs"])) > 1
    assert ledger.reruns(run)[0].state == "open"
