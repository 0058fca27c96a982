"""The Verify button in real Chromium."""

import base64
import re

import pytest
from playwright.sync_api import expect

from keys.ed25519 import PrivateKey
from ledger.events import predicates as p
from ledger.events.statement import open_event
from ledger.store.sequencer import Submission
from ledger.tlog.leaf import decode_leaf
from projections.node import sealing
from tests.support import manifests as m
from tests.support.browser import MARKUP, needs_chromium, tamper, visit
from tests.support.histories import fill, fill_v2
from tests.support.seals import Signer
from tests.support.servers import Server

pytestmark = needs_chromium


TICK = "✓ The proofs hold for this panel"


@pytest.fixture(scope="module")
def eventful(ledger):
    """A sealed run with notes in each state, a report and a rerun, and text that is hard to canonicalise."""
    metrics = {"tiny": 1.5e-7, "small": 0.000015, "whole": 100.0, "huge": 1e21}
    native = {"source": "s", "benchmark": "é😀\u2028\u202e\t", "metrics": metrics}
    run = ledger.run(sourceNative=native, workloadDigest=m.fake_digest("eventful"))
    ledger.redact(run, ledger.attest(run).event)
    labels = {"isolation": "<b>", "referee": "none", "outside_ns": "41235"}
    metadata = {"labels": labels, "description": f"Timed\r\n\x1b\u202e{MARKUP}"}
    ledger.rerun(run, ledger.runner(), 1020, metadata=metadata)
    author, spammer = PrivateKey.generate(), PrivateKey.generate()
    ledger.attest(run, author, body="As\tsaid\u202e", author="Me", observed_ns=1234, environment_summary="A board")
    ledger.send(p.AttestationWithdrawn(event=ledger.attest(run, author, body="Too hasty").event), run, author)
    ledger.send(p.ReportResolved(event=ledger.report(run).event, outcome="dismissed"), run)
    ledger.attest(run, spammer, body="Buy now"), ledger.upgrade()
    ledger.send(p.KeyVouched(name="Fictional Lab"), author.id), ledger.send(p.KeyRevoked(reason="abuse"), spammer.id)
    sealing.seal(ledger.node)
    return run


def verify(page):
    page.get_by_role("button", name="Verify").click()
    return page.locator("#verify .result")


def panel_of(page):
    """The panel's text, without the moment at which the log signed the cover."""
    return re.sub(r"dated [^,]+,", "", verify(page).locator(".proved").inner_text())


def flipped(encoded):
    data = base64.b64decode(encoded)
    return base64.b64encode(data[:-1] + bytes([data[-1] ^ 1])).decode()


def open_altered(page, path, true, false):
    def answer(route):
        response = route.fetch()
        route.fulfill(response=response, body=response.text().replace(true, false))

    assert true in page.request.get(path).text()
    page.route(f"**{path}", answer, times=1)
    page.goto(path)


def test_verify_draws_a_run_and_an_event_from_their_proofs(page, ledger, eventful):
    page.goto(f"/runs/{eventful}")
    panel = panel_of(page)
    expect(page.locator("#verify .result")).to_contain_text(TICK)
    for finding in (
        eventful,
        "1.000 µs (median latency)",
        "NVIDIA B200",
        "verified, rank 1 of 1",
        "north on n1",
        "within ±5%",
        "1.020 µs (median latency) +2.00%",
        "isolation: not stated, referee: none, bound: 41.2",
        MARKUP,
        "As\tsaid\ufffd",
        "vouched for as “Fictional Lab”",
        "Withdrawn: event",
        "dismissed",
        "Erased: personal data",
        "1 erased event",
        "is banned for abuse",
        "does not cover\nThe page around this panel",
        "Each rerun's verdict",
        str(ledger.log_key),
    ):
        assert finding in panel
    assert "Buy now" not in panel and "confirmed" not in panel
    expect(page.locator("#injected")).to_have_count(0)
    erased, request, result = (ledger.history(eventful)[place].index for place in (1, 3, 4))
    for index, finding in ((erased, "says are erased"), (request, "tolerance\n0.05"), (result, "result\n1.020 µs")):
        page.goto(f"/log/{index}")
        assert finding in panel_of(page)
        expect(page.locator("#verify .result")).to_contain_text(TICK)
        expect(page.get_by_role("link", name="Save the receipt")).to_be_visible()


def test_verify_uses_the_log_key_that_the_reader_gives(page, ledger, eventful, sqlite_desk):
    page.goto(f"/runs/{eventful}")
    for key, outcome in (
        (sqlite_desk.log_key, "not signed by this log key"),
        ("x", "Not checked"),
        (ledger.log_key, "hold"),
    ):
        page.locator("[name=logKey]").fill(str(key))
        expect(verify(page)).to_contain_text(outcome)


def _resize(dossier):
    origin, size, rest = dossier["checkpoint"].split("\n", 2)
    dossier["checkpoint"] = f"{origin}\n{int(size) + 1}\n{rest}"


def _change_last(member, change):
    return lambda dossier: dossier["events"][-1].update({member: change(dossier["events"][-1][member])})


TAMPERINGS = {
    "does not hash to its id": _change_last("payload", flipped),
    "does not lead to the signed root": _change_last("proof", lambda proof: [flipped(proof[0]), *proof[1:]]),
    "inclusion proof": _change_last("proof", lambda proof: proof[:-1]),
    "checkpoint's signature is wrong": _resize,
    "cover is wrong": lambda dossier: dossier["cover"].update(payload=flipped(dossier["cover"]["payload"])),
    "its signed cover lists": lambda dossier: dossier["events"].pop(),
    "is missing": _change_last("payload", lambda _: None),
    "not of a type that can be erased": lambda dossier: dossier["events"][0].update(payload=None),
    "malformed": lambda dossier: dossier.pop("events"),
}


def test_verify_fails_on_a_tampered_dossier(page, ledger):
    run = ledger.run()
    ledger.attest(run), ledger.retract(run)
    page.goto(f"/runs/{run}")
    for complaint, change in TAMPERINGS.items():
        tamper(page, "**/dossier", change)
        result = verify(page)
        expect(result).to_contain_text(complaint)
        expect(result).to_contain_text("Verification failed")
        page.unroute("**/dossier")
    expect(verify(page)).to_contain_text("The proofs hold")


# What the page truly says, what it is changed to, and the alarm if Verify notices.
ALTERATIONS = [
    (">confirmed<", ">diverged<", None),
    (">withdrawn<", "><", None),
    ("Fictional Lab", "NVIDIA", None),
    ("±5%", "±1%", None),
    ("+2.00%", "+0.00%", None),
    ("north on n1", "NVIDIA on n1", None),
    ("dismissed", "resolved", None),
    ("Why it is verified", "Why it is replicated", None),
    ('<article class="note', '<article hidden class="note', None),
    ("median&#34;: 1000", "median&#34;: 999", "does not hash to the run's digest"),
    ('data-event="sha256:', 'data-event="sha256:0', "gave no proof"),
    ("<strong>1.000 µs", "<strong>0.999 µs", "shows “0.999 µs” as the result, but what was proved is “1.000 µs”"),
    ("A fictional run", "A famous run", "as the title"),
    ("As\tsaid", "Not said", "as the text of event"),
    ('id="rank">1', 'id="rank">2', "as the rank"),
    ("<strong>verified", "<strong>replicated", "as the level"),
    ("</h1>", '</h1><p id="contested">Contested.</p>', "says that the run is contested"),
]


def test_no_change_to_the_page_reaches_the_panel_and_one_that_is_noticed_is_an_alarm(page, eventful):
    path = f"/runs/{eventful[7:]}"
    page.goto(path)
    honest, result = panel_of(page), page.locator("#verify .result")
    for true, false, alarm in ALTERATIONS:
        open_altered(page, path, true, false)
        assert panel_of(page) == honest, false
        expect(result, false).to_contain_text(alarm or "The tick does not cover the rest of the page")
        assert ("✓" in result.inner_text(), "✗" in result.inner_text()) == (not alarm, bool(alarm))


def test_verify_fails_on_a_dossier_that_could_hide_something(page, ledger):
    run = ledger.run()
    size, old = ledger.size, page.request.get(f"/v1/runs/{run}/dossier").json()
    ledger.attest(run)
    page.goto(f"/runs/{run}")
    for query, complaint in ((f"&at={size}", "of an earlier log size"), ("", "could hide a note")):
        other = f"{ledger.url}/v1/runs/{run}/dossier?scope=evidence{query}"
        page.route("**/dossier", lambda route, _, other=other: route.continue_(url=other), times=1)
        expect(verify(page)).to_contain_text(complaint)
    page.route("**/dossier", lambda route: route.fulfill(json=old), times=1)
    expect(verify(page)).to_contain_text("Verification failed. The proofs are of an older log")
    tamper(page, "**/dossier", _change_last("payload", lambda _: None))
    expect(verify(page)).to_contain_text("no redaction names it")


def test_a_run_with_too_many_notes_is_proved_without_them(page, eventful):
    page.goto(f"/runs/{eventful}")
    tamper(page, "**/history?*", lambda history: history.update(next="1"))
    panel = panel_of(page)
    assert "Notes and reports, since this run has over 500 events" in panel and "Too hasty" not in panel
    expect(page.locator("#verify .result")).to_contain_text(TICK)


def test_an_events_panel_is_its_statement_whatever_its_page_shows(page, ledger):
    author = PrivateKey.generate()
    event = ledger.attest(ledger.run(), author, body="What was said", observed_ns=1234).event
    path, result = f"/events/{event[7:]}", page.locator("#verify .result")
    page.goto(path)
    honest = panel_of(page)
    assert "body\nWhat was said" in honest and "observedNs\n1234" in honest and author.id in honest
    for true, false, alarm in (
        ("<bdi>What was said", "<bdi>A forgery", "another text than was signed"),
        ("&#34;: 1234", "&#34;: 123", "another statement than was signed"),
        (f">{author.id}<", f">sha256:{'0' * 64}<", "as the signer"),
    ):
        open_altered(page, path, true, false)
        assert panel_of(page) == honest
        expect(result).to_contain_text(re.compile(f"✗ This page differs.*{alarm}"))
    tamper(page, "**/v1/events/*", lambda reply: reply.update(payload=None))
    page.goto(path)
    expect(verify(page)).to_contain_text(re.compile("✗ This page differs.*gave no payload"))


def test_the_panel_is_of_the_present_unless_the_address_is_a_permalink(page, ledger):
    run, runner = ledger.run(), ledger.runner("paged", "p1")
    ledger.rerun(run, runner)
    ledger.revoke(runner, ledger.size)
    middle = [ledger.attest(run) for _ in range(30)][10].index
    page.goto(f"/runs/{run}?events={middle}")
    voiding = ledger.revoke(runner, 1)
    ledger.revoke(runner, 0), ledger.retract(run)
    panel = panel_of(page)
    assert f"distrusted: compromised\nevent {voiding.index}," in panel and "retracted\nmistake" in panel
    expect(page.locator("#verify .result")).to_contain_text("The panel is newer than the page, by 2 events")
    page.goto(f"/runs/{run}?at={middle}")
    panel = panel_of(page)
    assert f"at log size {middle}" in panel and "voided" not in panel and panel.count("Same here.") == 10
    expect(page.locator("#verify .result")).to_contain_text(TICK)


def test_verify_fails_where_the_log_itself_vouches_for_a_forged_event(page, ledger):
    for member, value, complaint in (
        ("signature", bytes(64), "signature of"),
        ("signer", PrivateKey.generate().id, "signer"),
    ):
        run = ledger.run()
        envelope = ledger.sign(p.AttestationFiled(kind="reproduced", body="Forged"), run)
        event = open_event(envelope.payload, signature=envelope.signature, origin=ledger.log_key.name)
        setattr(event, member, value)
        ledger.node.sequencer.append([Submission(event)])
        page.goto(f"/runs/{run}")
        result = verify(page)
        expect(result).to_contain_text("Verification failed")
        expect(result).to_contain_text(complaint)


def test_a_read_only_node_proves_each_event_and_says_what_it_cannot(browser, ledger, eventful):
    with (
        Server(ledger.home.folder, ledger.home.database_url, "--read-only") as replica,
        visit(browser, replica.url) as page,
    ):
        page.goto(f"/runs/{eventful}")
        result = verify(page)
        expect(result).to_contain_text("The proofs hold")
        for finding in ("signs no cover", "north on n1", "NVIDIA B200", "Fictional Lab", "Withdrawn: event"):
            expect(result).to_contain_text(finding)
        expect(page.locator("[value=sign]")).to_have_count(0)


def test_every_page_of_an_upgraded_ledger_with_awkward_values_verifies(browser, sqlite_desk):
    desk = sqlite_desk
    runs, best, _ = fill(desk)
    fill_v2(desk, best)
    runs += [desk.run(None, measurements=m.measured(*each)) for each in ((0,), (1e-300,), (4170.13, "tokens_s"))]
    runs += [desk.run(999_960), desk.run(10_005)]
    sealing.seal(desk.node)
    one_of_each = {decode_leaf(entry.leaf).type: index for index, entry in enumerate(desk.entries())}
    with Server(desk.home.folder) as server, visit(browser, server.url) as page:
        for path in [*(f"/runs/{run}" for run in runs), *(f"/log/{index}" for index in one_of_each.values())]:
            page.goto(path)
            assert not re.search("not proved|undefined|NaN|null", panel_of(page)), path
            expect(page.locator("#verify .result"), path).to_contain_text(TICK)


def test_the_panel_lists_repeats_and_voidings_under_policy_v3(browser, sqlite_desk):
    desk = sqlite_desk
    run, runner, _ = desk.run(), desk.runner(), desk.upgrade("v3")
    desk.rerun(run, runner, [990, 1000, 1010, 1020, 1300])
    sealing.seal(desk.node)
    failure = desk.fail(run, runner)
    desk.void(run, failure.request), desk.void(run, desk.request(run, runner, repeats=7))
    with Server(desk.home.folder, None, "--seal-every", "100000") as server, visit(browser, server.url) as page:
        sealing.seal(desk.node)
        page.goto(f"/runs/{run}")
        # The voiding brings no confirmation back.
        assert "reported, rank 1 of 1" in panel_of(page)
        expect(page.locator("#verify .result")).to_contain_text(TICK)
        closed, failed, passed = page.locator(".proved .note").all_inner_texts()
        assert "in 7 repeats" in closed and "no result" in closed and "voided\na faulty machine" in closed
        assert "incorrect numerical" in failed and "voided\na faulty machine" in failed
        assert "990 ns −1.00%, 1.000 µs +0.00%, 1.010 µs +1.00%, 1.020 µs +2.00%, 1.300 µs +30.00%" in passed
        assert "voided" not in passed
        for index in (failure.index, failure.result_index, desk.size - 1):
            page.goto(f"/log/{index}")
            expect(verify(page)).to_contain_text(TICK)


def audited(ledger):
    view = sealing.seal(ledger.node)
    sealing.add_signature(ledger.node, view.size, ledger.auditor.line(view.seal), [ledger.auditor.verifier])


def test_verify_proves_level_and_rank_on_the_word_of_the_auditors_that_the_reader_gives(page, ledger):
    cohort = {"workloadDigest": m.fake_digest("certified")}
    ledger.run(900, **cohort)
    run, auditor = ledger.run(**cohort), str(ledger.auditor.verifier)
    ledger.rerun(run, ledger.runner("sealed", "s1")), audited(ledger)
    page.goto(f"/runs/{run}")
    for given, finding in (
        ("", f"And by the auditor {auditor}, whom this server names"),
        (f"{auditor} {Signer().verifier}", "Proved only in part. No seal that covers this run is signed by all"),
        ("x", "Not checked"),
        (auditor, f"{auditor}, whose key you gave"),
    ):
        page.locator("[name=auditors]").fill(given)
        expect(verify(page)).to_contain_text(finding)
    for member, change, complaint in (
        (
            "line",
            lambda line: base64.b64encode(base64.b64decode(line).replace(b'k":2', b'k":1')).decode(),
            "not the one",
        ),
        ("seal", lambda seal: seal[: seal.rindex("— ")], "lacks an auditor's signature"),
    ):
        tamper(
            page,
            "**/certificate?*",
            lambda proof, member=member, change=change: proof.update({member: change(proof[member])}),
        )
        expect(verify(page)).to_contain_text(complaint)
        page.unroute("**/certificate?*")
    ledger.revoke(ledger.runner("unrelated", "u3"), 0)
    for true, false in (('id="rank">2', 'id="rank">1'), ("<strong>verified", "<strong>replicated")):
        open_altered(page, f"/runs/{run[7:]}", true, false)
        expect(verify(page)).to_contain_text("✗ This page differs from the proofs")


def test_an_outdated_seal_gets_no_tick_and_the_newest_is_checked_too(page, ledger):
    cohort = {"workloadDigest": m.fake_digest("overtaken")}
    run = ledger.run(**cohort)
    path = f"/runs/{run[7:]}"
    audited(ledger)
    size, _ = ledger.size, ledger.run(900, **cohort)
    page.goto(path)
    result = verify(page)
    expect(result).to_contain_text(re.compile("Proved only in part.*the server says that the run is now at rank 2"))
    sealing.seal(ledger.node)
    newest, older = (result.locator(".facts > div", has_text=f"newest {kind}") for kind in ("seal", "audited seal"))
    expect(verify(page)).to_contain_text(TICK)
    expect(newest).to_contain_text(re.compile("reported, rank 2 of 2.*Signed by the log alone"))
    expect(older).to_contain_text(re.compile("rank 1 of 1 outdated.*And by the auditor"))
    page.locator("[name=auditors]").fill(str(ledger.auditor.verifier))
    expect(verify(page)).to_contain_text("Proved only in part. The auditors that you gave have signed only an outdated")
    open_altered(page, path, 'id="rank">2', 'id="rank">1')
    expect(verify(page)).to_contain_text("It shows “1” as the rank, but what was proved is “2”")

    retraction = ledger.retract(run)
    page.reload()
    expect(verify(page)).to_contain_text(f"Outdated, because event {retraction.index} (run.retracted) came after it")
    expect(result).not_to_contain_text("✓")
    page.locator("#retracted").evaluate("(notice) => notice.remove()")
    expect(verify(page)).to_contain_text("It does not say that the run is retracted")
    audited(ledger)
    page.goto(f"{path}?at={size}")
    expect(verify(page)).to_contain_text(re.compile(f"{TICK}.*rank 1 of 1At log size {size},"))


def test_verify_fails_on_another_runs_page(page, ledger):
    slow, fast = ledger.run(2000), ledger.run(1000)
    page.route(f"**/runs/{slow[7:]}", lambda route: route.continue_(url=f"{ledger.url}/runs/{fast}"))
    page.goto(f"/runs/{slow[7:]}")
    expect(verify(page)).to_contain_text("something else than its address names")
