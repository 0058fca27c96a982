"""A run as it is saved from KernelIndex's site: the page in HTML, and the API's reply."""

import html
import json
import quopri

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kiledger.readers.reader import read_manifests
from ledger.errors import LedgerError
from ledger.files.source import InputFile
from tests.support import manifests as m
from tests.support.fuzzing import altered, spliced
from tests.support.saved_files import each_way

TITLE = 'R&D  <b>"a=1"</b> &amp; · <html> <pre>{'
RUN = m.run(title=TITLE)
BUNDLE = {"run": RUN.document, "protocol": m.PROTOCOL.document, "environment": m.ENVIRONMENT.document}
TEXT = json.dumps(BUNDLE, indent=2, ensure_ascii=False)
PRE = f'<pre class="plate">{html.escape(TEXT)}</pre>'
PAGE = (
    '<!DOCTYPE html><html><head><title>Run 0123abcd · KernelIndex</title></head><body><div hidden id="S:0">'
    "<div>Identity</div><div><span>comparison key</span><span>sha256:0000000000000000…</span></div>"
    f"<div><span>external id</span><span>submission/7</span></div><div><span>{RUN.digest[:30]}<!-- -->…</span>"
    f"<button>Copy</button></div><h2>Correctness</h2><p>Mine: {html.escape(json.dumps(m.run().document))}</p>"
    f"<h2>Canonical manifest</h2><details><summary>Show manifest</summary>{PRE}</details>"
    "<div><span>Published <!-- -->2026-08-24<!-- --> · </span></div></div>"
    f"<script>push({json.dumps(m.WORKLOAD.document)}, '<pre>{{')</script></body></html>"
)
ARCHIVE = (
    "From: <Saved by Blink>\nSubject: =?utf-8?Q?Run?=\n =?utf-8?Q?0123abcd?=\nMIME-Version: 1.0\n"
    'Content-Type: multipart/related;\n\ttype="text/html";\n\tboundary="cut"\n\n--cut\nContent-Type: text/html\n'
    f"Content-Transfer-Encoding: quoted-printable\n\n{quopri.encodestring(PAGE.encode()).decode()}\n--cut--\n"
)
REPLY = {
    "run": {"id": "0123abcd-0000", "digest": RUN.digest, "publishedAt": "2026-08-24T00:00:00.000Z"},
    "evidence": "reported",
    "lifecycle": {"retracted": None},
    "protocol": [{"key": "timer", "value": "t"}],
    "manifest": BUNDLE,
}


def read(content):
    content = json.dumps(content) if isinstance(content, dict | list) else content
    return read_manifests(InputFile("saved", content=content.encode() if isinstance(content, str) else content))


def assert_unchanged(content):
    assert [each.manifest.document for each in read(content)] == list(BUNDLE.values())


@each_way
@pytest.mark.parametrize("text", [PAGE, json.dumps(REPLY), json.dumps(REPLY, indent=2)], ids=["page", "reply", "jq"])
def test_however_it_is_saved(text, save):
    assert_unchanged(save(text))


FORMS = {
    "by a browser": "<!-- saved from url=(0014)about:internet -->\n" + PAGE.replace("&quot;", '"'),
    "as a single file": ARCHIVE.replace("\n", "\r\n"),
    "as a single file, from a chat": f"Here it is:\n\n```\n{ARCHIVE}\n```\n",
    "with its headers": f"HTTP/2 200\ncontent-type: text/html\n\n{PAGE}",
    "indented": PAGE.replace("><", ">\n      <"),
    "one element": PRE,
    "highlighted": PRE.replace("&quot;kind&quot;", "<span>&quot;kind&quot;</span>").replace("\n", "<br>"),
    "the reply in a browser": f"<html><body><pre>{html.escape(json.dumps(REPLY))}</pre></body></html>",
    "the reply with its headers": f"HTTP/2 200\ncontent-type: application/json\n\n{json.dumps(REPLY)}",
    "not HTML: JSON that quotes tags": TEXT,
    "not HTML: Markdown with tags": f"<details><summary>Mine</summary>\n\n```json\n{TEXT}\n```\n</details>\n",
}


@pytest.mark.parametrize("text", FORMS.values(), ids=FORMS)
def test_entities_are_decoded_once_and_only_in_html(text):
    assert_unchanged(text)


def test_a_page_and_a_reply_say_where_the_run_came_from():
    page, reply = read(PAGE)[0].source, read(REPLY)[0].source
    assert (page.external_id, page.upstream_id, page.published_at) == ("submission/7", "0123abcd", "2026-08-24")
    assert (reply.upstream_id, reply.published_at) == ("0123abcd-0000", "2026-08-24T00:00:00.000Z")


def test_replies_give_each_run_its_own_standing():
    serving = m.serving_run()
    retracted = REPLY | {"evidence": "verified", "lifecycle": {"retracted": {"at": "2026-09-01", "reason": "A bug."}}}
    found = read([retracted, {"run": {"digest": serving.digest}, "manifest": serving.document}])
    assert [(each.retraction, each.claimed_level) for each in found] == [("A bug.", "verified")] + [(None, None)] * 3
    assert found[-1].manifest.digest == serving.digest


@pytest.mark.parametrize(
    ("content", "code"),
    [
        (PAGE.replace(": 1000", ": 1001"), "DIGEST_MISMATCH"),
        (PAGE[: PAGE.index(PRE) + 300], "MALFORMED_JSON"),
        (PAGE.replace(PRE, ""), "MANIFEST_NOT_SHOWN"),
        (PAGE + PAGE.replace(": 1000", ": 1001"), "SEVERAL_RUNS"),
        (f"<html><p>{html.escape(TEXT)}</p></html>", "MALFORMED_HTML"),
        ("<html><h1>404</h1></html>", "NO_MANIFEST"),
        (ARCHIVE.replace("text/html\n", "text/html; charset=unheard-of\n"), "MALFORMED_HTML"),
        (json.dumps(REPLY).replace(": 1000", ": 1001"), "DIGEST_MISMATCH"),
        (REPLY | {"manifest": None}, "MANIFEST_NOT_SHOWN"),
    ],
    ids=range(9),
)
def test_one_that_was_changed_or_cut_is_refused(content, code):
    with pytest.raises(LedgerError) as refused:
        read(content)
    assert refused.value.code == code


@settings(max_examples=300)
@given(st.data(), st.sampled_from([PAGE, ARCHIVE, None]))
@pytest.mark.slow
def test_damage_gives_an_answer_or_a_located_error(data, text):
    content = spliced(data, text.encode()) if text else json.dumps(altered(data, json.loads(json.dumps(REPLY))))
    try:
        read(content)
    except LedgerError as error:
        assert error.where.startswith("saved")
