"""Following runs: ranks, corrections, reports and notes in the feed, the command, the monitor and a CI job."""

import json
import random
from types import SimpleNamespace
from xml.etree import ElementTree

import httpx
import pytest
from ruamel.yaml import YAML

from keys.ed25519 import PrivateKey
from kiledger.client.client import LedgerClient
from ledger.errors import Unavailable
from ledger.events import predicates as p
from projections.changes import INCLUDABLE
from projections.queries import feed
from projections.rules import ranking
from projections.verify import spilling
from tests.support import manifests as m
from tests.support.browser import MARKUP, Document
from tests.support.commands import kiledger
from tests.support.guides import code_blocks, follow_script
from tests.support.shared import ROOT

NATIVE = {"source": "board", "benchmark": "b", "externalId": "7"}


@pytest.fixture(scope="module")
def story(served):
    """One run leads, is corrected, noted, reported and beaten, and then its rival is retracted."""
    desk, told = served, SimpleNamespace()
    desk.upgrade("v3"), desk.ingest(m.IMPLEMENTATION)
    told.run, told.second = desk.run(1000, title="Ours"), desk.run(1100, title="Second")
    told.elsewhere = desk.run(5, title="Elsewhere", workloadDigest=m.workload(9).digest)
    told.since, told.cohort = desk.size, desk.view(told.run).cohort.id
    desk.correct(told.run, title="Our kernel")
    desk.correct(m.IMPLEMENTATION.digest, authors=[{"name": "Fictional Lab"}])
    known, spammer, regretful = (PrivateKey.generate() for _ in range(3))
    desk.send(p.KeyVouched(name="North Lab"), known.id)
    desk.attest(told.run, known, body=f"Seen here too. {MARKUP}", author="Ada")
    desk.attest(told.run, spammer, body="hidden spam", author="hidden name")
    desk.report(told.run, spammer, "hidden slander")
    note, erased_note = desk.attest(told.run, regretful, body="hidden slip"), desk.attest(told.run, body="hidden phone")
    erased_report = desk.report(told.run, detail="hidden address")
    told.before_hiding = desk.size
    desk.send(p.KeyRevoked(reason="abuse"), spammer.id)
    desk.send(p.AttestationWithdrawn(event=note.event), told.run, regretful)
    desk.redact(told.run, erased_note.event), desk.redact(told.run, erased_report.event)
    report = desk.report(told.run, detail="The clock looks off.")
    desk.send(p.ReportResolved(event=report.event, outcome="dismissed", note="It is not."), told.run)
    told.rival = desk.run(900, title="Rival")
    desk.retract(told.rival)
    told.size = desk.size
    return told


def every(desk, limit=1000, **query):
    items, cursor = [], {}
    while True:
        page = desk.http.get("/v1/changes", params={"limit": limit, **query, **cursor}).raise_for_status().json()
        items += page["items"]
        if page["next"] is None:
            return items
        cursor = {"cursor": page["next"]}


def moves(items):
    ranks = (each for each in items if each["about"] == "rank")
    return [(each["index"], each["run"], each["before"]["rank"], each["after"]["rank"]) for each in ranks]


def atom(desk, **query):
    document = ElementTree.fromstring(desk.http.get("/changes.atom", params=query).raise_for_status().content)
    entries = document.findall("{*}entry")
    assert len({entry.findtext("{*}id") for entry in entries}) == len(entries)
    return document.findtext("{*}title"), [(each.findtext("{*}title"), each.findtext("{*}summary")) for each in entries]


def test_include_adds_each_kind_and_without_it_nothing_is_added(served, story):
    window = {"since": story.since, "at": story.size}
    everything = every(served, run=story.run, include="all", **window)
    assert [(each["about"], each["type"].partition(".")[2]) for each in everything] == [
        *[("correction", "corrected")] * 2,
        *[("note", "filed"), ("note", "filed"), ("report", "filed"), ("note", "filed"), ("note", "filed")],
        *[("report", "filed"), ("note", "withdrawn"), ("note", "redacted"), ("report", "redacted")],
        *[("report", "filed"), ("report", "resolved"), ("rank", "ingested"), ("rank", "retracted")],
    ]
    assert moves(everything) == [(story.size - 2, story.run, 1, 2), (story.size - 1, story.run, 2, 1)]
    for kinds in (["rank"], ["correction"], ["report", "note"], ["report,note"], ["note"]):
        wanted = [each for each in everything if each["about"] in ",".join(kinds)]
        assert every(served, run=story.run, include=kinds, **window) == wanted
    assert every(served, run=story.run, **window) == []
    plain = served.http.get("/v1/changes", params={"run": story.rival}).json()
    assert plain.keys() == {"items", "next", "size"}
    assert plain["items"][1].keys() == {"index", "event", "type", "recordedAt", "run", "before", "after", "about"}
    assert plain["items"][1]["about"] == "evidence" and "rank" not in plain["items"][1]["after"]


def test_pages_of_any_size_give_the_same_items_when_kinds_are_mixed(served, story):
    runs = [story.run, story.rival[7:19], story.elsewhere, story.run]
    for scope in ({"cohort": story.cohort}, {"run": runs}, {}):
        query = {"include": "all", "at": story.size, **scope}
        whole = every(served, **query)
        assert every(served, 1, **query) == every(served, 3, **query) == whole
        assert bool(moves(whole)) == bool(scope)
    named = every(served, run=runs, include="all", at=story.size)
    assert {each["run"] for each in named} == {story.run, story.rival, story.elsewhere}
    assert [each["about"] for each in named if each["run"] == story.rival] == ["evidence", "evidence", "rank"]
    assert {each["run"] for each in every(served, run=runs, cohort=story.cohort, include="all")} == {
        story.run,
        story.rival,
    }
    assert moves(every(served, run=story.run, include="all", type="run.retracted")) == moves(named)[1:2]


def test_with_a_type_the_feed_claims_only_the_kinds_that_it_can_list(served, story):
    for include, listed, title in (("all", ["rank"], "evidence and ranks"), ("note", [], "changes")):
        query = {"run": story.rival, "type": "run.retracted", "include": include}
        page = served.http.get("/v1/changes", params=query).json()
        assert page["include"] == listed and "mistake" in page["items"][0]["summary"]
        assert f": {title} by run.retracted in " in atom(served, **query)[0]


def test_no_number_of_notes_and_reports_pushes_a_setback_out_of_the_newest_changes(sqlite_desk):
    desk, run = sqlite_desk, sqlite_desk.run()
    desk.upgrade(), desk.correct(run), desk.retract(run)
    filed = [each(run).index for each in (desk.attest, desk.report) * 4]
    with desk.node.reading() as reader:
        newest = feed.newest_changes(reader, feed.change_filter(reader, [run], None, None, INCLUDABLE), 3)
    assert [each.about for each in newest] == ["report", "note", "report", "rank", "evidence", "correction"]
    assert [each.index for each in newest[:3]] == filed[:-4:-1]


def test_bad_parameters_are_refused_by_name(served, story):
    for query, status, where in (
        ({"include": "rank"}, 422, "include"),
        ({"include": "ranks", "run": story.run}, 422, "include"),
        ({"run": [story.run[7:]] * 101}, 422, "run"),
        ({"run": [story.run, m.fake_digest("absent")]}, 404, m.fake_digest("absent")),
    ):
        for path in ("/v1/changes", "/changes.atom"):
            reply = served.http.get(path, params=query)
            assert (reply.status_code, where in reply.text) == (status, True), query
    assert "needs --run or --cohort" in kiledger("changes", "--include", "rank", "--url", served.url, code=1).err
    assert "--check needs" in kiledger("changes", "--check", "--url", served.url, code=2).err


def test_each_entry_says_what_happened_why_and_by_whom(served, story):
    entries = atom(served, run=story.run, include="all", at=story.size)[1]
    admin = f"Signed by the admin key {served.admin.id[7:19]}"
    rival = f'The run {story.rival[7:19]} "Rival"'
    assert entries[:2] == [
        (
            "Our kernel: rose from rank 2 to 1",
            f'Rose from rank 2 to 1. {rival} was retracted: "mistake". {admin} in event {story.size - 1}.',
        ),
        (
            "Our kernel: fell from rank 1 to 2",
            f"Fell from rank 1 to 2. {rival} entered the ledger at 900 ns. {admin} in event {story.size - 2}.",
        ),
    ]
    said = " ".join(summary for _, summary in entries)
    for words in (
        'title "Ours" → "Our kernel"): "misnamed"',
        "Fictional Lab",
        'self-declared name "Ada" (reproduced): "Seen here too. </title>',
        'vouches for as "North Lab"',
        'reported (other): "The clock looks off."',
        'dismissed: "It is not."',
        'erased: "personal data"',
    ):
        assert words in said


def test_banned_erased_and_withdrawn_text_is_left_out_even_of_the_past(served, story):
    for path in ("/changes.atom", "/v1/changes"):
        for at in (story.before_hiding, story.size):
            text = served.http.get(path, params={"include": "all", "at": at}).text
            assert "hidden" not in text
            assert all(words in text for words in ("Seen here too", "key is banned", "since erased", "since withdrawn"))


def test_the_pages_link_to_whole_feeds_that_each_have_their_own_title(served, story):
    titles = set()
    for page in ("/events", f"/cohorts/{story.cohort[7:]}", f"/runs/{story.run[7:]}", f"/runs/{story.second[7:]}"):
        links = [each.get("href") or "" for _, each in Document(served.http.get(page).text).elements]
        feeds = [link for link in links if "changes.atom" in link]
        assert len(feeds) == 2 and feeds[0] == feeds[1] and feeds[0].endswith("include=all")
        titles.add(atom(served, **httpx.URL(feeds[0]).params)[0])
    titles |= {atom(served, **query)[0] for query in ({}, {"run": story.run}, {"run": [story.run, story.second]})}
    assert len(titles) == 7 and sum("Our kernel" in title for title in titles) == 3


def test_the_command_and_the_client_follow_many_runs(served, story):
    window = ("--since", story.since, "--until", story.size, "--url", served.url)
    shown = kiledger("changes", "--run", story.run, "--run", story.second, "--include", "rank", *window).out
    assert "Fell from rank 1 to 2. The run" in shown and "Fell from rank 2 to 3" in shown
    with LedgerClient(served.url) as client:
        items = client.changes(run=[story.second] * 100, include="rank", at=story.size).items
    assert [(each.before.rank, each.after.rank) for each in items if each.about == "rank"] == [(2, 3), (3, 2)]


def test_the_client_refuses_a_server_that_would_ignore_include(served, story):
    class Older(httpx.HTTPTransport):
        def handle_request(self, request):
            request.url = request.url.copy_remove_param("include")
            return super().handle_request(request)

    with LedgerClient(served.url, transport=Older()) as client:
        assert client.changes(run=story.run).items
        for query in ({"run": story.run, "include": "all"}, {"run": [story.run, story.second]}):
            with pytest.raises(Unavailable, match="SERVER_TOO_OLD"):
                client.changes(**query)


def test_the_monitor_finds_the_same_in_the_log_with_or_without_a_mirror(served, story, tmp_path):
    def notices(*flags):
        lines = kiledger("monitor", "--once", "--from-start", "--json", "--url", served.url, *flags).out.splitlines()
        return [each for each in map(json.loads, lines) if story.since <= each["index"] < story.size]

    own = notices(*(watch := ("--run", story.run, "--include", "all")))
    assert own == notices(*watch, "--mirror", tmp_path / "copy")
    listed = every(served, run=story.run, include="all", since=story.since, at=story.size)
    assert [(each["index"], each["kind"]) for each in own] == [(each["index"], each["about"]) for each in listed]
    assert [(each["before"], each["after"]) for each in own[-2:]] == [("1", "2"), ("2", "1")]
    assert own[-2]["detail"] == f"fell from rank 1 to 2 (entered the ledger: {story.rival})"
    assert "rank" not in {each["kind"] for each in notices("--run", story.run)}
    reports = notices("--include", "report")
    assert reports == notices("--include", "report", "--mirror", tmp_path / "copy")
    assert [each["kind"] for each in reports if each["kind"] in ("report", "note")] == ["report"] * 5


def test_a_correction_of_its_model_reaches_those_who_follow_a_serving_run(served, story, tmp_path):
    (model, *_), shared = m.serving_parts("Fable")
    served.ingest(model), served.correct(model.digest, title="Before the run")
    run = served.ingest(m.serving_run(**shared))
    served.correct(model.digest, title="Fable 2")
    expected = [(served.size - 1, "correction")]
    assert [(each["index"], each["about"]) for each in every(served, run=run, include="all")[1:]] == expected
    for flags in ((), ("--mirror", tmp_path / "copy")):
        watch = ("--once", "--from-start", "--json", "--run", run, "--include", "all", "--url", served.url)
        told = map(json.loads, kiledger("monitor", *watch, *flags).out.splitlines())
        assert [(each["index"], each["kind"]) for each in told][1:] == expected


def test_moves_are_the_difference_between_the_ranks_at_each_size_and_the_next(served, story, monkeypatch):
    """With ties, a native run that changes what ties, failed reruns, and one revocation that moves two runs."""
    desk, chance, start = served, random.Random(1), served.size
    own = {"workloadDigest": m.workload(21).digest}
    values = [chance.randrange(1000, 1100, 10) for _ in range(14)]
    runs = [desk.run(value, interval=(value - 8, value + 8), **own) for value in values]
    runs.append(native := desk.run(2000, sourceNative=NATIVE, **own))
    desk.retract(runs[3]), desk.retract(native), desk.send(p.RunReinstated(reason="sound"), runs[3])
    desk.send(p.RunSuperseded(by=runs[0], reason="newer"), runs[5])
    runner = desk.runner("flaky", "f1")
    desk.fail(runs[1], runner), desk.fail(runs[2], runner)
    runs.append(late := desk.run(1500, **own))
    desk.revoke(runner, 0)
    runs.append(desk.run(1, **own))
    cohort = desk.view(native).cohort.id

    def ranks(size):
        with desk.node.reading(size) as reader:
            state = reader.state
            return ranking.all_ranks(
                (state.runs[run], state.latest[run], state.cohorts[cohort]) for run in runs if state.runs[run]
            )

    arrivals = {run: desk.view(run).index for run in runs}
    by_size = {size: ranks(size) for size in range(start, desk.size + 1)}
    expected = [
        (index, run, by_size[index].get(run), by_size[index + 1].get(run))
        for index in range(start, desk.size)
        for run in runs
        if by_size[index].get(run) != by_size[index + 1].get(run) and index != arrivals[run]
    ]
    assert moves(every(desk, 25, cohort=cohort, include="rank")) == expected
    few = [*runs[1:4], runs[9]]
    of_few = [each for each in expected if each[1] in few]
    assert moves(every(desk, run=few, include="rank")) == of_few
    monkeypatch.setattr(spilling, "_HELD", 5)  # so that a late run's rivals are read back from disk
    for watched in (few, [late]):
        watch = [f"--run={run}" for run in watched]
        lines = kiledger("monitor", "--once", "--json", "--include", "rank", *watch, *desk.flags).out.splitlines()
        told = [each for each in map(json.loads, lines) if each["kind"] == "rank" and "after" in each]
        wanted = sorted((index, run, str(after or "none")) for index, run, _, after in expected if run in watched)
        assert [(each["index"], each["subject"], each["after"]) for each in told] == wanted != []

    with desk.node.reading() as reader:
        wanted = feed.change_filter(reader, few, None, None, INCLUDABLE)
        whole = feed.change_page(reader, wanted, 0, 1000, None).items
        assert feed.newest_changes(reader, wanted, 1000) == [each for each in whole if each.before][::-1]
        crowded = feed.newest_changes(reader, feed.change_filter(reader, (), cohort, None, ("rank",)), 1000)
        latest = [each.before.rank for each in crowded if each.index == desk.size - 1]
        assert sorted(latest) == sorted(by_size[desk.size - 1].values())[: feed.NEWEST_MOVES]

        monkeypatch.setattr(feed, "PAGE_WORK", 1)
        pages = [feed.change_page(reader, wanted, 0, 1000, None)]
        while pages[-1].next:
            pages.append(feed.change_page(reader, wanted, 0, 1000, pages[-1].next))
        assert len(pages) > 10 and [item for page in pages for item in page.items] == whole


def test_a_page_costs_no_more_in_a_longer_log(sqlite_desk):
    desk, key = sqlite_desk, PrivateKey.generate()
    desk.upgrade()
    runs = [desk.run(1000), desk.run(900)]
    cohort, workload = desk.view(runs[0]).cohort.id, m.workload(5).digest

    def grow(count):
        for _ in range(count):
            other = desk.run(workloadDigest=workload)
            for filed in (desk.attest(other, key), desk.report(other, key)):
                desk.redact(other, filed.event)
            desk.correct(other), desk.retract(other)

    def steps(names, cohort):
        with desk.node.reading() as reader:
            kinds = feed.kinds_asked(names, cohort, ["all"])
            taken, wanted = [], feed.change_filter(reader, names, cohort, None, kinds)
            reader.session.connection.set_progress_handler(lambda: taken.append(1), 1)
            feed.change_page(reader, wanted, 0, 5, None), feed.newest_changes(reader, wanted, 5)
            reader.session.connection.set_progress_handler(None, 1)
            return len(taken)

    scopes = [(runs[:1], None), (runs, None), ((), cohort), ((), None)]
    grow(8)
    before = [steps(*scope) for scope in scopes]
    grow(12)
    after = [steps(*scope) for scope in scopes]
    assert all(new < old * 1.05 for old, new in zip(before, after, strict=True)), (before, after)


def test_the_ci_job_fails_while_a_run_is_disputed_or_beaten(served, story, tmp_path):
    desk, page = served, (ROOT / "docs/ci.md").read_text()
    (review,), (step,) = code_blocks(page, "sh"), YAML(typ="safe").load(code_blocks(page, "yaml")[1])
    own = {"workloadDigest": m.workload(33).digest}
    ours, other = desk.run(1000, **own), desk.run(1000, workloadDigest=m.workload(34).digest)
    (tmp_path / "ledger-runs.txt").write_text(f"{ours}\n{other}\n")
    variables = dict(zip(step["env"], (desk.url, str(desk.log_key)), strict=True))

    def job(first=""):
        script = f'{first}{step["run"].strip()} && echo "exit 0" || echo "exit $?"'
        return follow_script(script, tmp_path, forked=True, **variables)

    assert "exit 0" in job(review)
    desk.report(ours), desk.run(1200, **own), desk.retract(desk.run(800, **own))
    passed = job()
    assert all(words in passed for words in ("exit 0", "Looks wrong.", "Fell from rank 1 to 2"))
    desk.run(900, **own), desk.rerun(other, desk.runner("ci", "c1"), [2000] * 5)
    failed = job()
    assert "exit 1" in failed and f"{ours[7:19]}: fell from rank 1 to 2" in failed
    assert f"{other[7:19]}: now contested" in failed and "by ci got the verdict diverged" in failed
    assert "exit 0" in job(review)
    since = desk.size
    desk.retract(other)
    said = kiledger("changes", "--check", "--run", other, "--since", since, "--url", desk.url, code=1).err
    assert "retracted; no longer ranked, after rank 1" in said
