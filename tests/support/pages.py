"""Reading a served page."""

from tests.support import manifests as m
from tests.support.browser import Document


def read(served, path, status=200, **options):
    reply = served.http.get(path, follow_redirects=True, **options)
    assert reply.status_code == status, (path, reply.text, served.server.output()[-2000:])
    assert reply.headers["content-type"] == "text/html; charset=utf-8"
    policy = reply.headers["content-security-policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy and "http" not in policy
    return Document(reply.text)


def page_of(served, run, query=""):
    return read(served, f"/runs/{run[7:]}{query}")


def own_cohort(name):
    return {"workloadDigest": m.fake_digest(name)}
