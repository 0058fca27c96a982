"""The pages as HTML, on both databases."""

import json
import re
import shlex
from datetime import timedelta
from itertools import pairwise
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from api.pages import formats
from api.pages.site import PAGE_ITEMS
from keys.ed25519 import PrivateKey
from ledger.durations import show_quantity
from ledger.events import predicates as p
from ledger.manifests.manifest import parse_manifest
from tests.support import manifests as m
from tests.support.browser import MARKUP, Document
from tests.support.commands import kiledger
from tests.support.pages import own_cohort, page_of, read


@pytest.fixture(scope="module")
def story(served):
    """Every type of event, with markup in every field that takes text."""
    desk, link = served, "https://example.invalid/?" + MARKUP
    desk.ingest(m.WORKLOAD)
    desk.ingest(m.IMPLEMENTATION)
    hardware = m.environment(product=MARKUP)
    desk.ingest(hardware)
    native = {"source": "somewhere", "benchmark": MARKUP, "externalId": MARKUP}
    logs = {"logs": {"uri": "javascript:alert(1)", "digest": m.fake_digest("log")}}
    marked = m.run(title=MARKUP, sourceNative=native, evidence=logs, environmentDigest=hardware.digest)
    run = desk.ingest(marked, source=p.Source(slug="somewhere", url=link, published_at=MARKUP, upstream_id=MARKUP))
    faster = desk.run(900, environmentDigest=hardware.digest, observedAt="2026-02-01T00:00:00Z")
    author, north, south = PrivateKey.generate(), desk.runner(), desk.runner("south", "s1")
    desk.attest(run, body=MARKUP, author=MARKUP, environment_summary=MARKUP, evidence_url=link, observed_ns=10**15)
    desk.send(p.AttestationWithdrawn(event=desk.attest(run, author).event), run, author)
    desk.redact(run, desk.attest(run, body="A home address").event)
    desk.redact(run, desk.report(run, detail="A home address").event)
    desk.send(p.ReportResolved(event=desk.report(run, detail=MARKUP).event, outcome="dismissed", note=MARKUP), run)
    desk.send(p.SourceChecked(snapshot_digest=m.fake_digest("s"), outcome="differs", differences=[MARKUP]), run)
    desk.rerun(run, north, 1010, environment=hardware)
    desk.rerun(run, south, None, environment=hardware, status="compile_error")
    desk.request(run, south)
    desk.revoke(north, 0)
    desk.send(p.RunRetracted(reason=MARKUP), run)
    desk.send(p.RunReinstated(reason=MARKUP), run)
    failed = desk.run(None, status="timeout", **own_cohort("nothing ranked"))
    desk.send(p.RunSuperseded(by=run, reason=MARKUP), failed)
    for value, year in ((1e15, "0000"), (1e-300, "2026"), (0, "9999")):
        desk.run(None, measurements=m.measured(value), observedAt=f"{year}-01-01T00:00Z", **own_cohort("extremes"))
    desk.run(None, measurements=m.measured(5, "tokens_s"), implementationDigest=m.PROTOCOL.digest)
    return SimpleNamespace(run=run, faster=faster, failed=failed, serving=desk.ingest(m.serving_run()), size=desk.size)


def test_every_link_leads_to_a_page_on_which_markup_is_text(served, story):
    pages = re.compile(r"/($|\?|(runs|cohorts|compare|events|log|keys|reruns|reports|docs)\b)")
    waiting, seen = ["/", f"/compare?a={story.run}&b={story.serving}", "/compare", f"/?q={MARKUP[:60]}"], set()
    while waiting:
        if (path := waiting.pop()) in seen:
            continue
        seen.add(path)
        page = read(served, path)
        assert "A home address" not in page.text
        assert "injected" not in page.values("id")
        for tag, attributes in page.elements:
            assert tag != "style" and not any(name == "style" or name.startswith("on") for name in attributes)
            assert attributes.get("src", "/")[0] == "/" and (tag != "script" or "src" in attributes)
            target = attributes.get("href", "#")
            if target[0] not in "/#":
                assert target.startswith("https://") and attributes["rel"] == "nofollow ugc noopener"
            elif pages.match(target) and "at=" not in target:
                waiting.append(target.partition("#")[0])
    assert len([path for path in seen if path.startswith("/events/")]) >= story.size
    assert {path.split("/")[1].partition("?")[0] for path in seen} >= {"cohorts", "keys", "reruns", "reports", "docs"}


def test_a_run_page_tells_what_happened_to_the_run(served, story):
    text = page_of(served, story.run).text
    assert f"{MARKUP} self-declared key " in text
    for said in ("Contested.", "voided", "withdrawn", "Erased note", "reproducible → verified", "now contested"):
        assert said in text
    assert "verified → reproducible" in text and "An arrow marks a value beyond the axis" in text
    assert f"Dismissed: {MARKUP}" in read(served, "/reports").text
    assert "Superseded." in page_of(served, story.failed).text
    serving = page_of(served, story.serving).text
    assert "Not ranked: serving run" in serving and "ontrolled rerun" not in serving
    assert not re.search(r"\S·|·\S", text.partition("Timeline 1")[2].partition("Canonical")[0])


def test_the_manifest_on_the_page_has_the_runs_digest(served):
    run = served.run(title="right\u202eleft\0", sourceNative={"source": "s", "benchmark": "a\u2069\x7fb"})
    reply = served.http.get(f"/runs/{run}")
    assert parse_manifest(json.loads(Document(reply.text).block("canonical"))["run"]).digest == run
    assert not set("\u202e\u2069\0") & set(reply.text)


def test_the_permalink_keeps_showing_the_run_as_it_stood(served):
    run = served.run(**own_cohort("permalink"))
    size, before = served.size, page_of(served, run)
    (permalink,) = before.values("href", id="permalink")
    assert permalink == f"/runs/{run[7:]}?at={size}" and served.url + permalink in before.block("citation")
    served.rerun(run, served.runner("later", "l1"))
    served.attest(run, body="Said afterwards")
    served.retract(run)
    then, now = read(served, permalink), page_of(served, run).text
    assert "Why it is reported" in then.text and "Rank 1" in then.text and "Said afterwards" not in then.text
    assert then.block("bibtex").split("urldate")[0] == before.block("bibtex").split("urldate")[0]
    assert {f"at={size}" in link for link in then.values("href") if link.startswith("/cohorts")} == {True}
    assert (
        "Why it is verified" in now and "Retracted." in now and "evidence retracted (was verified) at log size" in now
    )


def test_bibtex_holds_a_title_as_text(served, story):
    entry = page_of(served, story.run).block("bibtex")
    (title,) = [line for line in entry.splitlines() if line.startswith("  title")]
    assert entry.count("{") == entry.count("}") and story.run in entry
    assert r"\input" not in title and r"\textbackslash{}input\textbraceleft{}x\textbraceright{}\%\&" in title


def test_the_plot_keeps_controlled_and_community_points_apart(served):
    run, runner = served.run(**own_cohort("plot")), served.runner("plot", "p1")
    served.rerun(run, runner, 920)
    served.rerun(run, runner, 1040)
    served.attest(run, observed_ns=1000)
    elements = page_of(served, run).elements
    marks = [
        (tag, mark["class"], float(holder["x"][:-1]))
        for (_, holder), (tag, mark) in pairwise(elements)
        if mark.get("class", "").startswith(("controlled", "community"))
    ]
    band = next(attributes for _, attributes in elements if attributes.get("class") == "band")
    start, width = float(band["x"][:-1]), float(band["width"][:-1])
    confirmed, diverged, note = marks
    assert diverged[:2] == ("path", "controlled against") and diverged[2] < start
    assert confirmed[:2] == ("path", "controlled") and 50 < confirmed[2] < start + width
    assert note == ("circle", "community", 50)


def test_a_wild_note_does_not_stretch_the_axis_of_the_reruns(served):
    run = served.run(**own_cohort("outlier"))
    served.attest(run, observed_ns=1400)
    assert "+50%" in page_of(served, run).text
    served.rerun(run, served.runner("outlier", "o1"), 1010)
    page = page_of(served, run)
    assert "+10%" in page.text and "+50%" not in page.text and page.values("class").count("beyond") == 1


def test_the_plot_marks_reruns_that_do_not_count(served):
    run, runner = served.run(**own_cohort("void")), served.runner("void", "v1")
    served.rerun(run, runner, 1010)
    served.rerun(run, runner, 1200)
    served.rerun(run, runner, 1020, status="incomplete_evidence")
    served.rerun(run, runner, 1030)
    page = page_of(served, run)
    marks = [name for name in page.values("class") if name.startswith("controlled")]
    assert marks == ["controlled", "controlled void", "controlled against", "controlled void"]
    for said in (
        "inconclusive, does not count",
        "confirmed, no longer counts",
        "a rerun that does not count. The dashed",
    ):
        assert said in page.text


def pages_from(served, path, anchor):
    while path:
        page = read(served, path)
        yield page
        path = next((link.partition("#")[0] for link in page.values("href", rel="next") if link.endswith(anchor)), None)


def test_a_busy_runs_page_is_bounded_and_its_lists_lose_nothing(served):
    run, key = served.run(**own_cohort("busy")), PrivateKey.generate()
    note = p.AttestationFiled(kind="reproduced", body="Same.", observed_ns=1001)
    filed = [outcome.receipt for outcome in served.append(*(served.sign(note, run, key) for _ in range(125)))]
    first = page_of(served, run)
    assert first.values("class").count("community") == 100 and "newest 100 notes are drawn" in first.text
    listed = [page.values("id", **{"class": "note"}) for page in pages_from(served, f"/runs/{run}", "#notes")]
    assert [len(ids) for ids in listed] == [PAGE_ITEMS] * 5
    assert [id for ids in listed for id in ids] == [f"note-{receipt.index}" for receipt in reversed(filed)]
    timeline = [
        attributes["data-event"]
        for page in pages_from(served, f"/runs/{run}", "#timeline")
        for tag, attributes in page.elements
        if tag == "li" and "data-event" in attributes
    ]
    assert timeline == [item.event for item in reversed(served.history(run))]


def test_a_cohort_is_paged_in_rank_order_and_compared_with_its_first(served):
    runs = [
        served.run(2000 - day * 10, observedAt=f"2026-01-{day:02}T00:00Z", **own_cohort("race")) for day in range(1, 31)
    ]
    pages = list(pages_from(served, f"/cohorts/{served.view(runs[0]).cohort.id}", "#ranking"))
    assert [digest for page in pages for digest in page.values("value", name="a")] == [run[7:] for run in runs[::-1]]
    assert pages[0].values("class").count("record") == 30 and "+17.06%" in pages[1].text
    assert "+17.06% from B's, so A is slower" in read(served, f"/compare?a={runs[0]}").text
    assert "These runs differ in workload" in read(served, f"/compare?a={runs[0]}&b={served.run()}").text


def test_a_later_page_of_a_ranking_is_of_the_past_only_when_asked(served):
    runs = [served.run(3000 + step, **own_cohort("long")) for step in range(PAGE_ITEMS + 1)]
    path, size = f"/cohorts/{served.view(runs[0]).cohort.id}", served.size
    (second,) = read(served, path).values("href", rel="next")
    served.run(1, **own_cohort("long"))
    page = read(served, second)
    assert f"a ranking that was read at log size {size}" in page.text
    assert page.values("value", name="a") == [runs[-1][7:]] and f"#{PAGE_ITEMS + 1}" in page.text
    assert "past" not in page.values("id") and not [link for link in page.values("href") if "at=" in link]
    _, pinned = pages_from(served, f"{path}?at={size}", "#ranking")
    assert "past" in pinned.values("id") and f"/runs/{runs[-1][7:]}?at={size}" in pinned.values("href")


def test_the_first_of_a_cohort_is_compared_with_the_next(served):
    first = served.run(1000, **own_cohort("leader"))
    assert "no other run in its comparison group" in read(served, f"/compare?a={first}").text
    second = served.run(2000, **own_cohort("leader"))
    assert read(served, f"/compare?a={first}").values("value", name="b") == [second]


def test_only_a_duration_is_better_when_lower(served):
    for unit, lower in (("ms", True), ("tokens_s", False)):
        run = served.run(None, measurements=m.measured(5, unit), **own_cohort("units"))
        assert ("Lower is better" in read(served, f"/cohorts/{served.view(run).cohort.id}").text) is lower


def test_only_a_filtered_list_is_headed_as_matching(served, story):
    for query, matching in {"cursor=1": False, "cursor=999999": False, "cursor=1&level=reported": True}.items():
        text = read(served, f"/?{query}").text
        assert ("Matching runs" in text) is matching and "No run matches" not in text and "no runs yet" not in text


def test_search_takes_a_run_id_and_a_comparison_key_as_they_are_printed(served):
    workload = {"workloadDigest": served.ingest(m.workload(77))}
    row_id = p.Source(slug="somewhere", upstream_id="01a0352a-0000-7000-8000-000000000000")
    first, second = served.ingest(m.run(1000, title="Sought", **workload), source=row_id), served.run(2000, **workload)
    key = formats.shortened(served.view(first).cohort.comparison_key)

    def found(**query):
        links = read(served, "/", params=query).values("href")
        return [f"sha256:{link[6:]}" for link in links if link.startswith("/runs/")]

    assert found(q="Run 01a0352a") == found(q=f"run {first[7:19]}") == found(q=key, source="somewhere") == [first]
    assert found(q=key) == [first, second]
    assert found(q=key, level="verified") == found(q="0123456789abcdef") == []


def test_a_run_ingested_without_a_source_credits_the_one_it_names(served):
    run = served.run(sourceNative={"source": "kernelbench", "benchmark": "b"}, **own_cohort("credit"))
    cohort = served.view(run).cohort.id
    for path in (
        f"/runs/{run}",
        f"/cohorts/{cohort}",
        f"/?q={run}",
        f"/log/{served.size - 1}",
        f"/compare?a={run}&b={run}",
    ):
        assert "Results by KernelBench (MIT)." in read(served, path).text
    assert page_of(served, run).block("citation").startswith("KernelBench. ")


def test_a_catalogue_manifest_is_not_credited_as_a_result_by_kernelindex(served):
    served.ingest(m.workload(78), source=p.Source(slug="kernelindex"))
    text = read(served, f"/log/{served.size - 1}").text
    assert "comes from KernelIndex's catalogue, which holds results by NVIDIA SOL-ExecBench;" in text
    assert "Results by" not in text


def test_the_log_says_what_kind_of_thing_each_event_is_about(served):
    workload, runner, stranger = served.ingest(m.workload(79)), served.runner("named", "n1"), PrivateKey.generate()
    served.revoke(stranger, by=stranger)
    text = read(served, "/events").text
    assert f"WorkloadCase {workload[7:19]}" in text and f"runner key {runner.id[7:27]} named-n1" in text
    assert text.count(f"community key {stranger.id[7:27]}") == 2


def test_the_queues_filter_by_state(served):
    run = served.run(title="Queued up", **own_cohort("queue"))
    served.request(run, served.runner("queue", "q1"), expires_in=timedelta(days=1))
    served.report(run)
    for path, listed in {"/reruns?state=open": True, "/reruns?state=completed": False}.items():
        assert ("Queued up" in read(served, path).text) is listed
    for path, listed in {"/reports?state=open": True, "/reports?state=dismissed": False}.items():
        assert ("Queued up" in read(served, path).text) is listed


def test_the_badge_never_shows_a_level_without_what_speaks_against_it(served, story):
    for run, verdict in (
        (story.run, "reproducible, contested"),
        (story.failed, "superseded (was reported, failed (timeout))"),
    ):
        reply = served.http.get(f"/runs/{run[7:19]}/badge.svg")
        assert reply.headers["content-type"].startswith("image/svg+xml")
        assert "default-src 'none'" in reply.headers["content-security-policy"]
        assert [text.text for text in ElementTree.fromstring(reply.text).findall(".//{*}text")] == ["evidence", verdict]


def test_the_command_that_a_form_gives_files_the_same_note(served, tmp_path, monkeypatch):
    run, body = served.run(**own_cohort("command")), '--it\'s $(true) `true` "so"\nsecond line'
    form = {"verb": "attest", "kind": "reproduced", "body": body.replace("\n", "\r\n"), "observed": "1.5 us"}
    size, reply = served.size, served.http.post(f"/runs/{run}/command", data=form | {"author": ""})
    assert served.size == size
    monkeypatch.chdir(tmp_path)
    for block in ("keygen", "command"):
        kiledger(*shlex.split(Document(reply.text).block(block).replace(" \\\n", " "))[1:])
    (note,) = served.http.get(f"/v1/runs/{run}/attestations").json()["items"]
    assert (note["body"], note["observedNs"], note["author"]) == (body, 1500, None)


def test_the_reference_lists_every_operation_and_links_only_to_what_it_defines(served):
    page, described = read(served, "/docs"), served.http.get("/openapi.json").json()
    assert "/v1/events" in described["paths"] and any(link[0] == "#" for link in page.values("href"))
    assert all(f"{method.upper()} {path}" in page.text for path, each in described["paths"].items() for method in each)
    assert {link[1:] for link in page.values("href") if link[0] == "#"} <= set(page.values("id"))
    assert not [path for path in described["paths"] if path.startswith(("/runs", "/static", "/docs"))]


@pytest.mark.parametrize(
    ("path", "status", "code"),
    [
        ("/runs/00000000", 404, "UNKNOWN_RUN"),
        ("/runs/<b>", 422, "BAD_DIGEST"),
        ("/log/99999999999999999999", 404, "UNKNOWN_EVENT"),
        ("/?level=best", 422, "INVALID_PARAMETER"),
        ("/?at=999999999", 422, "BAD_LOG_SIZE"),
        ("/events?before=x", 422, "INVALID_PARAMETER"),
        ("/keys?cursor=%00", 422, "BAD_CURSOR"),
        ("/static/x/missing.js", 404, "NOT_FOUND"),
    ],
)
def test_a_pages_error_is_a_page(served, path, status, code):
    assert code in read(served, path, status).text


@pytest.mark.parametrize("at", ["2026-12-25", "", "0"])
def test_a_bad_at_is_explained(served, at):
    assert "at: must be a log size" in read(served, f"/events?at={at}", 422).text


def test_the_api_keeps_problem_documents_even_for_a_browser(served):
    browser = {"Accept": "text/html,*/*"}
    assert "Not Found" in read(served, "/nowhere", 404, headers=browser).text
    for path, headers in (("/v1/nowhere", browser), ("/v1/runs/00000000", browser), ("/nowhere", {})):
        assert served.http.get(path, headers=headers).headers["content-type"] == "application/problem+json"


@pytest.mark.parametrize(
    ("value", "unit", "written"),
    [
        (197707, "ns", "197.7 µs"),
        (750982, "ns", "751.0 µs"),
        (999_960, "ns", "1.000 ms"),
        (812, "ns", "812 ns"),
        (2.361e-05, "s", "23.61 µs"),
        (4170.13, "tokens_s", "4,170.13 tokens/s"),
    ],
)
def test_quantities(value, unit, written):
    assert show_quantity(value, unit) == written
