"""`attest --from`, `rerun submit --from` and `check-source`, against a real server."""

import json
from pathlib import Path

import pytest

from keys.ed25519 import PrivateKey
from keys.encoding import sha256_name
from testbed.serving import free_port
from tests.support import manifests as m
from tests.support.commands import kiledger
from tests.support.desk import ORIGIN, Desk
from tests.support.harness_files import PROBLEM, kernelbench_run, lines, suite_run, suite_traces, timings, trace
from tests.support.servers import Server


@pytest.fixture(scope="module")
def ledger(tmp_path_factory):
    with Desk(tmp_path_factory.mktemp("harness") / "data") as desk, Server(desk.home.folder) as desk.server:
        desk.ingest(suite_run()[1])
        yield desk


@pytest.fixture
def run(ledger, tmp_path, monkeypatch):
    """A fresh suite run. The key is a stranger's, held as text in the environment, as CI holds it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KILEDGER_URL", ledger.server.url)
    monkeypatch.setenv("KILEDGER_KEY", ledger.key_file(PrivateKey.generate()).read_text())
    Path("traces.jsonl").write_text(lines(suite_traces(1.02)))
    Path("environment.json").write_text(json.dumps(m.ENVIRONMENT.document))
    return ledger.ingest(suite_run()[0])


@pytest.fixture
def runner(ledger, run, monkeypatch):
    key = ledger.runner()
    monkeypatch.setenv("KILEDGER_KEY", str(ledger.key_file(key)))
    return key


def submit(*arguments, file="traces.jsonl", **options):
    return kiledger("rerun", "submit", *arguments, "--from", file, "--environment", "environment.json", **options)


def test_attest_fills_in_the_figures_and_a_repeat_appends_nothing(ledger, run):
    shown = kiledger("attest", run, "--from", "traces.jsonl")
    assert "+2.00%" in shown.out
    assert shown.err == "warning: the file times fast, which may not be this run's kernel\n"
    size, again = ledger.size, kiledger("attest", run, "--from", "-", "--json", stdin=Path("traces.jsonl").read_text())
    assert (again.json["new"], ledger.size, ledger.level(run)) == (False, size, "reported")
    said = ledger.history(run)[-1].details
    assert (said["kind"], said["observedNs"]) == ("reproduced", 4080)
    assert said["environmentSummary"] == "NVIDIA_B200, torch 2.9.0"
    assert said["artifactDigest"] == sha256_name(Path("traces.jsonl").read_bytes())
    kiledger("attest", run, "--from", "traces.jsonl", "--kind", "environment_note", "--body", "Mine.")
    assert ledger.history(run)[-1].details == said | {"kind": "environment_note", "body": "Mine."}


@pytest.mark.parametrize(
    ("traces", "kind", "warning"),
    [
        (suite_traces(1.05), "reproduced", ""),
        (suite_traces(1.06), "could_not_reproduce", ""),
        (suite_traces(hardware="NVIDIA H100 PCIe"), "environment_note", "the hardware differs"),
        ([*suite_traces()[:2], trace(2, status="RUNTIME_ERROR")], "could_not_reproduce", "runtime_error"),
    ],
)
def test_the_file_decides_the_kind(run, traces, kind, warning):
    done = kiledger("attest", run, "--from", "-", "--json", stdin=lines(traces))
    assert done.json["kind"] == kind and warning in done.err


def test_only_a_complete_pass_can_be_filed_as_reproduced(ledger, run):
    before, claim = ledger.dump(), ["--kind", "reproduced", "--body", "Fine."]
    for traces, flags, message in (
        (suite_traces()[1:], [], "lacks 1 of 3 cases"),
        (suite_traces()[1:], claim, "NOT_A_REPRODUCTION"),
        (suite_traces(status="TIMEOUT"), claim, "filed as could_not_reproduce"),
        ([each | {"definition": "other"} for each in suite_traces()], claim, "another problem"),
    ):
        assert message in kiledger("attest", run, "--from", "-", *flags, stdin=lines(traces), code=1).err
    kiledger("attest", run, code=2)
    kiledger("attest", run, "--from", "traces.jsonl", "--observed", "1us", code=2)
    kiledger("attest", "-", "--from", "-", code=2)
    assert ledger.dump() == before


def test_attesting_from_a_file_offline(ledger, run):
    Path("run.json").write_text(json.dumps(ledger.originals[run].document))
    offline = ["--sign-only", "--origin", ORIGIN, "--url", f"http://127.0.0.1:{free_port()}"]
    signed = kiledger("attest", "run.json", "--from", "traces.jsonl", *offline)
    assert "counted against fast_1_total" in signed.err
    kiledger("submit", "-", stdin=signed.err + signed.out)
    assert ledger.history(run)[-1].details["observedNs"] == 4080


def test_a_baseline_of_another_variant_is_pointed_out(ledger, run):
    Path("baseline_time_torch_compile.json").write_text(json.dumps({"level1": {PROBLEM: timings(3.7)}}))
    done = kiledger("attest", ledger.ingest(kernelbench_run()), "--from", "baseline_time_torch_compile.json")
    assert "may time another variant" in done.err and "environment_note" in done.out
    Path("baseline_time_torch_compile.json").rename("baseline_time_torch (1).json")
    done = kiledger("attest", ledger.ingest(kernelbench_run()), "--from", "baseline_time_torch (1).json", "--json")
    assert (done.json["kind"], done.err) == ("reproduced", "")


def test_a_failure_that_the_run_reports_too_is_a_note(ledger, run):
    failed = ledger.run(None, status="runtime_error")
    for status, kind in (("runtime_error", "environment_note"), ("compile_error", "could_not_reproduce")):
        done = kiledger("attest", failed, "--from", "-", "--json", stdin=json.dumps({"status": status}))
        assert done.json["kind"] == kind


def test_flags_that_would_be_ignored_or_destroy_an_input_are_refused(ledger, run, runner):
    ledger.request(run, runner)
    before, traces, note = ledger.dump(), Path("traces.jsonl").read_text(), ["--kind", "reproduced", "--body", "Yes."]
    for command in (["attest", run], ["rerun", "submit", run, "--environment", "environment.json"]):
        assert "Only one file" in kiledger(*command, "--from", "-", "--key", "-", stdin=traces, code=2).err
        assert "is read by" in kiledger(*command, "--from", "traces.jsonl", "--receipt", "./traces.jsonl", code=2).err
    for flag in ("--problem", "--solution", "--sample", "--repeat", "--tolerance"):
        assert f"{flag} applies only" in kiledger("attest", run, *note, flag, 1, code=2).err
    assert "applies only" in kiledger("rerun", "submit", run, "--result", "run.json", "--repeat", 1, code=2).err
    assert (ledger.dump(), Path("traces.jsonl").read_text()) == (before, traces)


def test_another_platform_is_named_by_its_field(ledger, run, runner):
    ledger.request(run, runner)
    Path("environment.json").write_text(json.dumps(m.environment(architecture="sm_103").document))
    for flags in (["--dry-run"], []):
        assert "architecture is sm_100, but this environment states sm_103" in submit(run, *flags).err


def test_check_source_asks_a_named_ledger_for_what_the_runs_file_lacks(ledger, run):
    Path("run.json").write_text(json.dumps(ledger.originals[run].document))
    Path("traces.jsonl").write_text(lines(suite_traces(hardware="NVIDIA H200")))
    alone = kiledger("check-source", "run.json", "traces.jsonl", "--json")
    assert "counted against" in alone.err and "counted against" in alone.json["warnings"][0]
    helped = kiledger("check-source", "run.json", "traces.jsonl", "--url", ledger.server.url, "--json", code=1)
    assert helped.json["differences"][0].startswith("hardware")


@pytest.mark.parametrize(
    ("traces", "stated", "verdict", "level"),
    [
        (suite_traces(1.05), {}, "confirmed", "verified"),
        (suite_traces(0.9), {}, "diverged", "reported"),
        (suite_traces(status="REWARD_HACK"), {}, "failed", "reported"),
        (suite_traces()[:2], {}, "inconclusive", "reported"),
        (suite_traces(), {"architecture": "sm_103"}, "inconclusive", "reported"),
    ],
)
def test_a_dry_run_foretells_the_ledgers_answer(ledger, run, runner, traces, stated, verdict, level):
    request = ledger.request(run, runner)
    Path("traces.jsonl").write_text(lines(traces))
    Path("environment.json").write_text(json.dumps(m.environment(**stated).document))
    before, foretold = ledger.dump(), submit(request[7:19], "--dry-run", "--json").json
    assert f"The run would be {level}" in submit(run, "--dry-run").out
    assert (foretold.pop("dryRun"), foretold["verdict"], foretold["level"]) == (True, verdict, level)
    assert ledger.dump() == before
    assert foretold.items() <= submit(run, "--json").json.items()
    assert (ledger.reruns(run)[0].verdict, ledger.level(run)) == (verdict, level)
    assert "ALREADY_COMPLETED" in submit(request, "--dry-run", code=1).err


def test_submit_refuses_what_it_cannot_place(ledger, run, runner):
    assert "no open rerun request" in submit(run, code=1).err
    first, second = ledger.request(run, runner), ledger.request(run, runner)
    others, before = ledger.request(run, ledger.runner("south", "s1")), ledger.dump()
    assert f"({first[7:19]}, {second[7:19]})" in submit(run, code=1).err
    assert "WRONG_RUNNER" in submit(others, "--dry-run", code=1).err
    assert "neither a rerun request nor a run" in submit("deadbeef", code=1).err
    elsewhere = lines(suite_traces(hardware="NVIDIA H200"))
    assert "HARDWARE_MISMATCH" in submit(first, file="-", stdin=elsewhere, code=1).err
    kiledger("rerun", "submit", first, "--from", "traces.jsonl", code=2)
    assert ledger.dump() == before
    assert submit(run, "--request", second, "--json").json["request"] == second


def test_check_source_keeps_the_file_only_with_a_record_and_a_licence(sqlite_desk, tmp_path):
    desk, file = sqlite_desk, tmp_path / "traces.jsonl"
    desk.upgrade("v3"), desk.ingest(suite_run()[1]), file.write_text(lines(suite_traces()))
    run = desk.ingest(suite_run()[0])
    check, before = ("check-source", run, file, "--key", desk.home.admin_key_file, *desk.flags), desk.dump()
    for flags in (("--keep", "--record"), ("--keep", "--license", "MIT"), ("--record", "--license", "MIT")):
        assert "together" in kiledger(*check, *flags, code=2).err
    assert desk.dump() == before
    kiledger(*check, "--record", "--keep", "--license", "MIT")
    digest, size = desk.history(run)[-1].details["snapshotDigest"], desk.size
    assert kiledger("artifact", "get", digest, "-o", "-", *desk.flags).out == file.read_text()
    assert [json.loads(entry.payload)["predicate"].get("license") for entry in desk.entries()[-2:]] == ["MIT", None]
    kiledger(*check, "--record", "--keep", "--license", "MIT")
    assert desk.size == size


def test_check_source_records_each_outcome_once_and_changes_no_level(ledger, run):
    entry = {"id": 1, "kernel_name": "softmax", "is_correct": True, "latency_ms": 0.004, "fast_1_total": 3}
    for name, disqualified in (("same.json", False), ("changed.json", True)):
        Path(name).write_text(json.dumps({"data": {"submissions": [entry | {"is_disqualified": disqualified}]}}))
    before = ledger.dump()
    assert "matches in all 5 figures" in kiledger("check-source", run, "same.json").out
    assert "DIFFERS" in kiledger("check-source", run, "changed.json", code=1).out
    assert "NOT_ALLOWED" in kiledger("check-source", run, "same.json", "--record", code=1).err
    assert ledger.dump() == before
    record = ["--record", "--key", ledger.home.admin_key_file, "--json"]
    assert [kiledger("check-source", run, "same.json", *record).json["new"] for _ in range(2)] == [True, False]
    kiledger("check-source", run, "changed.json", *record, code=1)
    matched, differed = (item.details for item in ledger.history(run)[1:])
    assert matched == {"snapshotDigest": sha256_name(Path("same.json").read_bytes()), "outcome": "matches"}
    assert "disqualified" in differed["differences"][0] and ledger.level(run) == "reported"
    offline, document = {"KILEDGER_URL": f"http://127.0.0.1:{free_port()}"}, json.dumps(ledger.originals[run].document)
    assert (
        kiledger("check-source", "-", "same.json", "--json", stdin=document, env=offline).json["outcome"] == "matches"
    )
