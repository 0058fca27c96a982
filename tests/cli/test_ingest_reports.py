"""What `digest` and `ingest` make of files from KernelIndex, and what they say that they could not take over."""

import json

import pytest

from kiledger import load_manifests
from tests.support import manifests as m
from tests.support.commands import kiledger
from tests.support.shared import DATA, PAGES

CASES = DATA.parent / "cases"
needs_cases = pytest.mark.skipif(not CASES.is_dir(), reason="the folder `cases` is absent beside the sample data")
TOO_BIG = {"source": "s", "metrics": {"flops": 10**16}}


@pytest.fixture
def ingest(sqlite_desk):
    return lambda *arguments, **options: kiledger("ingest", *arguments, *sqlite_desk.flags, **options)


def run_row(run, **columns):
    bundle = {"run": run.document, "protocol": m.PROTOCOL.document, "environment": m.ENVIRONMENT.document}
    return {"table": "benchmark_runs", "row": {"manifest": json.loads(json.dumps(bundle)), **columns}}


def invalid_row(**columns):
    record = run_row(m.run(), **columns)
    record["row"]["manifest"]["run"]["spec"]["sourceNative"] = TOO_BIG
    return record


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def test_each_invalid_row_is_listed_and_the_rest_goes_in(sqlite_desk, ingest):
    successor, orphan, last = m.run(), m.run(), m.run()
    text = lines(
        invalid_row(id="old"),
        run_row(successor, id="new", supersedesId="old"),
        {"table": "workloads", "row": {"id": "w", "manifest": None}},
        run_row(orphan, id="orphan", supersedesId="nowhere"),
        run_row(last, supersedesId="orphan"),
    )
    size = sqlite_desk.size
    assert "--skip-invalid" in ingest("-", stdin=text, code=1).err and sqlite_desk.size == size
    report = ingest("-", "--skip-invalid", "--json", stdin=text).json
    assert [(row["line"], row["name"], row["code"]) for row in report["invalidRows"]] == [
        (1, "fictional", "NUMBER_OUT_OF_RANGE"),
        (3, "w", "INVALID_FIELD"),
        (4, "fictional", "INVALID_FIELD"),
    ]
    assert (report["runs"], report["superseded"]) == ([successor.digest, last.digest], 0)
    assert kiledger("digest", "-", "--skip-invalid", "--json", stdin=text).json["invalidRows"] == report["invalidRows"]


def test_a_catalogue_of_invalid_rows_alone_fails():
    assert "NO_VALID_ROW" in kiledger("digest", "-", "--skip-invalid", stdin=lines(invalid_row()), code=1).err


@pytest.mark.parametrize(
    ("damage", "code"),
    [
        (lines(run_row(m.run(), runDigest=m.fake_digest(1))), "DIGEST_MISMATCH"),
        (lines(run_row(m.run()))[:200], "MALFORMED_JSON"),
    ],
    ids=["edited", "cut"],
)
def test_damage_is_never_skipped(sqlite_desk, ingest, damage, code):
    size = sqlite_desk.size
    error = ingest("-", "--skip-invalid", stdin=lines(run_row(m.run())) + damage, code=1).err
    assert code in error and "--skip-invalid" not in error and sqlite_desk.size == size


def test_a_run_is_early_only_if_the_missing_manifests_would_have_mattered(sqlite_desk, ingest):
    def early(*manifests):
        text = json.dumps([each.document for each in manifests])
        return [run["lacks"] for run in ingest("-", "--json", stdin=text).json["earlyRuns"]]

    first, complete = m.run(evidence=m.LOGS), m.run(evidence=m.LOGS)
    assert early(m.run()) == [], "it has no raw evidence"
    assert early(first, m.WORKLOAD) == [{"implementation": m.IMPLEMENTATION.digest}]
    assert early(first) == [], "it is there already"
    assert early(complete, m.IMPLEMENTATION) == []
    assert (sqlite_desk.level(first.digest), sqlite_desk.level(complete.digest)) == ("reported", "reproducible")


def test_a_claimed_level_is_reported_until_the_log_has_its_reruns(sqlite_desk, ingest):
    def unproved(**columns):
        report = ingest("-", "--json", stdin=lines(run_row(run, **columns))).json
        return [(each["claimed"], each["level"]) for each in report["unprovedLevels"]]

    sqlite_desk.ingest(run := m.run())
    assert unproved(reproducedByKernelindex=False, independentReplicationCount=0) == []
    assert unproved(reproducedByKernelindex=True) == [("verified", "reported")]
    sqlite_desk.rerun(run.digest, sqlite_desk.runner())
    assert unproved(reproducedByKernelindex=True) == []
    assert unproved(independentReplicationCount=2) == [("replicated", "verified")]


@needs_cases
@pytest.mark.parametrize("name", ["api-run.json", "run-page-served.html"])
def test_a_run_saved_from_the_site_has_its_digest_protocol_and_environment(name):
    items = kiledger("digest", CASES / name, "--json").json["items"]
    assert items[0]["digest"] == PAGES["sol-7003"]
    assert [item["kind"] for item in items] == ["BenchmarkRun", "BenchmarkProtocol", "ExecutionEnvironment"]


@needs_cases
def test_a_title_is_stored_as_the_browser_showed_it(sqlite_desk, ingest):
    ingest(CASES / "run-page-browser-amp.html")
    assert sqlite_desk.view(PAGES["sol-7003"]).identity.title == "R&D team · example"


@needs_cases
@pytest.mark.parametrize(
    ("name", "software"),
    [
        ("ki-tab-before-comment.yaml", {"driver": "550"}),
        ("ki-nel-digest-differs.yaml", {"driver": "a\x85b", "kernel": "a\u2028b"}),
    ],
    ids=["tab", "nel"],
)
def test_yaml_has_the_digest_of_its_meaning_in_version_1_2(name, software):
    hardware = {"vendor": "nvidia", "product": "B200", "architecture": "sm_100"}
    meant = m.manifest("ExecutionEnvironment", {"hardware": hardware, "software": software})
    kiledger("digest", CASES / name, "--expect", meant.digest)


@needs_cases
def test_one_huge_metric_need_not_stop_a_catalogue(ingest):
    file = CASES / "ki-catalogue-big-metric.jsonl"
    refused, done = ingest(file, code=1), ingest(file, "--skip-invalid")
    for said in ("line 2", "sol-submission-7003", "metrics.flops", "NUMBER_OUT_OF_RANGE"):
        assert said in refused.err and said in done.err
    assert "--skip-invalid" in refused.err
    assert f"run {PAGES['sol-7003']}" in done.out and "Skipped 1 invalid row." in done.out


@needs_cases
def test_a_bundle_ahead_of_its_catalogue_is_warned_of(sqlite_desk, ingest):
    run = load_manifests(CASES / "order-bundle.json")[0]
    warning = ingest(CASES / "order-bundle.json").err
    assert "`reported` for good" in warning
    assert run.spec.workload_digest in warning and run.spec.implementation_digest in warning
    assert ingest(CASES / "order-catalogue.jsonl").err == "" and sqlite_desk.level(run.digest) == "reported"


@needs_cases
def test_a_bundle_given_with_its_catalogue_loses_nothing(sqlite_desk, ingest):
    done = ingest(CASES / "order-bundle.json", CASES / "order-catalogue.jsonl", "--json")
    assert done.err == "" and sqlite_desk.level(done.json["runs"][0]) == "reproducible"


@needs_cases
def test_the_sites_word_changes_no_level_and_a_new_title_no_metadata(sqlite_desk, ingest):
    assert "claims a rerun that the log lacks" in ingest(CASES / "site-says-verified.jsonl").out
    before = sqlite_desk.view("6c043f23")
    assert before.evidence.level == "reported"
    retitled = ingest(CASES / "retitled.jsonl").out
    assert "metadata of 1 manifest differs" in retitled and f"{before.digest} in " in retitled
    assert sqlite_desk.view(before.digest) == before
