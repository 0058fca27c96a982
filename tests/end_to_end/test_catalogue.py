"""KernelIndex's real catalogue and run pages, through the real command, server and browser.

Ingesting the catalogue is slow, so every test that needs a ledger with all of it is in this file.
"""

import io
import json
import sqlite3
from collections import Counter, defaultdict
from contextlib import closing

import pytest
import zstandard
from playwright.sync_api import expect

from kiledger.client.client import LedgerClient
from projections.queries import serving
from projections.queries.cohorts import record_page
from tests.support import manifests as m
from tests.support.browser import needs_chromium, visit
from tests.support.commands import kiledger
from tests.support.guides import code_blocks, follow_script
from tests.support.shared import DATA, PAGES, ROOT, catalogue, needs_data
from tests.support.shared import page as saved_page

pytestmark = needs_data

SOL_7003 = PAGES["sol-7003"]
# Lines of a saved page that ours words differently: its name, and its whole sentences.
REWORDED = ("Run 01a", "Marked passed", "No a", "Community attestations", "Cite this record (")


def catalogue_rows(table):
    with catalogue().open("rb") as file:
        lines = io.BufferedReader(zstandard.ZstdDecompressor().stream_reader(file))
        return [record["row"] for record in map(json.loads, lines) if record["table"] == table]


@pytest.fixture(scope="module")
def loaded(served):
    served.ingesting = ["--url", served.url, "--key", served.home.admin_key_file, "--json"]
    served.report = kiledger("ingest", catalogue(), *served.ingesting).json
    with LedgerClient(served.url) as served.client:
        served.views = {view.digest: view for view in served.client.runs()}
        served.catalogue_size = served.size
        kiledger("ingest", *map(saved_page, PAGES), *served.ingesting)
        yield served


@pytest.fixture
def url(loaded):
    return loaded.url


def test_every_manifest_is_ingested_once(loaded):
    assert loaded.report["manifests"] == loaded.report["appended"] == 19_765
    assert (loaded.report["appendedByKind"]["BenchmarkRun"], loaded.report["appendedByKind"]["ServingRun"]) == (
        7857,
        722,
    )
    size = loaded.size  # the guide, below, ingests the catalogue again
    again = kiledger("ingest", DATA / "run-pages", *loaded.ingesting).json
    assert (again["appended"], again["skipped"], loaded.size) == (0, again["manifests"], size)


def test_levels_and_ranks(loaded):
    benchmarks = [view for view in loaded.views.values() if view.identity.kind == "BenchmarkRun"]
    assert Counter(view.evidence.level for view in benchmarks) == {"reproducible": 175, "reported": 7682}
    ranked = [view for view in benchmarks if view.rank]
    assert (len(ranked), len({view.cohort.id for view in ranked})) == (7771, 1828)
    assert (
        len(list(loaded.client.runs(level="reproducible")))
        == loaded.http.get("/v1/totals").json()["levels"]["reproducible"]
        == 175
    )


def test_comparison_keys_sources_and_records_are_kernelindexs(loaded):
    rows = catalogue_rows("benchmark_runs")
    for row in rows:
        view = loaded.views[row["runDigest"]]
        assert (view.cohort.comparison_key, view.source.upstream_id) == (row["comparisonKey"], row["id"])
    assert {view.source.snapshot_digest for view in loaded.views.values()} == {m.sha256_name(catalogue().read_bytes())}
    digests = {row["id"]: row["runDigest"] for row in rows}
    cohorts = {view.cohort.comparison_key: view.cohort.id for view in loaded.views.values() if view.rank}
    with loaded.node.reading(loaded.catalogue_size) as reader:  # 1,828 requests would take much longer
        progressions = {key: record_page(reader, cohort, 1000, None).items for key, cohort in cohorts.items()}
    for key in sorted(cohorts)[::50]:
        assert list(loaded.client.records(key, loaded.catalogue_size)) == progressions[key]
    records = [record.digest for progression in progressions.values() for record in progression]
    assert len(records) == 2948
    assert set(records) == {digests[row["runId"]] for row in catalogue_rows("record_events")}


def test_serving_cohorts_are_kernelindexs(loaded):
    rows, cohorts = catalogue_rows("serving_runs"), defaultdict(list)
    for row in rows:
        view = loaded.views[row["runDigest"]]
        assert (view.serving.cohort_key, view.serving.accelerators) == (row["cohortKey"], row["totalAccelerators"])
        cohorts[row["cohortKey"]].append((view.digest, view.primary.value))
    assert (len(rows), len(cohorts)) == (722, 341)
    with loaded.node.reading() as reader:
        for key, runs in cohorts.items():
            items = serving.cohort_page(reader, key, 1000, None).items
            assert [(each.digest, each.value) for each in items] == sorted(runs, key=lambda run: -run[1])
    servings = {digest: view.serving for digest, view in loaded.views.items() if view.serving}
    for word, fits in (("vllm", lambda each: "vllm" in each.stack.lower()), ("fp8", lambda each: each.dtype == "fp8")):
        found = {view.digest for view in loaded.client.runs(q=word, source="mlperf-inference")}
        assert set() < {digest for digest, each in servings.items() if fits(each)} <= found < set(servings)


@pytest.mark.parametrize(
    ("name", "key", "rank"),
    [
        ("sol-7003", "d57bd705f8f5c5f2", 3),
        ("sol-39014", "26ac971513936cd6", 1),
        ("sol-19281", "f8b7956c7878f763", 4),
        ("kernelbench-matmul-diagonal", None, 1),
    ],
)
def test_the_four_pages(loaded, name, key, rank):
    view = kiledger("show", saved_page(name), "--url", loaded.url, "--json").json
    found = view["cohort"]["comparisonKey"]
    assert (view["digest"], found and found[7:23], view["rank"], view["evidence"]["level"]) == (
        PAGES[name],
        key,
        rank,
        "reported",
    )


def test_finding_runs(loaded):
    wanted = PAGES["sol-7003"]
    for name in ("afae1abe", "sol-execbench/7003", "sol-execbench/submission/7003"):
        assert "197.7 µs" in kiledger("show", name, "--url", loaded.url).out
    for query in ("Mir multimodal_rot", "submission/7003", wanted, wanted[7:15], "01a0352a"):
        assert wanted in [view.digest for view in loaded.client.runs(q=query)], query
    assert "KernelIndex id" in kiledger("show", "01a0352a", "--url", loaded.url, code=1).err
    assert len(list(loaded.client.runs(source="flashinfer-bench", hardware="b200"))) == 1844
    assert len(list(loaded.client.runs(q="flashinfer bench nvidia"))) == 1937


@pytest.fixture(scope="module")
def checked(loaded):
    return kiledger("rebuild", "--check", *loaded.flags, "--json", forked=True).json


def test_the_tables_are_what_a_replay_of_the_log_gives(loaded, checked):
    assert (checked["size"], checked["storedStateDigest"]) == (loaded.size, checked["stateDigest"])


@pytest.mark.extended
def test_the_tables_and_an_offline_audit_give_one_state_digest(loaded, checked, tmp_path):
    """test_compatibility.py and test_state_machine.py prove the same on smaller logs."""
    kiledger("export", "-o", tmp_path / "log.jsonl.zst", "--url", loaded.url)
    audited = kiledger("audit", tmp_path / "log.jsonl.zst", "--log-key", loaded.log_key, "--json", forked=True).json
    assert audited["size"] == loaded.size
    assert audited["stateDigest"] == checked["stateDigest"] == checked["storedStateDigest"]


def squeezed(text):
    return "".join(text.split())


@pytest.mark.parametrize("name", ["sol-7003", "sol-39014", "sol-19281"])
@needs_chromium
def test_a_run_page_says_what_the_saved_page_says(browser, url, name):
    saved = saved_page(name).read_text()
    start, end = saved.index("{"), saved.rindex("}") + 1
    # The export holds only three of the rivals of sol-19281.
    lines = (saved[:start] + saved[end:]).replace("Rank 19", "Rank 4").splitlines()
    with visit(browser, url, java_script_enabled=False) as page:
        page.goto(f"/runs/{PAGES[name]}")
        text = squeezed(page.locator("main").inner_text())
        assert json.loads(page.locator("#canonical").text_content()) == json.loads(saved[start:end])
    assert [line for line in lines if not line.startswith(REWORDED) and squeezed(line.rstrip("…")) not in text] == []


@needs_chromium
def test_a_run_without_its_workload_and_implementation_still_reads_well(browser, url):
    with visit(browser, url, java_script_enabled=False) as page:
        page.goto(f"/runs/{PAGES['kernelbench-matmul-diagonal']}")
        for said in (
            "implementationPyTorch eager",
            "workloadMatmul with diagonal",
            "implementation and workload manifests",
        ):
            expect(page.locator("#identity")).to_contain_text(said)
        expect(page.locator("#measurements")).to_contain_text("confidence953.697 ms to 3.703 ms")


@needs_chromium
def test_search_open_compare_note_and_verify(browser, url):
    with visit(browser, url) as page:
        page.goto("/")
        expect(page.locator(".totals")).to_contain_text("175 reproducible")
        for query in ("SF Tensor multimodal rotary", SOL_7003[7:17], "submission/7003", "Run 01a0352a"):
            page.get_by_role("searchbox").fill(query)
            with page.expect_navigation():
                page.keyboard.press("Enter")
            expect(page.locator(f"#runs a[href='/runs/{SOL_7003[7:]}']")).to_be_visible()
        page.locator(f"#runs a[href='/runs/{SOL_7003[7:]}']").click()

        page.get_by_text("Add a reproduction or note").click()
        page.locator("[name=body]").fill("Typed by a test.")
        page.locator("#attest").get_by_role("button", name="Sign and publish").click()
        expect(page.locator("#filed")).to_contain_text("Your note is in the log")
        expect(page.locator(".note .said")).to_have_text("Typed by a test.")
        expect(page.locator(".ladder [aria-current] strong")).to_have_text("reported")
        page.get_by_role("button", name="Verify").click()
        expect(page.locator("#verify .result")).to_contain_text("The proofs hold")

        page.get_by_role("link", name="Compare with #1").click()
        expect(page.locator("#verdict")).to_contain_text("so A is slower")
        page.get_by_role("link", name="comparison group").click()
        expect(page.locator("#ranking tbody tr")).to_have_count(3)
        expect(page.locator("#credits")).to_contain_text("NVIDIA SOL-ExecBench")


@pytest.mark.parametrize(
    ("source", "credit"),
    [
        ("kernelbench", "KernelBench (MIT)"),
        ("gpumode-kernelbot", "GPU Mode and the KernelBot dataset (June 9 Researcher Reciprocity License v1.0)"),
        ("flashinfer-bench", "FlashInfer-Bench (Apache-2.0)"),
        ("mlperf-inference", "MLPerf™ Inference by MLCommons"),
    ],
)
@needs_chromium
def test_each_source_is_credited_and_its_runs_verify(browser, url, source, credit):
    with visit(browser, url) as page:
        page.goto("/")
        page.get_by_label("Source").select_option(source)
        with page.expect_navigation():
            page.get_by_role("button", name="Search").click()
        expect(page.locator("#credits")).to_contain_text(credit)
        page.locator("#runs .lead a").first.click()
        page.get_by_role("button", name="Verify").click()
        expect(page.locator("#verify .result")).to_contain_text("The proofs hold")
        expect(page.locator("#credits")).to_contain_text(credit)


@needs_chromium
def test_no_page_is_wider_than_a_phone(browser, url):
    runs = [f"/runs/{digest}" for digest in PAGES.values()]
    others = ["/", "/cohorts/d57bd705", f"/compare?a={SOL_7003}", "/events", "/log/9000", "/keys", "/reruns", "/docs"]
    others += ["/?q=vllm", "/serving-cohorts/17713b9e", "/compare?a=rmsnorm+on+b200&b=cf776f5e"]
    with visit(browser, url, statuses=[409], viewport={"width": 320, "height": 640}, color_scheme="dark") as page:
        for path in runs + others:
            page.goto(path)
            page.evaluate("document.querySelectorAll('details').forEach((panel) => (panel.open = true))")
            assert page.evaluate("document.documentElement.scrollWidth") <= 320, path


def test_the_guide_for_kernelindex(loaded, tmp_path):
    """It comes last, since it changes the ledger."""
    run, spammer, there = PAGES["sol-7003"], tmp_path / "spammer.key", ("--url", loaded.url)
    admin, maintainer = ("--key", loaded.home.admin_key_file, *there), tmp_path / "maintainer.key"
    for file in (spammer, maintainer, runner := tmp_path / "runner.key"):
        kiledger("keygen", file)
    (
        kiledger("upgrade", "--to", "v3", *admin),
        kiledger("key", "grant", maintainer, "--role", "maintainer", "--name", "m", *admin),
    )
    kiledger("key", "grant", runner, "--role", "runner", "--name", "lab", "--operator", "o", "--host", "h", *admin)
    report = kiledger(
        "report", run, "--reason", "wrong_attribution", "--detail", "d", "--key", spammer, *there, "--json"
    )
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    names = {"CATALOGUE": catalogue(), "RUN": run, "REPORT": report.json["event"], "SPAMMER": spammer}
    (tmp_path / "sources").mkdir()
    (tmp_path / "machine.json").write_text(json.dumps(m.ENVIRONMENT.document))
    names |= {"SOURCES": "sources", "KILEDGER_URL": loaded.url, "KILEDGER_KEY": maintainer}
    _, levels, *_ = blocks = code_blocks((ROOT / "docs/kernelindex.md").read_text(), "sh")
    script = "".join([*blocks, f"kiledger retract {run} --reason r\n", levels])
    shown = follow_script(script, tmp_path, forked=True, **{name: str(value) for name, value in names.items()})
    for expected in (
        ": 0 appended",
        "0 runs gained their code",
        "times as fast as the second",
        "Recorded 48 rerun requests",
        "Metadata corrected",
        "Recorded 1 redaction",
        "Applied 1 changes",
    ):
        assert expected in shown
    with closing(sqlite3.connect(tmp_path / "levels.db")) as table, LedgerClient(loaded.url) as client:
        kept = {
            run: (level, retracted)
            for run, level, retracted in table.execute("SELECT run, level, retracted FROM levels")
        }
        assert kept == {each.digest: (each.evidence.level, each.standing.retracted) for each in client.runs()}
