"""The page "My notes", and keys that can be saved, in real Chromium."""

from playwright.sync_api import expect

from keys.ed25519 import PrivateKey
from keys.files import parse_private_key
from ledger.events import predicates as p
from tests.support.browser import MARKUP, fill_note, needs_chromium, sign, visit
from tests.support.commands import kiledger

pytestmark = needs_chromium


def publish(page, run, body):
    page.goto(f"/runs/{run}")
    fill_note(page, body)
    sign(page)
    expect(page.locator("#filed")).to_contain_text("Your note is in the log")


def load(page, file):
    expect(page.locator("#key-list")).not_to_be_empty()
    page.get_by_label("Load a key file").set_input_files(file)
    return page.locator("#key-status")


def withdraw(page, body):
    page.once("dialog", lambda dialog: dialog.accept())
    note = page.locator("#my-list .note", has_text=body)
    note.get_by_role("button", name="Withdraw my note").click()
    expect(note.locator(".tag")).to_have_text("withdrawn")
    expect(page.locator("#filed")).to_contain_text("Your note is withdrawn")


def test_a_saved_key_withdraws_its_notes_elsewhere_and_the_first_key_is_kept(page, browser, ledger, tmp_path):
    run, link, file = ledger.run(), page.get_by_role("link", name="My notes"), tmp_path / "my.key"
    page.goto(f"/runs/{run}")
    expect(page.locator("#attest [value=sign]")).not_to_have_attribute("hidden", "")
    expect(link).to_have_count(0)
    publish(page, run, "By the first key")
    page.goto("/keys")
    link.click()
    expect(page.locator("#key-list")).to_contain_text("It cannot be saved")
    expect(page.locator("#my-keys")).to_contain_text("you can never withdraw them")
    page.get_by_role("button", name="Make a key that can be saved").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="Save the key file").click()
    download.value.save_as(file)
    publish(page, run, "For another browser"), publish(page, run, "For the command")
    _, first, second, third = ledger.history(run)
    assert first.signer != second.signer == third.signer == parse_private_key(file.read_text()).id

    kiledger("withdraw", third.event, "--key", file, "--url", ledger.url)
    with visit(browser, ledger.url) as elsewhere:
        elsewhere.goto("/my-notes")
        expect(load(elsewhere, file)).to_contain_text("the key that you loaded")
        expect(elsewhere.locator("#my-list .tag")).to_have_text(["withdrawn", "standing"])
        withdraw(elsewhere, "For another browser")
        elsewhere.once("dialog", lambda dialog: dialog.accept())
        elsewhere.get_by_role("button", name="Remove from this browser").click()
        expect(elsewhere.locator("#key-list")).to_have_text("This browser has no key yet.")
    link.click()
    withdraw(page, "By the first key")
    assert ledger.view(run).counts.attestations == 0
    page.get_by_role("button", name="Sign with this key").click()
    expect(page.locator("#key-list .note").first).to_contain_text(f"{first.signer[7:27]} signs new notes")
    expect(page.locator("#key-list .note")).to_have_count(2)


def test_each_note_is_listed_as_text_with_its_state(page, ledger):
    run, key = ledger.run(title=MARKUP), PrivateKey.generate()
    for number in range(24):
        ledger.attest(run, key, body=f"Note {number}")
    ledger.attest(run, body="Someone else's")
    ledger.redact(run, ledger.attest(run, key).event)
    ledger.send(p.ReportResolved(event=ledger.report(run, key, MARKUP).event, outcome="dismissed", note="No"), run)
    page.goto("/my-notes")
    load(page, ledger.key_file(key))
    expect(page.locator("#my-list .tag")).to_have_text(["dismissed", "erased", *["standing"] * 23])
    expect(page.locator("#my-list .note").first).to_contain_text(f"{MARKUP}A maintainer answered: NoOn {MARKUP}")
    page.get_by_role("button", name="Show older ones").click()
    expect(page.locator("#my-list .said").last).to_have_text("Note 0")
    expect(page.get_by_role("button", name="Withdraw my note")).to_have_count(24)


def test_a_file_that_is_no_key_and_a_key_with_a_role_are_not_loaded(page, ledger, tmp_path):
    (tmp_path / "diary").write_text("-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----\n")
    for file, reason in (
        (tmp_path / "diary", "not a key file"),
        (ledger.home.admin_key_file, "has a role"),
        (ledger.key_file(ledger.grant("maintainer")), "has a role"),
    ):
        page.goto("/my-notes")
        expect(page.locator("#key-list")).to_have_text("This browser has no key yet.")
        expect(load(page, file)).to_contain_text(reason)
    page.reload()
    expect(page.locator("#key-list")).to_have_text("This browser has no key yet.")
