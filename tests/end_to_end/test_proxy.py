"""A ledger behind a real nginx, set up by deploy/nginx.conf: with TLS, and under a path prefix."""

import re
import shutil
import socket
import ssl
import subprocess
from urllib.parse import urldefrag, urljoin, urlsplit
from xml.etree import ElementTree

import httpx
import pytest
from playwright.sync_api import expect

from keys.ed25519 import PrivateKey
from testbed.serving import free_port
from tests.support.browser import Document, needs_chromium, visit
from tests.support.commands import kiledger
from tests.support.desk import Desk
from tests.support.nodes import wait_until
from tests.support.servers import Server
from tests.support.shared import ROOT

pytestmark = pytest.mark.skipif(not shutil.which("nginx"), reason="nginx is not on PATH")

_CERTIFICATE = "req -x509 -newkey rsa:2048 -nodes -keyout tls.key -out tls.crt -subj /CN=test -addext"


def start_nginx(folder, port, upstream):
    subprocess.run(["openssl", *_CERTIFICATE.split(), "subjectAltName=IP:127.0.0.1"], cwd=folder, check=True)
    site = (ROOT / "deploy/nginx.conf").read_text().replace("443", f"127.0.0.1:{port}")
    site = site.replace("http://127.0.0.1:8000", upstream).replace("/etc/kiledger", str(folder))
    scratch = "".join(f"{name}_temp_path {name};" for name in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    main = "daemon off; master_process off; pid nginx.pid; events {}"
    (folder / "nginx.conf").write_text(f"{main} http {{ access_log off; {scratch}\n{site} }}")
    return subprocess.Popen(["nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"])


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def proxied(tmp_path_factory):
    """A desk with its public `url`, an `http` client that trusts the proxy, and a run with a long `story`."""
    folder, port = tmp_path_factory.mktemp("proxy"), free_port()
    with Desk(folder / "data") as desk:
        desk.url, desk.certificate = f"https://127.0.0.1:{port}/ledger", folder / "tls.crt"
        desk.story, _ = desk.run(title='A title with href="/inside"'), desk.run(900)
        desk.attest(desk.story), desk.report(desk.story), desk.rerun(desk.story, desk.runner())
        flags = ("--public-url", f"{desk.url}/", "--trusted-proxy", "127.0.0.1")
        with Server(desk.home.folder, None, *flags) as server, start_nginx(folder, port, server.url) as nginx:
            try:
                wait_until(lambda: is_listening(port))
                with httpx.Client(verify=ssl.create_default_context(cafile=desk.certificate)) as desk.http:
                    yield desk
            finally:
                nginx.terminate()


def test_every_link_of_every_page_and_feed_stays_under_the_public_url(proxied):
    url, run = proxied.url, proxied.story[7:]
    form = proxied.http.post(f"{url}/runs/{run}/command", data={"kind": "reproduced", "body": "b"})
    assert f"--url={url} " in Document(form.text).text
    waiting = [f"{url}/", f"{url}/log/3", *links_in(form), *links_in(proxied.http.get(f"{url}/runs/00000000"))]
    seen, shapes = set(), set()
    while waiting:
        link = waiting.pop()
        assert link.startswith(f"{url}/")
        # Pages of the past are many, so one of each shape is enough, such as /runs/N?at=N.
        shape = re.sub(r"[0-9a-f]{64}|[0-9]+", "N", link.removeprefix(url))
        if link in seen or link.endswith("/command") or ("at=" in link and shape in shapes):
            continue
        seen.add(link), shapes.add(shape)
        reply = proxied.http.get(link)
        assert reply.status_code in (200, 302), link
        waiting += links_in(reply)
    pages = {urlsplit(link).path.split("/")[2] for link in seen}
    assert {"runs", "cohorts", "compare", "events", "keys", "reruns", "reports", "docs", "changes.atom"} <= pages
    page = Document(proxied.http.get(f"{url}/runs/{run}").text)
    assert 'href="/inside"' in page.text, "a stranger's text is not rewritten"
    assert f"({url}/runs/{run}/badge.svg)" in page.block("badge") and f"{url}/runs/{run}" in page.block("citation")
    assert proxied.http.get(f"{url}/openapi.json").json()["servers"] == [{"url": "/ledger"}]
    assert proxied.http.get(f"{url}/metrics").status_code == 404


def links_in(reply):
    """Any attribute that looks like a path counts, so that a new kind of link cannot go unnoticed."""
    kind = reply.headers.get("content-type", "")
    if reply.is_redirect:
        found = [reply.headers["location"]]
    elif "html" in kind:
        values = [value or "" for _, attributes in Document(reply.text).elements for value in attributes.values()]
        found = [value for value in values if value.startswith(("/", "http://"))]
    elif "atom" in kind:
        found = [each.get("href") for each in ElementTree.fromstring(reply.text).iter() if each.get("href")]
    else:
        found = []
    return [urldefrag(urljoin(str(reply.url), each)).url for each in found]


def test_commands_sign_and_audit_through_the_proxy(proxied, monkeypatch, small_sample):
    monkeypatch.setenv("SSL_CERT_FILE", str(proxied.certificate))
    note = ("--kind", "reproduced", "--body", "b", "--key", proxied.key_file(PrivateKey.generate()))
    assert kiledger("attest", proxied.story, *note, "--url", proxied.url, "--json").json["index"] == proxied.size - 1
    kiledger("audit", "--url", proxied.url, "--log-key", proxied.log_key)


@needs_chromium
def test_a_browser_signs_and_verifies_through_the_proxy(proxied, browser):
    with visit(browser, f"{proxied.url}/", ignore_https_errors=True) as page:
        page.goto(f"runs/{proxied.story[7:]}")
        page.get_by_text("Add a reproduction or note").click()
        page.locator("#attest [name=body]").fill("Through nginx.")
        page.locator("#attest").get_by_role("button", name="Sign and publish").click()
        expect(page.locator("#filed")).to_contain_text("Your note is in the log")
        filed = proxied.history(proxied.story)[-1]
        assert filed.details["body"] == "Through nginx."
        page.locator("#filed").get_by_role("link", name=f"event {filed.index}").click()
        for address in (f"events/{filed.event[7:]}", f"runs/{proxied.story[7:]}"):
            page.goto(address)
            page.get_by_role("button", name="Verify").click()
            expect(page.locator("#verify .result")).to_contain_text("The proofs hold")
