"""Signing and verifying in real Chromium."""

import base64
import json

import pytest
from playwright.sync_api import expect

from keys.ed25519 import PrivateKey
from ledger.events import predicates as p
from ledger.events.statement import open_event
from ledger.store.sequencer import Submission
from tests.support.browser import MARKUP, chromium, needs_chromium, visit
from tests.support.commands import kiledger
from tests.support.desk import Desk
from tests.support.servers import Server

pytestmark = needs_chromium


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="module")
def ledger(tmp_path_factory):
    with Desk(tmp_path_factory.mktemp("browser") / "data") as desk, Server(desk.home.folder) as server:
        desk.url = server.url
        yield desk


@pytest.fixture
def page(browser, ledger):
    with visit(browser, ledger.url) as tab:
        yield tab


@pytest.fixture(scope="module")
def eventful(ledger):
    """A run with a note, an erased note and a rerun, and numbers and text that are hard to canonicalise."""
    metrics = {"tiny": 1.5e-7, "small": 0.000015, "whole": 100.0, "huge": 1e21}
    run = ledger.run(sourceNative={"source": "s", "benchmark": "é😀\u2028\u202e\t", "metrics": metrics})
    ledger.redact(run, ledger.attest(run).event)
    ledger.rerun(run, ledger.runner())
    ledger.attest(run)
    return run


def fill_note(page, body="Same here.", **fields):
    page.get_by_text("Add a reproduction or note").click()
    for name, text in {"body": body, **fields}.items():
        page.locator(f"#attest [name={name}]").fill(text)


def sign(page, form="#attest"):
    page.locator(form).get_by_role("button", name="Sign and publish").click()


def verify(page):
    page.get_by_role("button", name="Verify").click()
    return page.locator("#verify .result")


def flipped(encoded):
    data = base64.b64decode(encoded)
    return base64.b64encode(data[:-1] + bytes([data[-1] ^ 1])).decode()


def tamper(page, pattern, change):
    def answer(route):
        response = route.fetch()
        document = response.json()
        change(document)
        route.fulfill(response=response, json=document)

    page.route(pattern, answer)


def open_altered(page, path, true, false):
    def answer(route):
        response = route.fetch()
        route.fulfill(response=response, body=response.text().replace(true, false))

    page.route(f"**{path}", answer)
    page.goto(path)


def test_a_note_is_signed_shown_as_text_and_withdrawn_by_its_author_alone(page, browser, ledger, tmp_path):
    run, link = ledger.run(title=MARKUP), "https://example.invalid/?<b>"
    ledger.attest(run, body="Someone else's")
    page.goto(f"/runs/{run[7:15]}")
    fill_note(page, MARKUP, author=MARKUP, environmentSummary=MARKUP, evidenceUrl=link, observed="1.001 µs")
    sign(page)
    expect(page.locator("#filed")).to_contain_text("Your note is in the log")
    note, filed = page.locator(".note").first, ledger.history(run)[-1]
    expect(note.locator(".said")).to_have_text(MARKUP)
    expect(note.locator(".byline")).to_contain_text(f"{MARKUP} self-declared key {filed.signer[7:27]}")
    expect(note.locator("header")).to_contain_text(f"on {MARKUP}")
    expect(page.locator("h1")).to_have_text(MARKUP)
    expect(page.locator("#injected")).to_have_count(0)
    expect(page.locator(".ladder [aria-current] strong")).to_have_text("reported")
    assert filed.details["observedNs"] == 1001 and filed.details["evidenceUrl"] == link
    assert len(json.loads(ledger.entries()[filed.index].payload)["predicate"]["nonce"]) == 32

    with page.expect_download() as download:
        page.get_by_role("link", name="Save the receipt").click()
    download.value.save_as(tmp_path / "receipt.json")
    assert filed.event in kiledger("verify", tmp_path / "receipt.json", "--log-key", ledger.log_key, "--json").out

    with visit(browser, ledger.url) as stranger:
        stranger.goto(f"/runs/{run}")
        expect(stranger.locator("#attest [value=sign]")).not_to_have_attribute("hidden", "")
        expect(stranger.get_by_role("button", name="Withdraw")).to_have_count(0)
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Withdraw my note").click()
    expect(page.locator("#filed")).to_contain_text("Your note is withdrawn")
    expect(page.locator(".note.withdrawn")).to_have_count(1)
    assert ledger.view(run).counts.attestations == 1 and ledger.level(run) == "reported"


def test_a_report_is_filed_by_keyboard_with_a_key_that_cannot_be_exported(page, ledger):
    run = ledger.run()
    page.goto(f"/runs/{run}")
    page.locator("#report summary").press("Enter")
    expect(page.locator("#report [value=sign]")).to_be_visible()
    for keys in ("Wrong", MARKUP, "https://example.invalid/log"):
        page.keyboard.press("Tab")
        page.keyboard.type(keys)
    page.keyboard.press("Enter")
    expect(page.locator("#filed")).to_be_focused()
    key = page.evaluate(
        """async () => {
            const store = new URL("keystore.js", document.querySelector("script").src);
            const { id, privateKey } = await (await import(store)).existingKey();
            return { id, extractable: privateKey.extractable };
        }"""
    )
    assert key == {"id": ledger.history(run)[-1].signer, "extractable": False}
    page.get_by_role("link", name="1 open report").click()
    expect(page.locator(".note header strong")).to_have_text("Wrong attribution")
    expect(page.locator(".said")).to_have_text(MARKUP)


def test_a_refusal_is_explained_and_keeps_what_was_typed(browser, ledger):
    run = ledger.run()
    with visit(browser, ledger.url, statuses=[422]) as page:
        page.goto(f"/runs/{run}")
        fill_note(page, observed="0.5 ns")
        sign(page)
        expect(page.locator("#attest .result")).to_contain_text("whole nanoseconds")
        page.locator("[name=observed]").fill("")
        page.locator("#attest [name=body]").evaluate("(field) => (field.value = 'x'.repeat(2001))")
        page.locator("[name=author]").fill("Me")
        sign(page)
        expect(page.locator("#attest .result")).to_contain_text("body")
        expect(page.locator("[name=author]")).to_have_value("Me")
    assert ledger.view(run).counts.events == 1


@pytest.mark.parametrize("button", ["Sign and publish", "Show the command"])
def test_a_blank_note_is_stopped_in_the_form(page, ledger, button):
    page.goto(f"/runs/{ledger.run()}")
    fill_note(page, " \n ")
    expect(page.locator("#attest [value=sign]")).to_be_visible()
    page.locator("#attest").get_by_role("button", name=button).click()
    expect(page.locator("#attest [name=body]:invalid")).to_be_focused()
    expect(page.locator("#attest .result")).to_be_empty()


def test_trying_again_after_a_lost_answer_files_the_note_once(browser, ledger):
    run = ledger.run()
    with visit(browser, ledger.url, statuses=[502]) as page:
        page.goto(f"/runs/{run}")
        page.route("**/v1/events", lambda route: route.fetch() and route.fulfill(status=502), times=1)
        fill_note(page)
        sign(page)
        expect(page.locator("#attest .result")).to_contain_text("Not confirmed")
        sign(page)
        expect(page.locator("#filed")).to_contain_text("Your note is in the log")
    assert ledger.view(run).counts.attestations == 1


def test_a_receipt_for_another_event_is_not_accepted(page, ledger):
    run = ledger.run()
    other = page.request.get("/v1/events/1").json()["receipt"]
    page.goto(f"/runs/{run}")
    tamper(page, "**/v1/events", lambda receipt: receipt.update(other, event=receipt["event"]))
    fill_note(page)
    sign(page)
    expect(page.locator("#attest .result")).to_contain_text("The receipt is for another event")


@pytest.mark.parametrize("lacking", ["scripts", "webcrypto"])
def test_a_browser_that_cannot_sign_gets_the_command(browser, ledger, lacking):
    with visit(browser, ledger.url, java_script_enabled=lacking != "scripts") as page:
        page.add_init_script("delete Crypto.prototype.subtle")
        page.goto(f"/runs/{ledger.run()}")
        fill_note(page, "It's slower")
        expect(page.get_by_role("button", name="Sign and publish")).to_have_count(0)
        page.get_by_role("button", name="Show the command").click()
        expect(page.locator("#command")).to_contain_text("""--body='It'"'"'s slower'""")


def test_verify_checks_a_run_and_an_event(page, ledger, eventful):
    page.goto(f"/runs/{eventful}")
    result = verify(page)
    for finding in ("The proofs hold", eventful, "1 erased event", str(ledger.log_key)):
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


@pytest.mark.parametrize(
    ("true", "false", "complaint"),
    [
        ("median&#34;: 1000", "median&#34;: 999", "does not hash to the run's digest"),
        ("sm_100", "sm_90", "environment on this page is not the one"),
        ("A fictional run", "A famous run", "other metadata"),
        ('data-event="sha256:', 'data-event="sha256:0', "gave no proof"),
    ],
)
def test_verify_fails_on_a_tampered_page(browser, ledger, eventful, true, false, complaint):
    with visit(browser, ledger.url, statuses=[422]) as page:
        open_altered(page, f"/runs/{eventful[7:]}", true, false)
        expect(verify(page)).to_contain_text(complaint)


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
    open_altered(page, f"/runs/{run[7:]}", f'data-event="{retraction.event}"', "hidden")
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
    with Server(ledger.home.folder, None, "--read-only") as replica, visit(browser, replica.url) as page:
        page.goto(f"/runs/{eventful}")
        result = verify(page)
        expect(result).to_contain_text("The proofs hold")
        expect(result).to_contain_text("signs no cover")
        expect(page.locator("[value=sign]")).to_have_count(0)
