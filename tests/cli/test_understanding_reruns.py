"""`rerun check`, a rerun's environment, requests that are stuck, and runs derived under another protocol."""

import json
from pathlib import Path

import pytest

from keys.encoding import sha256_name
from tests.support import manifests as m
from tests.support.commands import kiledger
from tests.support.harness_files import lines, suite_run, suite_traces

OWN_PROTOCOL = m.manifest(
    "BenchmarkProtocol",
    {
        "harness": {"name": "own"},
        "measurement": {"timer": "cuda_events", "primaryStatistic": "median", "samples": 3},
        "devicePolicy": {"clocksLocked": True},
    },
    title="Fixed clocks",
)


def stack(torch, cuda, **more):
    software = {"framework": {"name": "pytorch", "version": torch}, "cudaToolkit": cuda}
    return m.manifest("ExecutionEnvironment", {**m.ENVIRONMENT.document["spec"], "software": software, **more})


def saved(name, content):
    Path(name).write_text(content if isinstance(content, str) else json.dumps(getattr(content, "document", content)))
    return name


@pytest.fixture
def lab(served, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KILEDGER_URL", served.url)
    return served.runner()


def answer(served, lab, run, file, environment=m.ENVIRONMENT):
    request = served.request(run, lab)
    flags = ["--environment", saved("environment.json", environment), "--key", served.key_file(lab)]
    return request, kiledger("rerun", "submit", request, "--from", file, *flags)


def test_a_result_is_held_to_its_raw_output(served, lab):
    run = served.run()
    request, _ = answer(served, lab, run, saved("raw", {"samplesNs": [990, 1010, 1030]}))
    for name in (request, request[7:19], run, served.size - 1):
        checked = kiledger("rerun", "check", name, "raw", "--json").json
        assert [(each["signed"], each["same"]) for each in checked["figures"][1:]] == [("passed", True), (1010, True)]
    resaved = kiledger("rerun", "check", request, saved("resaved", Path("raw").read_text() + "\n"), "--json", code=1)
    assert [each["same"] for each in resaved.json["figures"]] == [False, True, True]
    assert "NO_RESULT" in kiledger("rerun", "check", served.request(run, lab), "raw", code=1).err


def test_a_runner_that_signs_another_value_than_its_output_gives_is_caught(served, lab):
    run, raw = served.run(), saved("raw", {"samplesNs": [5000]})
    request, logs = served.request(run, lab), {"uri": "u", "digest": sha256_name(Path(raw).read_bytes())}
    served.send(served.result(run, request, 1000, evidence={"logs": logs}), run, lab)
    assert "does not follow from this file" in kiledger("rerun", "check", request, raw, code=1).out


def test_other_software_is_named_everywhere(served, lab):
    old = stack("2.8.0", f"12.{served.size}")
    run = served.run(environmentDigest=served.ingest(old))
    _, submitted = answer(served, lab, run, saved("raw", "1000"), stack("2.11.0", "13.0"))
    (rerun,) = served.http.get(f"/v1/runs/{run}/reruns").json()["items"]
    assert (rerun["verdict"], rerun["environment"]["software"]) == ("confirmed", {"cuda": "13.0", "torch": "2.11.0"})
    assert rerun["softwareDifferences"][1] == {"name": "torch", "reported": "2.8.0", "rerun": "2.11.0"}
    assert served.http.get("/v1/reruns", params={"runner": lab.id}).json()["items"] == [rerun]
    kiledger("dossier", run, "-o", "dossier.json")
    verified = kiledger("verify", "dossier.json", "--log-key", served.log_key)
    pages = [served.http.get(path).text for path in (f"/runs/{run}", f"/reruns?runner={lab.id}")]
    for shown in (submitted.out, kiledger("show", run).out, verified.out, *pages):
        assert "torch 2.11.0 (the run had 2.8.0)" in shown


def test_what_the_harness_saw_outranks_what_the_operator_states(served, lab):
    run, suite = suite_run()
    if suite.digest not in served.originals:
        served.ingest(suite)
    answer(served, lab, served.ingest(run), saved("raw", lines(suite_traces())), stack("2.8.0", "12.8"))
    assert served.reruns(run.digest)[0].environment.software == {"cuda": "12.8", "torch": "2.9.0"}


def test_a_request_that_can_no_longer_be_answered_says_why_and_stays_open(served, lab):
    fallen, other = served.run(), served.run()
    served.request(fallen, lab), served.request(other, lab)

    def queue(**query):
        items = served.http.get("/v1/reruns", params={"runner": lab.id, **query}).json()["items"]
        return [(item["state"], item["blocked"]) for item in items]

    size = served.size
    served.retract(fallen)
    assert queue() == [("open", "RUN_NOT_STANDING"), ("open", None)]
    served.revoke(lab)
    assert queue() == [("open", "RUNNER_REVOKED")] * 2 and queue(at=size) == [("open", None)] * 2
    assert "cannot be answered: its runner" in kiledger("show", other).out
    assert "cannot be answered: its runner" in served.http.get(f"/runs/{other}").text


def derive(run, content, environment=m.ENVIRONMENT, **options):
    files = ["--protocol", saved("protocol.json", OWN_PROTOCOL), "--environment", saved("place.json", environment)]
    return kiledger("derive", run, *files, "--from", saved("own", content), "-o", "new.json", "--json", **options)


def test_a_derived_run_is_verified_on_its_own_and_linked_from_its_sibling(served, lab):
    source = served.run(implementationDigest=m.fake_digest("derived"))
    derived = derive(source, {"samplesNs": [700, 800, 5000]}).json
    assert derived["primary"] == {"metric": "latency", "statistic": "median", "unit": "ns", "value": 800}
    size = served.size
    assert kiledger("ingest", "new.json", "--key", served.home.admin_key_file, "--json").json["runs"] == [
        derived["run"]
    ]
    answer(served, lab, derived["run"], saved("again", {"samplesNs": [790, 810, 820]}))
    views = served.view(source), served.view(derived["run"])
    assert [view.evidence.level for view in views] == ["reported", "verified"] and views[0].cohort != views[1].cohort
    assert [[(each.digest, each.level) for each in view.siblings] for view in views] == [
        [(derived["run"], "verified")],
        [(source, "reported")],
    ]
    assert served.view(source, at=size).siblings == []
    assert f"/runs/{derived['run'][7:]}" in served.http.get(f"/runs/{source}").text
    assert derived["run"][7:19] in kiledger("show", source).out


@pytest.mark.parametrize(
    ("content", "environment", "said"),
    [
        ({"samplesNs": [700, 800]}, m.ENVIRONMENT, "has 2 samples, but the protocol takes 3"),
        ({"samplesNs": [1, 2, 3]}, stack("2", "1", settings={"clocksLocked": False}), "clocks locked false"),
        ({"samplesNs": [1, 2, 3], "hardware": "NVIDIA L4"}, m.ENVIRONMENT, "HARDWARE_MISMATCH"),
        ({"status": "incomplete_evidence"}, m.ENVIRONMENT, "NOT_MEASURED"),
    ],
)
def test_a_measurement_that_did_not_follow_the_protocol_is_not_derived(served, lab, content, environment, said):
    assert said in derive(served.run(), content, environment, code=1).err
    assert not Path("new.json").exists()
