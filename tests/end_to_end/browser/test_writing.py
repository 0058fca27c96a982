"""Writing notes and reports in real Chromium."""

import json
import re
import shlex
from datetime import timedelta

import pytest
from msgspec.json import encode
from playwright.sync_api import expect

from ledger.errors import Invalid, RateLimited
from ledger.events import predicates as p
from projections.wire import problem_of
from tests.support.browser import MARKUP, fill_note, needs_chromium, sign, tamper, visit
from tests.support.commands import kiledger

pytestmark = needs_chromium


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
    _, verb, _, *key = shlex.split(page.locator("#filed code").inner_text())
    assert filed.event in kiledger(verb, tmp_path / "receipt.json", *key, "--json").out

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
    for _ in range(2):
        page.keyboard.press("Enter")
        # The first answer still shows when the second check starts, and a busy form ignores presses.
        expect(page.locator("#report form")).to_have_attribute("aria-busy", "false")
        expect(page.locator("#report .result")).to_contain_text("Not published yet")
    assert ledger.view(run).counts.events == 1, "Enter in a field publishes nothing"
    for key in ("Tab", "Tab", "Enter"):  # past the link to the choice of keys
        page.keyboard.press(key)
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


def test_errors_stand_beside_their_fields_on_a_phone_and_no_paste_is_cut(browser, ledger):
    run = ledger.run()
    with visit(browser, ledger.url, viewport={"width": 320, "height": 640}) as page:
        page.goto(f"/runs/{run}")
        fill_note(page, "x" * 2001, observed="1,001 ns", evidenceUrl="example.invalid/log")
        sign(page)
        expect(page.locator("#attest-observed-error")).to_be_in_viewport()
        expect(page.locator("#attest-observed-error")).to_contain_text("could mark decimals or thousands")
        expect(page.locator("#attest-body-error")).to_have_text("This has 2,001 characters, and may have 2,000.")
        expect(page.locator("#attest .result")).to_contain_text("Link to evidence: Give a whole address")
        assert ledger.view(run).counts.events == 1
        for name, text in {"body": "😀" * 2000, "observed": ".001002 millisec", "evidenceUrl": ""}.items():
            page.locator(f"#attest [name={name}]").fill(text)
        sign(page)
        expect(page.locator("#filed")).to_contain_text("Your note is in the log")
    assert ledger.history(run)[-1].details["observedNs"] == 1002


def test_a_wrong_unit_is_questioned_first_and_a_fast_clock_does_no_harm(page, ledger):
    run = ledger.run(197_707)
    page.clock.set_system_time(ledger.now() + timedelta(minutes=11))
    page.goto(f"/runs/{run}")
    fill_note(page, observed="198 ms")
    for _ in range(2):
        sign(page)
        expect(page.locator("#attest .result")).to_contain_text("198.0 ms is over 100 times off the reported 197.7 µs")
    assert ledger.view(run).counts.events == 1
    page.get_by_role("button", name="Publish it as written").click()
    expect(page.locator("#filed")).to_contain_text("Your note is in the log")


def test_what_is_typed_outlives_a_reload_a_report_a_withdrawal_and_going_back(page, ledger):
    run, body = ledger.run(), page.locator("#attest [name=body]")
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto(f"/runs/{run}")
    fill_note(page, "First")
    sign(page)
    expect(page.locator("#filed")).to_contain_text("Your note is in the log")
    expect(body).to_have_value("")
    fill_note(page, "Half a thought")
    page.reload()
    expect(body).to_be_visible()
    page.locator("#report summary").click()
    page.locator("[name=detail]").fill("Odd")
    sign(page, "#report")
    expect(page.locator("#filed")).to_contain_text("Your report is in the log")
    page.locator(".note .byline a").last.click()
    page.get_by_role("button", name="Withdraw my note").click()
    expect(page.locator("#filed")).to_contain_text("Your note is withdrawn")
    expect(page.locator("h1")).to_contain_text("withdrawn")
    page.go_back()
    expect(body).to_have_value("Half a thought")
    expect(page.locator("[name=detail]")).to_have_value("")


def test_a_draft_outlives_its_tab_until_it_is_published_or_emptied(page, ledger):
    def new_tab():
        (tab := page.context.new_page()).goto(f"/runs/{run}")
        expect(tab.locator("#attest [value=sign]")).not_to_have_attribute("hidden", "")
        return tab

    run = ledger.run()
    fill_note(tab := new_tab(), "Half a thought")
    tab.locator("#report summary").click()
    for text in ("Never mind", ""):
        tab.locator("[name=detail]").fill(text)
    tab.close()
    expect((tab := new_tab()).locator("#attest [name=body]")).to_have_value("Half a thought")
    expect(tab.locator("[name=detail]")).to_be_hidden()
    sign(tab)
    expect(tab.locator("#filed")).to_contain_text("Your note is in the log")
    expect(new_tab().locator("#attest [name=body]")).to_have_value("")


def test_what_already_stands_is_not_filed_twice(page, ledger):
    run, other = ledger.run(), page.context.new_page()
    for tab in (page, other):
        tab.goto(f"/runs/{run}")
    for tab, observed in ((page, "1 001 ns"), (other, "1.001 us")):
        fill_note(tab, observed=observed)
    held = []
    page.route("**/v1/events", lambda route: held.append(route), times=1)
    with page.expect_request("**/v1/events"):
        sign(page)
    sign(other)
    held[0].continue_()
    expect(other.locator("#attest .result")).to_contain_text("You already filed this note as event")
    assert ledger.view(run).counts.attestations == 1

    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Withdraw my note").click()
    expect(page.locator("#filed")).to_contain_text("Your note is withdrawn")
    sign(other)
    expect(other.locator("#filed")).to_contain_text("Your note is in the log")
    for place, outcome in (("#filed", "Your report is in the log"), ("#report .result", "already filed this report")):
        other.locator("#report summary").click()
        other.locator("[name=detail]").fill("Odd")
        sign(other, "#report")
        expect(other.locator(place)).to_contain_text(outcome)
    assert ledger.view(run).counts.open_reports == 1


def test_a_refusal_is_in_the_words_of_the_form(browser, ledger):
    run = ledger.run()
    with visit(browser, ledger.url, statuses=[403, 409, 422, 429]) as page:
        page.goto(f"/runs/{run}")
        fill_note(page)
        sign(page)
        expect(page.locator("#filed")).to_contain_text("Your note is in the log")
        (other := page.context.new_page()).goto(f"/runs/{run}")
        for tab, place, outcome in (
            (other, "#filed", "✓ Your note is withdrawn."),
            (page, ".note .result", "Not published. This note is already withdrawn."),
        ):
            tab.on("dialog", lambda dialog: dialog.accept())
            tab.get_by_role("button", name="Withdraw my note").click()
            expect(tab.locator(place)).to_contain_text(outcome)
        ledger.send(p.KeyRevoked(reason="abuse"), ledger.history(run)[-1].signer)
        size, result = ledger.size, page.locator("#attest .result")
        fill_note(page, "Another")
        for refusal, wording in (
            (RateLimited("RATE_LIMITED", "predicate.publicKey", "has…", 7000), "Your key has sent.*again in 2 hours"),
            (Invalid("INVALID_FIELD", "predicate.evidenceUrl", "is too long"), "Link to evidence: Is too long"),
        ):
            problem = problem_of(refusal)
            reply = {"status": problem.status, "body": encode(problem), "content_type": "application/problem+json"}
            page.route("**/v1/events", lambda route, _, reply=reply: route.fulfill(**reply), times=1)
            sign(page)
            expect(result).to_contain_text(re.compile(f"^Not published. {wording}.$"))
        sign(page)
        expect(result).to_contain_text("Not published. Your key has been banned or revoked")
    assert ledger.size == size


@pytest.mark.parametrize("button", ["Sign and publish", "Show the command"])
def test_a_blank_note_is_stopped_in_the_form(page, ledger, button):
    page.goto(f"/runs/{ledger.run()}")
    fill_note(page, " \n ")
    expect(page.locator("#attest [value=sign]")).to_be_visible()
    page.locator("#attest").get_by_role("button", name=button).click()
    expect(page.locator("#attest [name=body]:invalid")).to_be_focused()
    expect(page.locator("#attest .result")).to_be_empty()


def lose_the_answer(page, run, *, delivered):
    page.goto(f"/runs/{run}")
    page.route("**/v1/events", lambda route: (delivered and route.fetch(), route.fulfill(status=502)), times=1)
    fill_note(page, "Smae here.")
    sign(page)
    expect(page.locator("#attest .result")).to_contain_text("Not confirmed")


@pytest.mark.parametrize("then", ["retry", "reload", "mend", "busy", "second tab"])
def test_a_note_whose_answer_was_lost_is_filed_once(browser, ledger, then):
    run = ledger.run()
    with visit(browser, ledger.url, statuses=[429, 502]) as page:
        lose_the_answer(page, run, delivered=True)
        if then == "busy":
            page.route("**/v1/events?*", lambda route: route.fulfill(status=429), times=1)
            sign(page)
            expect(page.locator("#attest .result")).to_contain_text("Not confirmed. The server answered 429")
        if then == "second tab":
            (tab := page.context.new_page()).goto(f"/runs/{run}")
            expect(tab.locator("#filed")).to_contain_text("Your note is in the log")
        if then == "mend":
            page.locator("#attest [name=body]").fill("Same here.")
        page.reload() if then == "reload" else sign(page)
        expect(page.locator("#filed")).to_contain_text("is not published" if then == "mend" else "Your note is in")
        expect(page.locator("#attest [name=body]")).to_have_value("Same here." if then == "mend" else "")
    assert [item.details["body"] for item in ledger.history(run)[1:]] == ["Smae here."]


def test_a_note_that_never_arrived_comes_back_in_a_new_tab_and_can_be_mended(browser, ledger):
    run = ledger.run()
    with visit(browser, ledger.url, statuses=[502]) as page:
        lose_the_answer(page, run, delivered=False)
        (tab := page.context.new_page()).goto(f"/runs/{run}")
        expect(tab.locator("#attest .result")).to_contain_text("has not reached the log")
        expect(tab.locator("#attest [name=body]")).to_have_value("Smae here.")
        tab.locator("#attest [name=body]").fill("Same here.")
        sign(tab)
        expect(tab.locator("#attest .result")).to_contain_text("could still arrive")
        tab.get_by_role("button", name="Publish it as written").click()
        expect(tab.locator("#filed")).to_contain_text("Your note is in the log")
    assert [item.details["body"] for item in ledger.history(run)[1:]] == ["Same here."]


def test_a_send_that_gets_no_answer_gives_up(page, ledger):
    page.add_init_script("const wait = AbortSignal.timeout; AbortSignal.timeout = (ms) => wait(ms / 5)")
    page.goto(f"/runs/{ledger.run()}")
    page.route("**/v1/events", lambda route: None)
    fill_note(page)
    sign(page)
    expect(page.locator("#attest .result")).to_contain_text("Not confirmed. The ledger gave no answer")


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
    with visit(browser, ledger.url, statuses=[422], java_script_enabled=lacking != "scripts") as page:
        page.add_init_script("delete Crypto.prototype.subtle")
        page.goto(f"/runs/{ledger.run()}")
        fill_note(page, "It's slower")
        expect(page.get_by_role("button", name="Sign and publish")).to_have_count(0)
        page.locator("[name=observed]").fill("fast")
        page.get_by_role("button", name="Show the command").click()
        expect(page.locator("#attest-observed-error")).to_contain_text("is not a duration")
        expect(page.locator("#command")).to_have_count(0)
        page.locator("[name=observed]").fill("1 ms")
        page.get_by_role("button", name="Show the command").click()
        expect(page.locator(".notice")).to_contain_text("Is the unit right?")
        expect(page.locator("#command")).to_contain_text("""--body='It'"'"'s slower'""")
