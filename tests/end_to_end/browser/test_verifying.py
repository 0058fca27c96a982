"""The Verify button in real Chromium."""

import base64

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


@pytest.fixture(scope="module")
def eventful(ledger):
    """A run with a note, an erased note and a rerun, and numbers and text that are hard to canonicalise."""
    metrics = {"tiny": 1.5e-7, "small": 0.000015, "whole": 100.0, "huge": 1e21}
    run = ledger.run(sourceNative={"source": "s", "benchmark": "é😀\u2028\u202e\t", "metrics": metrics})
    ledger.redact(run, ledger.attest(run).event)
    labels = {"isolation": "<b>", "referee": "none", "outside_ns": "41235"}
    ledger.rerun(run, ledger.runner(), metadata={"labels": labels, "description": f"Timed\r\n\x1b\u202e{MARKUP}"})
    ledger.attest(run, body="As\tsaid\u202e", author="Me", observed_ns=1234, environment_summary="A board")
    return run


def verify(page):
    page.get_by_role("button", name="Verify").click()
    return page.locator("#verify .result")


def flipped(encoded):
    data = base64.b64decode(encoded)
    return base64.b64encode(data[:-1] + bytes([data[-1] ^ 1])).decode()


def open_altered(page, path, true, false):
    def answer(route):
        response = route.fetch()
        route.fulfill(response=response, body=response.text().replace(true, false))

    page.route(f"**{path}", answer)
    page.goto(path)


def test_verify_checks_a_run_and_an_event(page, ledger, eventful):
    page.goto(f"/runs/{eventful}")
    result = verify(page)
    for finding in (
        "The proofs hold",
        eventful,
        "1 erased event",
        "the result 1.000 µs",
        "1.234 µs, “As",
        "(isolation: not stated, referee: none)",
        str(ledger.log_key),
    ):
        expect(result).to_contain_text(finding)
    for index, finding in (
        (1, "is the one that the signer's key signed"),
        (ledger.history(eventful)[1].index, "text and signature cannot be checked"),
    ):
        page.goto(f"/log/{index}")
        expect(verify(page)).to_contain_text(finding)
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
        tamper(page, "**/dossier?*", change)
        result = verify(page)
        expect(result).to_contain_text(complaint)
        expect(result).to_contain_text("Verification failed")
        page.unroute("**/dossier?*")
    expect(verify(page)).to_contain_text("The proofs hold")


# What the page truly says, what it is changed to, and what Verify must then say.
ALTERATIONS = [
    ("median&#34;: 1000", "median&#34;: 999", "does not hash to the run's digest"),
    ("sm_100", "sm_90", "environment on this page is not the one"),
    ("A fictional run", "A famous run", "other metadata"),
    ('data-event="sha256:', 'data-event="sha256:0', "gave no proof"),
    ("<strong>1.000 µs", "<strong>0.999 µs", "shows “0.999 µs” as the result, but what was signed is “1.000 µs”"),
    ("<bdi>1.000 µs", "<bdi>1.000 ms", "as latency · median"),
    ("<h1><bdi>A", "<h1><bdi>The", "as the title"),
    ("As\tsaid", "Not said", "as the text of event"),
    ("1.234 µs", "1.000 µs", "as the measurement of event"),
    ("<bdi>Me<", "<bdi>You<", "as the author of event"),
    ('"measure">median', '"measure">p99', "as the statistic"),
    ("<bdi>NVIDIA B200", "<bdi>NVIDIA T4", "as the hardware"),
    ('">1.000 µs</span>', '">0.900 µs</span>', "as the result of the rerun"),
    ('"referee">none', '"referee">passed', "shows “passed” as the referee of the rerun"),
    ('"bound">41', '"bound">1', "as the bound of the rerun"),
    ('"description">Timed', '"description">Reviewed', "as the description of the rerun"),
    ("<dl data-checks=", "<dl data-other=", "does not show what was checked"),
    ('id="digest">sha256:', 'id="digest">sha256:0', "as the digest"),
    ("personal data", "lies", "as the reason of event"),
]


def test_verify_fails_on_a_tampered_page(browser, ledger, eventful):
    path = f"/runs/{eventful[7:]}"
    with visit(browser, ledger.url, statuses=[422]) as page:
        for true, false, complaint in ALTERATIONS:
            open_altered(page, path, true, false)
            expect(verify(page), false).to_contain_text(complaint)
            page.unroute(f"**{path}")


def test_verify_fails_on_a_past_dossier_and_on_a_note_erased_by_no_redaction(page, ledger):
    run = ledger.run()
    size, _ = ledger.size, ledger.attest(run)
    page.goto(f"/runs/{run}")
    page.route("**/dossier?*", lambda route: route.continue_(url=f"{route.request.url}&at={size}"))
    expect(verify(page)).to_contain_text("could hide a retraction")
    page.unroute("**/dossier?*")
    tamper(page, "**/v1/events/*", lambda reply: reply.update(payload=None))
    expect(verify(page)).to_contain_text("no redaction names it")


def test_verify_fails_on_a_shown_statement_whose_payload_is_withheld(page, ledger):
    event = ledger.attest(ledger.run(), body="What was said").event
    page.goto(f"/events/{event[7:]}")
    expect(verify(page)).to_contain_text("is the one that the signer's key signed")
    tamper(page, "**/v1/events/*", lambda reply: reply.update(payload=None))
    open_altered(page, f"/events/{event[7:]}", "What was said", "A forgery")
    result = verify(page)
    expect(result).to_contain_text("Verification failed")
    expect(result).to_contain_text("gave no payload")


def test_verify_names_the_events_that_the_page_does_not_list(page, ledger):
    run, runner = ledger.run(), ledger.runner("unlisted", "u1")
    ledger.rerun(run, runner)
    retraction = ledger.retract(run)
    page.goto(f"/runs/{run}")
    page.locator(f'[data-event="{retraction.event}"]').evaluate("(item) => item.remove()")
    expect(verify(page)).to_contain_text(f"does not list 1 event of this run: run.retracted (event {retraction.index})")
    voiding = ledger.revoke(runner, 0)
    ledger.revoke(ledger.runner("unrelated", "u2"), 0)
    ledger.attest(run)
    expect(verify(page)).to_contain_text(f"key.revoked (event {voiding.index}).")


def test_verify_misses_nothing_on_a_paged_or_pinned_timeline(page, ledger):
    run, runner = ledger.run(), ledger.runner("paged", "p1")
    ledger.rerun(run, runner)
    ledger.revoke(runner, ledger.size)
    middle = [ledger.attest(run) for _ in range(30)][10].index
    ledger.revoke(runner, 1)
    ledger.revoke(runner, 0)
    for query in ("", f"?events={middle}", f"?at={middle}", f"?at={middle}&events={middle + 5}"):
        page.goto(f"/runs/{run}{query}")
        result = verify(page)
        expect(result).to_contain_text("The proofs hold")
        expect(result).not_to_contain_text("does not list")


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
        expect(result).to_contain_text("signs no cover")
        expect(page.locator("[value=sign]")).to_have_count(0)


def test_verify_holds_an_events_visible_facts_to_its_statement(page, ledger):
    author = PrivateKey.generate()
    event = ledger.attest(ledger.run(), author, body="What was said", observed_ns=1234).event
    page.goto(f"/events/{event[7:]}")
    for fact in ("body: What was said", "observedNs: 1234", author.id):
        expect(verify(page)).to_contain_text(fact)
    for true, false, what in (
        ("<bdi>What was said", "<bdi>A forgery", "as body"),
        ("<bdi>1234", "<bdi>123", "as observedNs"),
        (f">{author.id[7:27]}<", f">{'0' * 20}<", "as the signer"),
    ):
        open_altered(page, f"/events/{event[7:]}", true, false)
        expect(verify(page)).to_contain_text(what)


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
            expect(verify(page), path).to_contain_text("The proofs hold")
            expect(page.locator("#verify .result")).not_to_contain_text("not proved")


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
        ("", f"1 auditor that this server names, which you have to compare yourself: {auditor}"),
        (f"{auditor} {Signer().verifier}", "not for all that this page shows"),
        ("x", "Not checked"),
        (auditor, "it was verified, rank 2 of 2"),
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
        expect(verify(page)).to_contain_text("but its certificate proves verified, rank 2 of 2")


def test_verify_says_what_changed_since_the_seal_and_takes_a_permalink_at_its_size(page, ledger):
    cohort = {"workloadDigest": m.fake_digest("overtaken")}
    run = ledger.run(**cohort)
    audited(ledger)
    size, _ = ledger.size, ledger.run(900, **cohort)
    page.goto(f"/runs/{run}")
    expect(verify(page)).to_contain_text(f"with event {size}, so what this page shows (reported, rank 2) is not proved")
    retraction = ledger.retract(run)
    page.reload()
    expect(verify(page)).to_contain_text(f"This run has changed since that seal, with event {retraction.index}")
    expect(page.locator("#verify .result")).not_to_contain_text("✓")
    page.locator("#retracted").evaluate("(notice) => notice.remove()")
    expect(verify(page)).to_contain_text("By the proved events this run is retracted")
    audited(ledger)
    page.goto(f"/runs/{run}?at={size}")
    result = verify(page)
    expect(result).to_contain_text(f"At log size {size} ")
    expect(result).to_contain_text(f"as of log size {size}.")
    expect(result).not_to_contain_text("not proved")


def test_verify_fails_on_another_runs_page(page, ledger):
    slow, fast = ledger.run(2000), ledger.run(1000)
    page.route(f"**/runs/{slow[7:]}", lambda route: route.continue_(url=f"{ledger.url}/runs/{fast}"))
    page.goto(f"/runs/{slow[7:]}")
    expect(verify(page)).to_contain_text("something else than its address names")
