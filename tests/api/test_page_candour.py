"""A page flatters no run, and keeps in sight what bears on it. On both databases."""

import base64
from datetime import timedelta

import httpx
import pytest

from api.pages.site import PAGE_ITEMS
from keys.ed25519 import PrivateKey
from ledger.events import predicates as p
from tests.support import manifests as m
from tests.support.commands import kiledger
from tests.support.desk import granting
from tests.support.pages import own_cohort, page_of, read
from tests.support.servers import Server

pytestmark = pytest.mark.slow


def test_a_rise_names_the_runner_and_the_admin_and_a_key_shows_each_revocation(served):
    run, admin = served.run(title="Risen", **own_cohort("rise")), served.grant("admin")
    runner = served.grant("runner", "rise", "r1", by=admin)
    granted, rerun = served.size - 1, served.rerun(run, runner)
    said = f"“rise-r1” (rise on r1), as asked in event {rerun.index}. Its key was granted by the admin “admin” in event"
    assert f"{said} {granted}." in page_of(served, run).text
    first, second = served.send(p.KeyRevoked(reason="retired"), runner.id), served.revoke(runner, 0)
    text = read(served, f"/keys/{runner.id}").text
    assert f"retired, in event {first.index} compromised, in event {second.index}; results from event 0" in text
    assert f"1 run changed by the revocation in event {second.index} Risen: level verified → reported" in text


def test_a_failed_run_is_called_so_wherever_it_is_shown(served):
    cohort = own_cohort("failure")
    passed, failed = served.run(2000, **cohort), served.run(1000, status="incorrect_numerical", **cohort)
    words, page = "failed (incorrect numerical)", page_of(served, failed)
    compared = read(served, f"/compare?a={failed}&b={passed}").text
    assert words in page.block("citation") and words in served.http.get(f"/runs/{failed}/badge.svg").text
    assert words in read(served, f"/?q={failed}").text and f"result {words} Its time" in compared
    assert "from B's" not in compared and "No controlled rerun confirms it" in compared


def test_a_permalink_says_what_has_happened_since(served):
    run, runner = served.run(**own_cohort("since")), served.runner("since", "s1")
    served.rerun(run, runner), served.request(run, runner, expires_in=timedelta(seconds=1))
    size, root = served.size, base64.b64encode(served.read(lambda reader: reader.log.root_at(reader.size))).decode()
    assert "Since then" not in page_of(served, run, f"?at={size}").text
    served.skew += timedelta(seconds=2)
    served.retract(run), served.revoke(runner, 0)
    page = page_of(served, run, f"?at={size}")
    assert "Since then: level verified → reported; retracted; no longer ranked." in page.text
    assert "Why it is verified" in page.text and "expired unanswered" in page.text and "open until" not in page.text
    assert f"rank 1 of 1; evidence verified at log size {size}, root {root}." in page.block("citation")
    (badge,) = [source for source in page.values("src") if "badge" in source]
    assert f"evidence at log size {size}: verified" in served.http.get(badge).text


def test_notes_push_neither_a_reason_nor_a_rise_out_of_sight(served):
    run, key = served.run(**own_cohort("flood")), PrivateKey.generate()
    served.rerun(run, served.runner("flood", "f1")), served.send(p.RunRetracted(reason="A timer was off"), run)
    note = p.AttestationFiled(kind="reproduced", body="Same.")
    served.append(*(served.sign(note, run, key) for _ in range(PAGE_ITEMS + 5)))
    text = page_of(served, run).text
    assert "A timer was off" in text.partition("Primary measurement")[0]
    assert "reported → verified On the word of" in text.partition("Older events that affect")[2]


def test_a_search_counts_leads_with_cohorts_and_tells_shapes_apart(served):
    small, large = ({"workloadDigest": served.ingest(m.workload(tokens))} for tokens in (128, 4096))
    slow, fast = served.run(3000, title="Zetanorm", **small), served.run(1000, title="Zetanorm", **small)
    other = served.run(2000, title="Zetanorm", **large)
    page = read(served, "/?q=zetanorm&sort=value")
    assert "3 runs in 2 comparison groups" in page.text
    groups = page.text.partition("Matching runs")[0]
    assert groups.index("tokens=128") < groups.index("1.000 µs") < groups.index("tokens=4096") and "3.000" not in groups
    assert [link[6:] for link in page.values("href") if link.startswith("/runs/")] == [
        run[7:] for run in (fast, other, fast, other, slow)
    ]
    assert f"/compare?a={fast[7:]}" in page_of(served, fast).values("href")


def test_all_results_for_a_benchmark_are_of_no_other(served):
    runs = [served.run(sourceNative={"source": "s", "benchmark": name}) for name in ("model-99", "model-99.9")]
    (link,) = [link for link in page_of(served, runs[0]).values("href") if "benchmark=" in link]
    assert [each for each in read(served, link).values("href") if each.startswith("/runs/")] == [f"/runs/{runs[0][7:]}"]


@pytest.mark.parametrize(("name", "status", "said"), [("nosuchword", 404, "matches no run"), ("0" * 8, 404, "no run")])
def test_compare_keeps_its_form_on_a_bad_name(served, name, status, said):
    page = read(served, f"/compare?a={(run := served.run())}&b={name}", status)
    assert (page.values("value", name="a"), page.values("value", name="b")) == ([run], [name]) and said in page.text


def test_a_cohort_with_no_ranked_run_keeps_its_title_and_profile_and_tells_why(served):
    run = served.run(sourceNative={"source": "s", "benchmark": "lonely"}, **own_cohort("lonely"))
    path, retraction = f"/cohorts/{served.view(run).cohort.id}", served.retract(run)
    text = read(served, path).text
    assert "lonely These runs share" in text and "0 eligible runs · source-native" in text
    assert f"{retraction.index} · run.retracted A fictional run none" in read(served, f"{path}/history").text


def test_a_headline_and_the_command_spell_a_result_alike(served):
    run = served.run(None, measurements=m.measured(0.000751, statistic="unspecified"), **own_cohort("spelling"))
    assert "751.0 µs score Rank" in page_of(served, run).text
    assert "751.0 µs" in kiledger("show", run, "--url", served.url).out


def test_what_policy_v2_adds_is_shown_where_a_reader_looks(desk, stack):
    run, known, spammer, runner = desk.run(), *(PrivateKey.generate() for _ in range(3))
    desk.upgrade(), desk.correct(run, title="Renamed")
    desk.attest(run, known, author="As I say"), desk.attest(run, spammer, body="Buy now")
    desk.send(p.KeyVouched(name="Fictional Lab"), known.id), desk.send(p.KeyRevoked(reason="abuse"), spammer.id)
    second, _ = desk.set_quorum(2)
    grant = desk.approved(*granting("runner", runner, operator="east", host="e1"), second)
    desk.rerun(run, runner)
    old, _ = desk.rekey(second)
    desk.server = stack.enter_context(Server(desk.home.folder, desk.home.database_url))
    desk.http = stack.enter_context(httpx.Client(base_url=desk.server.url))
    page = page_of(desk, run)
    assert page.values("class").count("banned") == 1
    for path, texts in {
        f"/runs/{run}": (
            "Fictional Lab vouched for by a maintainer As I say self-declared",
            'title "A fictional run" → "Renamed"',
            f"the first admin in event {grant.index}, approved by “admin”.",
        ),
        f"/log/{grant.index}": ("approved by“admin”",),
        f"/keys/{known.id}": ("as Fictional Lab, by a maintainer", "attestation.filed Renamed"),
        "/keys?banned=true": (spammer.id[7:27], f"Before it: {old}", "Policy v2", "takes 2 admins"),
        "/events": (f"sealed at size {desk.size}",),
    }.items():
        assert [text for text in texts if text not in read(desk, path).text] == [], path
