"""What the server says of itself holds for clients that are not written in Python."""

import json
import re
import sys
from ast import literal_eval

import httpx
import pytest
from playwright.sync_api import sync_playwright

from api.openapi import portable_pattern
from ledger import shapes
from ledger.events import predicates  # noqa: F401 (declares patterns)
from tests.support.browser import CHROMIUM, needs_chromium
from tests.support.servers import Server

pytestmark = pytest.mark.slow

VALID = [
    "sha256:" + "a" * 64,
    "a" * 64,
    "b" * 40,
    "a-1",
    "a_1",
    "m * (n + 1)",
    "0.008 ms",
    "8µs",
    "https://u@example.org:1/a b?c",
    "https://[::1]",
    "2024-02-29T10:00:00.5Z",
    "2026-09-01T10:00Z",
]
SPACES = [chr(code) for code in range(sys.maxunicode + 1) if chr(code).isspace()]
ODD = [*map(chr, range(128)), *SPACES, *"\ufeff\u180e\u200b٣é\u017f\u212a😀"]
# Each valid text with each odd character added, or put in another's place, at every position.
TEXTS = [
    text[:at] + odd + text[at + replaced :]
    for text in VALID
    for at in range(len(text) + 1)
    for odd in ODD
    for replaced in (0, 1)
    if at < 30 or at >= len(text) - 1
]
MATCHING = """(given) => {
  const [patterns, texts] = JSON.parse(given);
  return patterns.map((source) => ["", "u"].map((flags) => {
    const pattern = new RegExp(source, flags);
    return texts.map((text) => +pattern.test(text)).join("");
  }));
}"""


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("portability")) as server, httpx.Client(base_url=server.url) as client:
        yield client


@needs_chromium
def test_every_pattern_means_in_javascript_what_it_means_to_the_server(http):
    found = []
    json.loads(http.get("/openapi.json").text, object_hook=lambda each: found.append(each.get("pattern")))
    served = sorted(set(found) - {None})
    enforced = {portable_pattern(each): each for each in map(literal_eval, shapes._PATTERN_MEANINGS)}
    enforced["^[0-9a-f]{64}$"] = r"^[0-9a-f]{64}\Z"
    assert len(served) > 10 and set(served) <= set(enforced)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=CHROMIUM) as browser:
        answers = browser.new_page().evaluate(MATCHING, json.dumps([served, TEXTS]))
    for pattern, by_flags in zip(served, answers, strict=True):
        matches = re.compile(enforced[pattern]).search
        wanted = ["1" if matches(text) else "0" for text in TEXTS]
        assert "1" in wanted, pattern
        for answer in by_flags:
            assert [text for text, *both in zip(TEXTS, wanted, answer, strict=True) if both[0] != both[1]] == []


def test_allow_names_exactly_the_methods_that_are_answered(http):
    described = [re.sub(r"\{.*?\}", "0" * 8, path) for path in http.get("/openapi.json").json()["paths"]]
    for path in [*described, "/", "/openapi.json", "/v1/events/", "/runs/00000000/command"]:
        replies = {each: http.request(each, path) for each in ("GET", "HEAD", "POST", "PUT", "DELETE", "OPTIONS")}
        answered = [method for method, reply in replies.items() if reply.status_code != 405]
        for method, reply in replies.items():
            if method == "OPTIONS" or reply.status_code == 405:
                assert reply.headers["allow"].split(", ") == answered, (method, path)
    assert http.options("/v1/events").headers["allow"] == "GET, HEAD, POST, OPTIONS"
