"""Policy v3 in use: the runner's repeats, `rerun submit`, `void` and `calibrate`, and what readers see."""

import json
from datetime import timedelta
from pathlib import Path

import httpx
import pytest

from keys.ed25519 import PrivateKey
from kiledger.runner.calibration import calibration_of
from ledger.events import predicates as p
from tests.support import manifests as m
from tests.support.browser import Document
from tests.support.commands import kiledger
from tests.support.desk import Desk, granting
from tests.support.gpus import THERMAL, NvidiaSmi
from tests.support.runner import in_background, measurements, runner, spooled, wait_for, work_once, working
from tests.support.servers import Server
from tests.support.shared import EXAMPLES

__all__ = ["runner"]  # a fixture

# The harness does what the next item says: print it, or exit with 75.
FOLLOWS = """
step = {}[len(open("calls").readlines()) - 1]
sys.exit(75) if step is None else print(step)
"""


@pytest.fixture(scope="module")
def ledger(tmp_path_factory):
    with Desk(tmp_path_factory.mktemp("repeats") / "data") as desk, Server(desk.home.folder) as desk.server:
        desk.upgrade("v3")
        yield desk


@pytest.fixture
def run(ledger, runner):
    ledger.request(digest := ledger.run(), runner, repeats=5)
    return digest


def test_each_repeat_is_a_process_of_its_own_and_the_median_speaks_for_all(ledger, run):
    work_once("open('pids', 'a').write(f'{os.getpid()} ')" + FOLLOWS.format([1030, 990, 1500, 1010, 1000]))
    (rerun,) = ledger.reruns(run)
    assert (rerun.verdict, rerun.value, rerun.repeats_ns) == ("confirmed", 1010, (1030, 990, 1500, 1010, 1000))
    assert len(set(Path("pids").read_text().split())) == 5
    shown = kiledger("show", run).out
    assert "4 lay within ±5% of the reported value, 1 slower and 0 faster" in shown and "1.500 µs" in shown


def test_finished_repeats_outlive_an_exit_with_75_and_a_kill(ledger, run):
    hangs = "if len(open('calls').readlines()) == 5: open('started', 'w'); time.sleep(60)"
    script = hangs + FOLLOWS.format([1001, 1002, None, 1003, "never", 1004, 1005])
    work_once(script, code=3)
    with in_background(*working(script)):
        wait_for(Path("started").exists)
    work_once(script)
    assert ledger.reruns(run)[0].repeats_ns == (1001, 1002, 1003, 1004, 1005)
    assert json.loads(spooled("record.json")[0].read_text())["lostAttempts"] == 2


def test_only_three_attempts_may_come_to_nothing_once_a_repeat_is_known(ledger, run):
    script = FOLLOWS.format([None] * 4 + [1000, None, 1000, None, None])
    for _ in range(6):
        work_once(script, code=3)
    assert ledger.reruns(run)[0].state == "open"
    work_once(script)
    (rerun,) = ledger.reruns(run)
    assert (rerun.status, rerun.repeats_ns, measurements()) == ("incomplete_evidence", None, 9)
    assert "after 2 of 5 repeats, 3 attempts" in rerun.description


@pytest.mark.parametrize(("third", "verdict"), [('{"status": "incorrect_shape"}', "failed"), ("", "inconclusive")])
def test_one_repeat_that_does_not_pass_decides_and_is_not_drawn_again(ledger, run, third, verdict):
    work_once(FOLLOWS.format([1000, 1000, third, 1000, 1000, 1000]))
    assert (ledger.reruns(run)[0].verdict, measurements()) == (verdict, 3)


def test_a_result_states_the_weakest_check_of_its_repeats(ledger, run):
    refereed = "if len(open('calls').readlines()) > 1: json.dump({'referee': 'passed'}, open(job['checksPath'], 'w'))"
    work_once(refereed + FOLLOWS.format([990, 995, 1000, 1005, 1010]))
    assert ledger.reruns(run)[0].checks.referee == "none"


def test_the_output_of_a_measurement_that_was_made_again_is_published_too(ledger, runner, tmp_path):
    environment = ledger.ingest(m.environment(product="NVIDIA H100", architecture="sm_90"))
    ledger.request(run := ledger.run(environmentDigest=environment), runner, repeats=5)
    smi = NvidiaSmi(tmp_path / "bin")
    smi.set({THERMAL: "Active"}, probes=[4])  # the one after the first measurement
    script = FOLLOWS.format([4321, 1001, 1002, 1003, 1004, 1005])
    kiledger(*working(script)[:-2], "--once", env=smi.variables)
    assert ledger.reruns(run)[0].repeats_ns == (1001, 1002, 1003, 1004, 1005)
    (disturbed,) = json.loads(spooled("record.json")[0].read_text())["repeats"][0]["madeAgain"]
    reply = httpx.get(f"{ledger.server.url}/v1/artifacts/{disturbed['output']}")
    assert (reply.status_code, reply.content) == (200, b"4321\n")


def test_a_noisy_machine_does_not_stop_the_runner(ledger, run):
    work_once(FOLLOWS.format([800, 1200, 1000, 1200, 800]), "--max-failures", 1)
    assert ledger.reruns(run)[0].cause == "NOISY"


def test_submit_takes_one_file_for_each_repeat(ledger, run):
    files = []
    for value in (1001, 1005, 1003, 1002, 1004):
        Path(f"{value}.txt").write_text(f"{value} ns\n")
        files += ["--from", f"{value}.txt"]
    submit, before = ["rerun", "submit", run, "--environment", "environment.json"], ledger.dump()
    assert "has 1 values, but the request asks for 5" in kiledger(*submit, *files[:2], code=1).err
    assert kiledger(*submit, *files, "--dry-run", "--json").json["level"] == "verified" and ledger.dump() == before
    assert kiledger(*submit, *files, "--json").json["value"] == 1003


def test_calibrate_signs_nothing_and_advises_by_the_spread(ledger, run):
    before, script = ledger.dump(), FOLLOWS.format([1000, 1100, 900, 1000, '{"status": "runtime_error"}'])
    calibrate = ["rerun", "calibrate", run, *working(script)[2:], "--times", 4]
    assert "spread is 8.2%" in (said := kiledger(*calibrate).out) and "--repeats 21 --tolerance 0.08" in said
    assert "ended as runtime_error" in kiledger(*calibrate, code=1).err
    assert ledger.dump() == before
    steady, wild = calibration_of([1000, 1001, 999]), calibration_of([100, 1000, 3000])
    assert (steady.repeats, steady.tolerance, wild.repeats) == (5, 0.05, None)


def test_a_failure_is_explained_voided_by_two_admins_and_followed_by_every_reader(desk, tmp_path, small_sample):
    leader, second, north = desk.run(500), desk.run(), desk.runner()
    waiting = desk.request(second, north)
    assert "1 open rerun request" in kiledger("upgrade", "--to", "v3", *desk.flags).err
    assert desk.reruns(second)[0].blocked == "REQUEST_PREDATES_POLICY"
    kiledger("rerun", "void", waiting, "--reason", "superfluous", *desk.flags)
    assert [
        each["request"] for each in kiledger("rerun", "list", "--state", "voided", "--json", *desk.flags).json["items"]
    ] == [waiting]
    desk.rerun(leader, north, [400, 600, 500, 700, 300])
    failure = desk.fail(leader, north)
    desk.send(p.ArtifactPublished(), leader)  # which no dossier or history of that run may hold
    assert (desk.view(leader).ineligible, desk.ranking(second)) == (["FAILED_RERUN"], [(second, 1)])
    assert "an admin can void it" in kiledger("show", leader, *desk.flags).out

    other, _ = desk.set_quorum(2)
    act, void = tmp_path / "void.json", ["rerun", "void", failure.request, "--reason", "The GPU was faulty."]
    assert "QUORUM_NOT_MET" in kiledger(*void, *desk.flags, code=1).err
    kiledger(*void, "--sign-only", "-o", act, *desk.flags)
    assert "The GPU was faulty." in kiledger("approve", act, "--key", desk.key_file(other), *desk.flags).err
    size = desk.size
    kiledger("submit", act, *desk.flags)
    assert (desk.ranking(second), desk.view(leader, size).rank) == ([(leader, 1), (second, 2)], None)

    with Server(desk.home.folder, desk.home.database_url) as server:
        there = ["--url", server.url, "--log-key", desk.log_key]
        changes = kiledger("changes", "--run", leader, "--json", *there).json["items"]
        assert [(each["type"], each["after"]["failedRerun"]) for each in changes[1:]] == [
            ("rerun.completed", True),
            ("rerun.voided", False),
        ]
        kiledger("dossier", leader, "-o", tmp_path / "d.json", *there)
        verified = kiledger("verify", tmp_path / "d.json", "--log-key", desk.log_key, "--json").json
        assert [each["voided"] for each in verified["reruns"]] == [False, True] and not verified["contested"]
        assert [each["voidedBy"] for each in verified["reruns"]] == [None, "rerun.voided"]
        assert "artifact.published" not in kiledger("history", leader, *there).out
        kiledger("audit", *there, "--against", tmp_path / "d.json")
        page = httpx.get(f"{server.url}/runs/{leader[7:]}").text
        assert page.count('<path class="repeat"') == 5 and "It takes more than half within" in Document(page).text
        assert "voided before it was answered" in Document(httpx.get(f"{server.url}/runs/{second[7:]}").text).text


def test_on_an_older_log_the_server_refuses_a_tiny_tolerance_and_an_old_act(sqlite_desk):
    desk, run, north = sqlite_desk, sqlite_desk.run(), sqlite_desk.runner()
    with desk.refuses("TOLERANCE_TOO_NARROW"):
        desk.request(run, north, 0.009)
    desk.request(run, north, 0.01)
    desk.skew = -timedelta(days=8)
    act, desk.skew = desk.sign(*granting("admin", PrivateKey.generate())), timedelta()
    with desk.refuses("ACT_EXPIRED"):
        desk.submit(act)


def test_an_audit_of_an_older_log_names_hidden_results_and_lucky_confirmations(sqlite_desk, tmp_path):
    desk, north = sqlite_desk, sqlite_desk.runner()
    lucky, fair, hidden = desk.run(), desk.run(), desk.run()
    for run, values in ((lucky, (1200, 1000)), (fair, (1000, 1200, 1000))):
        for value in values:
            desk.rerun(run, north, value)
    requests = [desk.request(hidden, north) for _ in range(3)]
    desk.retract(hidden)
    for request, result in zip(requests, ({"value": 1000}, {"value": 1200}, {"status": "runtime_error"}), strict=True):
        desk.send(desk.result(hidden, request, **result), hidden, north)
    desk.send(p.RunReinstated(reason="r"), hidden)
    (tmp_path / "log").write_bytes(desk.export())
    done = kiledger("audit", tmp_path / "log", "--log-key", desk.log_key, "--json", "--report", tmp_path / "r.html")
    found = [(each["code"], each["run"]) for each in done.json["doubtfulResults"]]
    assert found == [("LUCKY_CONFIRMATION", lucky), *[("HIDDEN_BY_RETRACTION", hidden)] * 2]
    assert "after 1 had diverged" in done.err and "after 1 had diverged" in (tmp_path / "r.html").read_text()


def test_init_starts_under_v3_and_requests_then_ask_for_five_repeats(tmp_path):
    data = ["--data", tmp_path / "ledger"]
    kiledger("init", "--origin", "localhost/new", "--policy", "v3", *data), kiledger("keygen", tmp_path / "k")
    (run,) = kiledger("ingest", EXAMPLES / "fictional-softmax.json", "--json", *data).json["runs"]
    kiledger("key", "grant", tmp_path / "k", "--role", "runner", "--name", "n", "--operator", "n", "--host", "h", *data)
    kiledger("rerun", "request", run, "--runner", "n", *data)
    assert kiledger("rerun", "list", "--json", *data).json["items"][0]["repeats"] == 5
