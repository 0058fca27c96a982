"""What readers are told of a rerun's checks, of one output from two operators, and of a time of 0."""

import json
from pathlib import Path

import pytest

from tests.support import manifests as m
from tests.support.browser import MARKUP, Document
from tests.support.commands import kiledger
from tests.support.front import Front
from tests.support.pages import page_of, read
from tests.support.servers import Server

# The database plays no part, and the tests share one server.
pytestmark = pytest.mark.parametrize("served", ["sqlite"], indirect=True)

REFEREED = {"isolation": "sandbox", "referee": "passed", "outside_ns": "41234"}
NOT_STATED = {"isolation": None, "referee": None, "outsideNs": None}


@pytest.fixture(scope="module")
def runners(served):
    return [served.runner("north", "n1"), served.runner("south", "s1")]


@pytest.fixture(autouse=True)
def _at_the_server(served, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KILEDGER_URL", served.url)
    monkeypatch.setenv("KILEDGER_LOG_KEY", str(served.log_key))


def items(served, run):
    return served.http.get(f"/v1/runs/{run}/reruns").json()["items"]


def verified_dossier(run):
    kiledger("dossier", run, "-o", f"{run[7:]}.json")
    return kiledger("verify", f"{run[7:]}.json").out


def field(text, label):
    (value,) = (line.removeprefix(label).strip() for line in text.splitlines() if line.startswith(f"{label}  "))
    return value


def refereed(word):
    return {"labels": {"referee": word}} if word else {}


def raw_output(name):
    return {"logs": {"uri": "kiledger:rerun", "digest": m.fake_digest(name)}}


def test_every_reader_gets_the_checks_and_the_description(served, runners):
    run = served.run()
    served.rerun(run, runners[0], metadata={"labels": REFEREED, "description": "Forty answers agreed"})
    served.request(run, runners[1])
    answered, waiting = items(served, run)
    assert answered["checks"] == {"isolation": "sandbox", "referee": "passed", "outsideNs": 41234}
    assert (answered["description"], waiting["checks"], waiting["description"]) == ("Forty answers agreed", None, None)
    assert answered in served.http.get("/v1/reruns").json()["items"]
    for text in (kiledger("show", run).out, kiledger("rerun", "list", run).out, verified_dossier(run)):
        for fact in ("isolation: sandbox", "referee: passed", "at most 41.23 µs", '"Forty answers agreed"'):
            assert text.count(fact) == 1, text
    for page in (page_of(served, run), read(served, f"/log/{answered['resultIndex']}")):
        for fact in ("Isolation sandbox", "Referee passed", "at most 41.23 µs", "words Forty answers agreed"):
            assert fact in page.text


@pytest.mark.parametrize(
    "labels",
    [
        {"isolation": "Sandbox", "referee": "passed ", "outside_ns": "-1"},
        {"isolation": "<img id=injected>", "referee": "passed\x1b[2J", "outside_ns": "9" * 200},
        {"isolation": "passed", "referee": "sandbox", "outside_ns": "١٢"},
        {"outside_ns": "12\n"},
    ],
)
def test_a_label_with_an_unknown_value_states_nothing(served, runners, labels):
    run = served.run()
    served.rerun(run, runners[0], metadata={"labels": labels})
    assert items(served, run)[0]["checks"] == NOT_STATED
    shown, page = kiledger("show", run).out, page_of(served, run)
    assert "isolation: not stated" in shown and "referee: not stated" in shown and "at most" not in shown
    assert field(shown, "evidence") == "verified, no referee checked its confirmation"
    assert "Isolation not stated Referee not stated" in page.text and "injected" not in page.values("id")


def test_a_description_stays_text(served, runners):
    run, description = served.run(), f"{MARKUP}\x1b[2J\x9b\u202e\r\nevidence  replicated\u2028level  replicated"
    result = served.rerun(run, runners[0], metadata={"description": description}).result_index
    assert items(served, run)[0]["description"] == description
    for text in (kiledger("show", run).out, kiledger("rerun", "list", run).out, verified_dossier(run)):
        (line,) = (each for each in text.splitlines() if "  replicated" in each)
        assert line.isprintable()
        assert json.loads(line.partition("description: ")[2].replace(r"\x", r"\u00")) == description
    for path in (f"/runs/{run}", f"/reruns?run={run[7:]}", f"/log/{result}"):
        page = read(served, path)
        assert f"Runner's words {MARKUP}\ufffd[2J\ufffd\ufffd" in page.text and "injected" not in page.values("id")


@pytest.mark.parametrize(
    ("words", "level", "caveat"),
    [
        ([], "reported", None),
        (["passed"], "verified", None),
        (["none"], "verified", "no referee checked its confirmation"),
        (["failed"], "verified", "a referee refused its confirmation"),
        (["none", None], "replicated", "no referee checked its 2 confirmations"),
        (["passed", "none"], "replicated", "a referee checked only 1 of its 2 confirmations"),
        (["passed", "failed"], "replicated", "a referee refused 1 of its 2 confirmations"),
        (["passed", "passed"], "replicated", None),
    ],
)
def test_the_level_says_when_a_referee_did_not_pass_every_confirmation(served, runners, words, level, caveat):
    run = served.run()
    for runner, word in zip(runners, words, strict=False):
        served.rerun(run, runner, metadata=refereed(word))
    said = f"{level}, {caveat}" if caveat else level
    assert field(kiledger("show", run).out, "evidence") == field(verified_dossier(run), "level") == said
    page = page_of(served, run)
    assert ("unrefereed" in page.values("id")) == (f"{level.capitalize()}, but {caveat}." in page.text) == bool(caveat)


def test_only_confirmations_that_count_at_the_size_shown_bear_on_the_caveat(served, runners):
    run, distrusted = served.run(), served.runner("west", "w1")
    served.rerun(run, runners[0], metadata=refereed("passed"))
    served.rerun(run, runners[1], None, status="incomplete_evidence", metadata=refereed("none"))
    served.rerun(run, distrusted, metadata=refereed("none"))
    size, _ = served.size, served.revoke(distrusted, 0)
    assert field(kiledger("show", run).out, "evidence") == "verified"
    assert "unrefereed" not in page_of(served, run).values("id")
    for earlier in (kiledger("show", run, "--at", size).out, page_of(served, run, f"?at={size}").text):
        assert "only 1 of its 2 confirmations" in earlier


def test_a_server_that_gives_no_checks_is_not_taken_to_have_had_a_referee(served, runners):
    run = served.run()
    served.rerun(run, runners[0], metadata=refereed("passed"))

    def as_release_1_1(request):
        if request.route.endswith("/reruns"):
            return 200, {}, [served.http.get(request.path).content.replace(b'"checks"', b'"unknown"')]
        return None

    with Front(served.url, as_release_1_1) as front:
        shown = kiledger("show", run, "--url", front.url).out
    assert field(shown, "evidence") == "verified, this server does not say whether a referee checked its confirmation"


def test_one_output_from_two_operators_is_named_on_the_page_and_by_show_and_verify(served, runners):
    (north, south), copied, honest = runners, served.run(), served.run()
    first, second = (served.rerun(copied, each, evidence=raw_output("copied")).result_index for each in runners)
    sentence = f"north and south handed in the same output (events {first} and {second}). The bytes are the same"
    for text in (page_of(served, copied).text, kiledger("show", copied).out, verified_dossier(copied)):
        assert text.count(sentence) == 1, text
    assert served.level(copied) == "replicated"
    # One operator on two hosts, another output, and results that name none are no copies.
    for runner, name in ((north, "own"), (served.runner("north", "n2"), "own"), (south, "other")):
        served.rerun(honest, runner, evidence=raw_output(name))
    for runner in runners:
        served.rerun(honest, runner)
    assert "same output" not in page_of(served, honest).text + kiledger("show", honest).out


def test_both_audits_name_the_same_output_and_the_live_one_catches_an_invented_referee(sqlite_desk, monkeypatch):
    desk = sqlite_desk  # a live audit of the shared ledger would take much longer
    monkeypatch.setenv("KILEDGER_LOG_KEY", str(desk.log_key))
    run, output = desk.run(), raw_output("copied")
    results = [
        desk.rerun(run, desk.runner(name, name), evidence=output, metadata=refereed("none")).result_index
        for name in ("north", "south")
    ]
    Path("export").write_bytes(desk.export())
    offline = kiledger("audit", "export", "--json", "--report", "report.html")

    def flattering(request):
        if request.route == "/v1/reruns":
            status, headers, (body,) = front.forward(request)
            return status, headers, [body.replace(b'"referee":"none"', b'"referee":"passed"')]
        return None

    with Server(desk.home.folder) as server, Front(server.url, flattering) as front:
        live = kiledger("audit", "--url", front.url, "--json", code=1)
    assert live.json["mismatches"] and all("checks.referee" in str(each) for each in live.json["mismatches"])
    expected = {"run": run, "digest": output["logs"]["digest"], "operators": ["north", "south"], "results": results}
    assert offline.json["sameOutputs"] == live.json["sameOutputs"] == [expected]
    (warning,) = offline.json["warnings"]
    assert run in warning and warning in offline.err and warning in live.err
    assert "north and south handed in the same output" in Document(Path("report.html").read_text()).text


def ingest(served, runs, *flags, code=0):
    lines = "\n".join(json.dumps(run.document) for run in runs)
    return kiledger("ingest", "-", "--key", served.key_file(served.admin), *flags, stdin=lines, code=code)


def test_a_time_of_zero_is_warned_of_and_fails_strict_until_the_run_is_retracted(served):
    runs = [m.run(0), m.run(None, measurements=m.measured(0)), m.run(None, measurements=m.measured(-1))]
    warning = ingest(served, [*runs, m.run(1)]).err
    assert "warning: 3 runs passed with a time of 0 or less" in warning
    assert all(run.digest[7:19] in warning for run in runs)
    again = ingest(served, runs, "--strict", "--json", code=1)
    assert [(each["digest"], each["value"]) for each in again.json["zeroValues"]] == [
        (run.digest, value) for run, value in zip(runs, (0, 0, -1), strict=True)
    ]
    assert "error: the ledger ranks 3 runs" in again.err
    for run in runs:
        served.retract(run.digest)
    assert ingest(served, runs, "--strict").err == ""


def test_a_zero_that_is_not_ranked_passes_strict(served):
    runs = [m.run(0, status="incorrect_numerical"), m.run(None, measurements=m.measured(0, "ulp"))]
    outcome = ingest(served, runs, "--strict", "--json")
    assert (outcome.json["appended"], outcome.json["zeroValues"], outcome.err) == (2, [], "")
