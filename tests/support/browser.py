"""Real Chromium, and a reader of HTML for tests that need no browser."""

import shutil
from contextlib import contextmanager
from html.parser import HTMLParser

import pytest
from playwright.sync_api import expect, sync_playwright

# The headless shell is Chromium without its toolbars, which cost the full browser a second for each new window.
_PROGRAMS = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
CHROMIUM = next(filter(None, map(shutil.which, _PROGRAMS)), None)
needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on PATH")

_NO_BACKGROUND_TRAFFIC = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
# Breaks out of text, attributes, SVG, templates and BibTeX wherever one of them is not escaped.
MARKUP = """</title></pre>"'><img src=x id=injected><script>alert(1)</script>{{7*7}}}\\input{x}%&amp;"""


@contextmanager
def chromium():
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=_NO_BACKGROUND_TRAFFIC)
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def visit(browser, url, *, statuses=(), **options):
    """A new reader's tab. A console error or a request elsewhere fails the test, bar the HTTP `statuses` expected."""
    complaints = []

    def hear(message):
        if message.type == "error" and not any(f"status of {status}" in message.text for status in statuses):
            complaints.append(message.text)

    with browser.new_context(base_url=url, **options) as context:
        page = context.new_page()
        page.on("console", hear)
        page.on("pageerror", complaints.append)
        page.on("request", lambda request: request.url.startswith((url, "blob:")) or complaints.append(request.url))
        yield page
    assert complaints == []


class Document(HTMLParser):
    """A page's text with its white space collapsed, and its elements as (tag, attributes)."""

    def __init__(self, html):
        super().__init__()
        self.elements, self._pieces, self._starts = [], [], {}
        self.feed(html)
        self.text = " ".join("".join(self._pieces).split())

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))
        self._starts[dict(attrs).get("id")] = len(self._pieces)

    def handle_data(self, data):
        self._pieces.append(data)

    def block(self, id):
        """The exact text of a <pre>."""
        return self._pieces[self._starts[id]]

    def values(self, attribute, **having):
        return [
            attributes[attribute]
            for _, attributes in self.elements
            if attribute in attributes and having.items() <= attributes.items()
        ]


def tamper(page, pattern, change):
    def answer(route):
        response = route.fetch()
        document = response.json()
        change(document)
        route.fulfill(response=response, json=document)

    page.route(pattern, answer)


def fill_note(page, body="Same here.", **fields):
    page.get_by_text("Add a reproduction or note").click()
    for name, text in {"body": body, **fields}.items():
        page.locator(f"#attest [name={name}]").fill(text)


def sign(page, form="#attest"):
    page.locator(form).get_by_role("button", name="Sign and publish").click()
