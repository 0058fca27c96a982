"""The pages in real Chromium, on the real catalogue."""

import json

import pytest
from playwright.sync_api import expect

from tests.support import shared
from tests.support.browser import needs_chromium, visit
from tests.support.commands import kiledger
from tests.support.desk import Desk
from tests.support.servers import Server

pytestmark = [needs_chromium, shared.needs_data]

SOL_7003 = shared.PAGES["sol-7003"]
# Lines of a saved page that ours words differently: its name, and its whole sentences.
REWORDED = ("Run 01a", "Marked passed", "No a", "Community attestations", "Cite this record (")


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with Desk(tmp_path_factory.mktemp("catalogue") / "data") as desk:
        kiledger("ingest", *map(shared.page, shared.PAGES), *desk.flags)
        kiledger("ingest", shared.catalogue(), *desk.flags)
        with Server(desk.home.folder) as server:
            yield server.url


def squeezed(text):
    return "".join(text.split())


@pytest.mark.parametrize("name", ["sol-7003", "sol-39014", "sol-19281"])
def test_a_run_page_says_what_the_saved_page_says(browser, url, name):
    saved = shared.page(name).read_text()
    start, end = saved.index("{"), saved.rindex("}") + 1
    # The export holds only three of the rivals of sol-19281.
    lines = (saved[:start] + saved[end:]).replace("Rank 19", "Rank 4").splitlines()
    with visit(browser, url, java_script_enabled=False) as page:
        page.goto(f"/runs/{shared.PAGES[name]}")
        text = squeezed(page.locator("main").inner_text())
        assert json.loads(page.locator("#canonical").text_content()) == json.loads(saved[start:end])
    assert [line for line in lines if not line.startswith(REWORDED) and squeezed(line.rstrip("…")) not in text] == []


def test_a_run_without_its_workload_and_implementation_still_reads_well(browser, url):
    with visit(browser, url, java_script_enabled=False) as page:
        page.goto(f"/runs/{shared.PAGES['kernelbench-matmul-diagonal']}")
        for said in (
            "implementationPyTorch eager",
            "workloadMatmul with diagonal",
            "implementation and workload manifests",
        ):
            expect(page.locator("#identity")).to_contain_text(said)
        expect(page.locator("#measurements")).to_contain_text("confidence953.697 ms to 3.703 ms")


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


def test_no_page_is_wider_than_a_phone(browser, url):
    runs = [f"/runs/{digest}" for digest in shared.PAGES.values()]
    others = ["/", "/cohorts/d57bd705", f"/compare?a={SOL_7003}", "/events", "/log/9000", "/keys", "/reruns", "/docs"]
    with visit(browser, url, viewport={"width": 320, "height": 640}, color_scheme="dark") as page:
        for path in runs + others:
            page.goto(path)
            page.evaluate("document.querySelectorAll('details').forEach((panel) => (panel.open = true))")
            assert page.evaluate("document.documentElement.scrollWidth") <= 320, path
